"""The fixed linear transforms that codecs are built on."""

from functools import cache

import numpy as np

TO_YCC = np.array([[0.299, -0.168736, 0.5], [0.587, -0.331264, -0.418688], [0.114, 0.5, -0.081312]], "float32")
"""JPEG's colour transform for row vectors: `rgb @ TO_YCC`."""
LUMA = TO_YCC[:, 0]


@cache
def dct(size: int) -> np.ndarray:
    """The orthonormal DCT along one axis, as (frequency, position)."""
    frequency, position = np.ogrid[:size, :size]
    basis = np.cos((2 * position + 1) * frequency * np.pi / (2 * size))
    return (basis / np.linalg.norm(basis, axis=1, keepdims=True)).astype("float32")
