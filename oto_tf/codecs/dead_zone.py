"""Whether square windows of decoded pixels were really quantised as coarsely as a gap says.

Line work and stripes have few coefficient sizes, so their histogram has empty stretches even if nothing was lost.
Only a coder empties the stretch below the gap *on its own grid alone*: moved off the grid, the same pixels fill it.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from .transforms import CDF97_GAIN, CDF97_LIFTS

LEVELS = 3
"""Levels that are examined, so planes must start on a multiple of `2**LEVELS` px of the coder's grid."""
BORDER = 2
"""Coefficients this near a window's edge depend on pixels outside it."""
STEP = 0.8
"""The step, in gaps. The smallest coefficient is 1.5 steps, and the measured gap lies a little below it."""

_SHIFT = 3  # Far from a whole period of any level.
_ZONE = 0.21, 0.42  # In gaps. It lies below the smallest coefficient even of a code-block that kept one more bit plane.
_ROUNDING = {False: 0.8, True: 1.2}  # What rounding alone leaves in a coefficient, by whether the filter is the 5/3.
_BINS, _POOLED_BINS = 4, 16
# How full the zone is on the grid, against off it. Coded imagery stays near 0, and uncoded imagery near 1.
_EMPTY, _FULL = 0.3, 0.6
_SMOOTH = 0.78  # The smaller of two neighbouring bins over the larger. Photographs have 0.8 to 0.95.
_GAINS_53 = 1.2247, 0.8478  # These make the 5/3 filter nearly orthonormal.
_GOLDEN = 0.618034


def analyse(x: np.ndarray, reversible: bool) -> tuple[np.ndarray, np.ndarray]:
    """One level of lifting down the columns, mirrored at the ends: (low, high). The 5/3 rounds only integers."""
    low, high = x[0::2].copy(), x[1::2].copy()

    def around_high() -> np.ndarray:
        return low + np.concatenate([low[1:], low[-1:]])

    def around_low() -> np.ndarray:
        return high + np.concatenate([high[:1], high[:-1]])

    if reversible and x.dtype.kind == "i":
        high -= around_high() >> 1
        low += (around_low() + 2) >> 2
        return low, high
    for predict, update in [(-0.5, 0.25)] if reversible else [CDF97_LIFTS[:2], CDF97_LIFTS[2:]]:
        high += predict * around_high()
        low += update * around_low()
    gains = _GAINS_53 if reversible else (CDF97_GAIN, 1 / CDF97_GAIN)
    return low * gains[0], high * gains[1]


