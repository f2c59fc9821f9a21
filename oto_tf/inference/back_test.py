"""Scoring a model with no original: move an image off the block grid, compress it again, and restore that.

It costs as much as restoring, so it is run only on the cells that look unlike the photographs that models learn from.
"""

from collections.abc import Callable

import numpy as np

Images = Callable[[np.ndarray], np.ndarray]
"""A function of (images, height, width, bands)."""

_SHIFT = 3, 5
_BLOCK = 8
_BORDER = 4  # The model has no context at the edge of a window.
# A decoded image is easier than its original. Where the best share of the test's correction is below this, the true
# correction does harm.
_USELESS_SHARE = 0.2


def shifted(images: np.ndarray) -> np.ndarray:
    """The whole blocks of (images, height, width, ...) on another grid, where the first compression does not show."""
    (top, left), (height, width) = _SHIFT, images.shape[1:3]
    return images[:, top : height - (height - top) % _BLOCK, left : width - (width - left) % _BLOCK]


def safe_shares(windows: np.ndarray, valid: np.ndarray | None, compress: Images, restore: Images) -> np.ndarray:
    """How much of the model's correction each window should get, from 0 to 1."""
    truth = shifted(windows)
    again = compress(truth)
    inner = np.s_[:, _BORDER:-_BORDER, _BORDER:-_BORDER]
    correction, error = (np.subtract(each, again, dtype="float32")[inner] for each in (restore(again), truth))
    if valid is not None:
        correction = correction * shifted(valid)[inner][..., None]
    best = (correction * error).sum((1, 2, 3)) / (np.square(correction).sum((1, 2, 3)) + 1e-6)
    return np.clip(best - _USELESS_SHARE, 0, 1)
