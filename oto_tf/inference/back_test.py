"""Scoring a model with no original: move an image off the block grid, compress it again, and restore that.

It costs as much as restoring, so it is run only on the cells that look unlike the photographs that models learn from.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Images = Callable[[np.ndarray], np.ndarray]
"""A function of (images, height, width, bands)."""

LINES = slice(5, None, 17)
"""The rows and columns of a cell that are looked at. Each has another place in its block."""

_SHIFT = 3, 5
_BLOCK = 8
_BORDER = 4  # The model has no context at the edge of a window.
# A decoded image is easier than its original. Where the best share of the test's correction is below this, the true
# correction does harm.
_USELESS_SHARE = 0.2
# About one cell in a hundred of the training imagery passes each of these.
_STRIPED, _DRAWN, _CLIPPED = 0.33, 0.16, 0.07
_UNLIKE_BANDS = {False: 0.33, True: 0.65}  # By whether they were coded alone, which gives each its own noise.
_NEAR_THE_END = 6


class Signs(NamedTuple):
    """For each cell, whether it is `unusual`, and whether it has hard edges against pure black or white."""

    unusual: np.ndarray
    clipped: np.ndarray


def look_at(lines: np.ndarray, valid: np.ndarray | None, ends: np.ndarray, bands_alone: bool) -> Signs:
    """Looks for stripes, line work, gaps and packed data in (cells, lines, length, bands) on the 8-bit scale.

    The first half of a cell's lines are rows, and the rest are columns. `valid` is (cells, lines, length), and
    `ends` holds black and white on the same scale, as (2, 1 or bands).
    """
    lines = np.moveaxis(lines, -1, 0).astype("float32", order="C")
    black, white = ends[..., None, None, None]
    steps, at_an_end = np.diff(lines), (lines < black + _NEAR_THE_END) | (lines > white - _NEAR_THE_END)
    if valid is not None:
        steps, at_an_end = steps * (valid[..., 1:] & valid[..., :-1]), at_an_end & valid
    sizes = np.abs(steps)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.einsum("bcls->c", values, dtype="float32") / max(values[:, 0].size, 1)

    cells, count, length = lines.shape[1:]
    power = np.square(np.abs(np.fft.rfft(steps[len(steps) // 2], length))).reshape(cells, 2, count // 2, -1).sum(2)
    # The lowest frequencies are shading, and the constant keeps a nearly flat cell from counting.
    peak = (power[..., 4:-1] + power[..., 5:]).max(2).sum(1) / (power.sum((1, 2)) + 4 * count * length**2)
    unlike_bands = (
        mean(np.abs(np.diff(steps, axis=0))) / (mean(sizes) + (3 if bands_alone else 8)) > _UNLIKE_BANDS[bands_alone]
    )
    drawn = mean(sizes > 96) / (mean(sizes > 16) + 0.02)
    clipped = np.minimum(mean(at_an_end), 4 * mean(sizes > 48)) > _CLIPPED
    return Signs((peak > _STRIPED) | unlike_bands | (drawn > _DRAWN), clipped)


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
