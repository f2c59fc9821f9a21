"""The fixed linear transforms that codecs are built on."""

from functools import cache

import numpy as np

TO_YCC = np.array([[0.299, -0.168736, 0.5], [0.587, -0.331264, -0.418688], [0.114, 0.5, -0.081312]], "float32")
"""JPEG's colour transform for row vectors: `rgb @ TO_YCC`."""
FROM_YCC = np.linalg.inv(TO_YCC.astype("float64")).astype("float32")
LUMA = TO_YCC[:, 0]

ZIGZAG = sorted(range(64), key=lambda i: (i // 8 + i % 8, i // 8 if (i // 8 + i % 8) % 2 else i % 8))
"""The row-major index of each of a JPEG table's steps, in the order in which a file holds them."""

CDF97_LIFTS = (-1.586134342059924, -0.052980118572961, 0.882911075530934, 0.443506852043971)
"""The lifting steps of the 9/7 wavelet (ITU-T T.800, annex F)."""
CDF97_GAIN = 1.149604398860241
"""The low band's gain that makes it nearly orthonormal, so that a coefficient weighs the same in every subband."""


def split_blocks(pixels: np.ndarray) -> np.ndarray:
    """The whole 8x8 blocks of (..., height, width, bands) pixels, as (blocks, 8, 8, bands)."""
    rows, cols, bands = pixels.shape[-3] // 8, pixels.shape[-2] // 8, pixels.shape[-1]
    tiled = pixels[..., : 8 * rows, : 8 * cols, :].reshape(*pixels.shape[:-3], rows, 8, cols, 8, bands)
    return tiled.swapaxes(-4, -3).reshape(-1, 8, 8, bands)


@cache
def dct(size: int) -> np.ndarray:
    """The orthonormal DCT along one axis, as (frequency, position)."""
    frequency, position = np.ogrid[:size, :size]
    basis = np.cos((2 * position + 1) * frequency * np.pi / (2 * size))
    return (basis / np.linalg.norm(basis, axis=1, keepdims=True)).astype("float32")


def coefficient_sizes(blocks: np.ndarray) -> np.ndarray:
    """The absolute DCT coefficients of (..., 8, 8) blocks, as (blocks, 64) in row-major order."""
    return np.abs(dct(8) @ blocks @ dct(8).T).reshape(-1, 64)


@cache
def jpeg_decoder(length: int, upsampler: str = "none") -> np.ndarray:
    """Along one axis, the matrix from JPEG's stored coefficients to `length` decoded samples.

    Halved chroma is upsampled by "triangle" in libjpeg-turbo, by "dct" in IJG libjpeg 7 and later, or by "repeat".
    """
    if upsampler == "none":
        return np.kron(np.eye(length // 8), dct(8).T)
    if upsampler == "dct":
        return np.kron(np.eye(length // 16), dct(16)[:8].T) * np.sqrt(2)
    halved, near = jpeg_decoder(length // 2), np.arange(length) // 2
    far = np.clip(near + np.tile([-1, 1], length // 2), 0, length // 2 - 1)
    return 0.75 * halved[near] + 0.25 * halved[far] if upsampler == "triangle" else halved[near]
