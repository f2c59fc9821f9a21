"""Checks, block by block, whether pixels are what a JPEG decoder gave: whether their DCT lies on a table's steps."""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..geometry import Point
from .transforms import LUMA, dct

_NEAR = 3
REACH = 8 * _NEAR
"""A block's verdict depends on the pixels this far from it."""

# Mean squared errors. Rounding leaves at most a quarter, and a decoder's fast integer DCT adds more in busy blocks.
_ROUNDING, _FAST_DCT, _FAST_DCT_LIMIT = 0.3, 0.01, 1.5
_MEAN_SLACK = 4  # All pixels of a flat block round the same way.
_SUPPORT_TO_PROVE = 8
_STRIP = 64


class Grades(NamedTuple):
    """Booleans for each block. A flat or masked block is none of these.

    Attributes:
        supports: It has detail, and that lies on the steps.
        contradicts: It lies off the steps.
        clipped: It lies off the steps, but reaches an end of the range, where the decoder may have clipped it.
    """

    supports: np.ndarray
    contradicts: np.ndarray
    clipped: np.ndarray

    @property
    def balance(self) -> int:
        """How many more blocks support the steps than contradict them."""
        return int(self.supports.sum()) - int(self.contradicts.sum())

    def borne_out(self) -> np.ndarray:
        """The blocks to restore. One alone may fit by chance, so its neighbours count too."""
        if not self.supports.size:
            return self.supports
        doubtful = self.clipped & ~_between(self.supports) if self.clipped.any() else self.clipped
        if not self.contradicts.any():
            return ~doubtful
        # A block that supports must lie in a square with no contradiction. Any other must be far from all.
        squares = _count(np.pad(self.contradicts, _NEAR, "edge"), _NEAR + 1) == 0
        return np.where(self.supports, _count(squares, _NEAR + 1) > 0, (_count_near(self.contradicts) == 0) & ~doubtful)

    def prove(self) -> bool:
        """Whether some part lies on the steps beyond chance."""
        supports, contradicts = (_count(np.pad(each, 1), _NEAR + 1) for each in self[:2])
        return bool(((supports >= _SUPPORT_TO_PROVE) & (contradicts == 0)).any())


def grade_at(corner: Point, pixels: np.ndarray, valid: np.ndarray | None, *table: Any) -> Grades:
    """As `grade`, where the first whole block starts at `corner`. Blocks that the edge cuts are included."""
    whole = np.s_[corner[0] :, corner[1] :]
    grades = grade(pixels[whole], None if valid is None else valid[whole], *table)
    cut = [
        (int(start > 0), int(max(length - start, 0) % 8 > 0))
        for start, length in zip(corner, pixels.shape, strict=False)
    ]
    return Grades(*(np.pad(each, cut) for each in grades)) if np.any(cut) else grades


def grade(pixels: np.ndarray, valid: np.ndarray | None, steps: np.ndarray, slack: np.ndarray, peak: int) -> Grades:
    """Grades the whole blocks of one plane.

    Args:
        pixels: (height, width, 1), or (height, width, 3) for their luma. A block starts at their corner.
        valid: Where they are valid, as (height, width, 1 or bands); None if everywhere.
        steps: The table, as (8, 8).
        slack: How far a later compression may have moved each coefficient, as (8, 8).
        peak: The highest value that the decoder gives.
    """
    rows, columns = pixels.shape[0] // 8, pixels.shape[1] // 8
    pixels, masked = pixels[: 8 * rows, : 8 * columns], np.zeros((rows, columns), bool)
    if not masked.size:
        return Grades(masked, masked, masked)
    if valid is not None:
        valid = valid[: 8 * rows, : 8 * columns]
        masked[:] = ~valid.reshape(rows, 8, -1).all(axis=1).reshape(rows, columns, -1).all(axis=2)
        pixels = np.where(valid, pixels, 0) if pixels.dtype.kind == "f" else pixels
    strips = [_errors(pixels[top : top + _STRIP], steps, slack, peak) for top in range(0, 8 * rows, _STRIP)]
    error, detail = np.concatenate(strips, axis=1)
    # Fine steps leave so little room that a generous limit would pass anything.
    limit = min(_FAST_DCT_LIMIT, float(np.square(steps).mean()) / 100)
    misses = (error > _ROUNDING + np.minimum(_FAST_DCT * detail, limit)) & ~masked
    row, column = np.nonzero(misses)
    missed = pixels.reshape(rows, 8, columns, -1)[row, :, column]
    clipped = np.zeros_like(misses)
    clipped[row, column] = ((missed <= 0) | (missed >= peak)).any(axis=(1, 2))
    return Grades((detail > 0) & ~misses & ~masked, misses & ~clipped, clipped)


def _errors(pixels: np.ndarray, steps: np.ndarray, slack: np.ndarray, peak: int) -> np.ndarray:
    """Each block's mean squared distance from the steps, and the variance of what it would store."""
    rows, width = len(pixels) // 8, pixels.shape[1]
    plane = pixels.astype("float32")
    # The decoder's luma was a whole number, so rounding takes away the rounding of red, green and blue.
    plane = np.rint(plane @ LUMA) if pixels.shape[2] == 3 else plane[..., 0]
    down = dct(8) @ plane.reshape(rows, 8, width)
    values = (down.reshape(rows, width, 8) @ np.ascontiguousarray(dct(8).T)).reshape(rows, 8, width)
    values[:, 0, ::8] -= 4 * (peak + 1)
    across = np.tile(steps, width // 8)
    stored = np.rint(values / across) * across
    values -= stored
    if slack.any():
        values = np.maximum(np.abs(values) - np.tile(slack, width // 8), 0)
    values[:, 0, ::8], stored[:, 0, ::8] = np.maximum(np.abs(values[:, 0, ::8]) - _MEAN_SLACK, 0), 0
    sums = np.stack([np.einsum("rfw,rfw->rw", each, each) for each in (values, stored)])
    return sums.reshape(2, rows, -1, 8) @ np.full(8, 1 / 64, "float32")


def _count(flags: np.ndarray, side: int) -> np.ndarray:
    """How many are true in each square of this side."""
    if min(flags.shape) < side:
        return np.zeros((0, 0), int)
    down = sliding_window_view(flags, side, axis=0).sum(axis=2, dtype="uint8")
    return np.add.reduce([down[:, start : down.shape[1] - side + 1 + start] for start in range(side)])


def _count_near(flags: np.ndarray) -> np.ndarray:
    return _count(np.pad(flags, _NEAR), 2 * _NEAR + 1)


def _between(flags: np.ndarray) -> np.ndarray:
    """Whether there are true ones near each block, in opposite directions. Any rectangle that holds those holds it."""
    corners = _count(np.pad(flags, _NEAR), _NEAR + 1) > 0
    above, below = corners[:-_NEAR], corners[_NEAR:]
    return above[:, :-_NEAR] & below[:, _NEAR:] | above[:, _NEAR:] & below[:, :-_NEAR]