class DeadZone:
    """The sizes of a sample of some windows' coefficients, on the coder's grid and off it.

    Args:
        windows: (windows, height, width) of one coded component, each starting on the grid.
        reversible: Whether the coder used the 5/3 filter.
        levels: The number of wavelet levels that it used.
        valid: Booleans of the same shape. Coefficients that depend on other pixels are left out.
    """

    def __init__(self, windows: np.ndarray, reversible: bool, levels: int, valid: np.ndarray | None = None) -> None:
        def sizes(shift: int) -> np.ndarray:
            part = np.s_[:, shift:, shift:]
            found = np.abs(_sample(windows[part], reversible, levels))
            return found if valid is None else found * (_sample(~valid[part], reversible, levels, np.abs) == 0)

        self.on_grid, self.off_grid, self.rounding = sizes(0), sizes(_SHIFT), _ROUNDING[reversible]

    def support(self, gap: float, pooled: bool = False) -> np.ndarray:
        """From 0 to 1, how well each window bears the gap out, or all of them together. A flat one does not."""
        bottom = max(_ZONE[0] * gap, self.rounding)
        top = max(_ZONE[1] * gap, 1.5 * bottom)
        bins = int(np.clip(2 * (top - bottom), _BINS, _POOLED_BINS)) if pooled else _BINS
        edges = _edges(bottom, top, bins)

        def counts(sizes: np.ndarray, edges: np.ndarray) -> np.ndarray:
            return np.diff(
                [np.atleast_1d((sizes < edge).sum(None if pooled else 1, "int32")) for edge in edges], axis=0
            )

        on, off = counts(self.on_grid, edges[[0, -1]])[0], counts(self.off_grid, edges)
        # Off the grid the whole zone must be filled. The few sizes that line work has could hit a part of it by chance.
        sparsest = np.sort(off, axis=0)[bins // 4 - 1]
        filled = np.minimum(off.sum(0), 2 * bins * sparsest) * self.on_grid.shape[1] / max(self.off_grid.shape[1], 1)
        return np.clip((_FULL - (on + 0.5) / (filled + 1e-6)) / (_FULL - _EMPTY), 0, 1)


def is_smooth(zones: Sequence[DeadZone], gap: float) -> bool:
    """Whether the histogram around the gap is smooth off the grid, as a photograph's is. Line work's has spikes."""
    bottom = max(_ZONE[0] * gap, zones[0].rounding)
    edges = _edges(bottom, max(2 * gap, 4 * bottom), _POOLED_BINS)
    counts = np.sum([np.histogram(zone.off_grid, edges)[0] for zone in zones], axis=0) + 1
    return bool(np.minimum(counts[1:], counts[:-1]).sum() > _SMOOTH * np.maximum(counts[1:], counts[:-1]).sum())


def excess(stored: np.ndarray, correction: np.ndarray, gap: float, reversible: bool, levels: int) -> np.ndarray:
    """The part of a square's correction that would take its coefficients out of their quantisation intervals.

    A coefficient that was stored may move by half a step, and one that was dropped by a whole step.
    """
    stored, correction = forward(np.stack([stored, correction]), reversible, levels)
    limits = np.where(np.abs(stored) > gap / 2, gap / 2, gap)
    return inverse(correction - correction.clip(-limits, limits), reversible, levels)


def quantised(planes: np.ndarray, step: float | np.ndarray, reversible: bool, levels: int) -> np.ndarray:
    """(..., height, width) of whole blocks, as a coder with this step would decode them."""
    coefficients = forward(planes, reversible, levels)
    kept = np.trunc(coefficients / step)
    kept = (kept + np.sign(kept) / 2) * step
    low = _low_band(planes.shape, min(levels, LEVELS))
    kept[low] = coefficients[low]
    return inverse(kept, reversible, levels)


def _edges(bottom: float, top: float, bins: int) -> np.ndarray:
    return (bottom * (top / bottom) ** (np.arange(bins + 1) / bins)).astype("float32")


def _low_band(shape: tuple[int, ...], level: int) -> Any:
    return np.s_[..., : shape[-2] >> level, : shape[-1] >> level]


def forward(planes: np.ndarray, reversible: bool, levels: int) -> np.ndarray:
    """The first levels of the wavelet transform of (..., height, width), with the low band at the top left."""
    planes = planes.copy()
    for level in range(min(levels, LEVELS)):
        low = planes[_low_band(planes.shape, level)]
        low[:] = _level(low.shape[-2], reversible)[0] @ low @ _level(low.shape[-1], reversible)[0].T
    return planes


def inverse(planes: np.ndarray, reversible: bool, levels: int) -> np.ndarray:
    planes = planes.copy()
    for level in reversed(range(min(levels, LEVELS))):
        low = planes[_low_band(planes.shape, level)]
        low[:] = _level(low.shape[-2], reversible)[1] @ low @ _level(low.shape[-1], reversible)[1].T
    return planes


@cache
def _level(length: int, reversible: bool) -> tuple[np.ndarray, np.ndarray]:
    """One level along one axis as a matrix, low half first, and its inverse."""
    matrix = np.concatenate(analyse(np.eye(length, dtype="float32"), reversible))
    return matrix, np.linalg.inv(matrix)


def _sample(
    windows: np.ndarray, reversible: bool, levels: int, taps: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> np.ndarray:
    """Detail coefficients of each window, as (windows, coefficients). `taps` is applied to the filters."""
    count, height, width = windows.shape
    found = [np.zeros((count, 0), "float32")]
    for rows, columns in zip(*(_filters(side, reversible)[:levels] for side in (height, width)), strict=False):
        both = taps(rows) @ windows @ np.ascontiguousarray(taps(columns).T)
        low_rows, low_columns = len(rows) // 2, len(columns) // 2
        found += [part.reshape(count, -1) for part in (both[:, low_rows:], both[:, :low_rows, low_columns:])]
    return np.concatenate(found, axis=1)


@cache
def _filters(length: int, reversible: bool) -> list[np.ndarray]:
    """For each level that fits, the matrix from pixels to low and then high coefficients, away from the ends."""
    low = np.eye(length, dtype="float32")[: length - length % 2**LEVELS]
    matrices: list[np.ndarray] = []
    while len(matrices) < LEVELS and len(low) > 4 * BORDER:
        low, high = analyse(low, reversible)
        places = np.arange(BORDER, len(low) - BORDER)
        if len(places) > 20:
            # Half of them tell as much. They are spaced unevenly, so that no pattern can hide between them.
            places = places[places * _GOLDEN % 1 < 0.5]
        matrices.append(np.concatenate([low[places], high[places]]))
    return matrices
