"""How coarsely a wavelet coder quantised, from its decoded pixels.

A stored coefficient is 0 or at least one step. Transform the decoded pixels again, and the histogram of
magnitudes is empty between 0 and the smallest stored value. That value is the *gap*.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from .transforms import CDF97_GAIN, CDF97_LIFTS

LEVELS = 3
"""Levels that are examined, so planes must start on a multiple of `2**LEVELS` px of the coder's grid."""

# What one unit of a 5/3 coefficient weighs in the image, by level. Coders quantise finer to match.
_WEIGHTS_53 = (1.0, 1.6, 2.9)
_BINS_PER_OCTAVE = 8
_OCTAVES = 20
_EDGES = 2.0 ** (np.arange(_OCTAVES * _BINS_PER_OCTAVE + 1) / _BINS_PER_OCTAVE - 1)
_BORDER = 2  # Coefficients this near a window's edge depend on pixels outside it.
_MIN_CONTRAST = 2.5
_MIN_SIGMAS = 4.0
_SMOOTH_COUNT = 30


def details(plane: np.ndarray, reversible: bool, levels: int = LEVELS) -> Iterator[np.ndarray]:
    """Yields the sorted magnitudes of each level's non-zero detail coefficients, finest level first."""
    rows, cols = (side - side % 2**LEVELS for side in plane.shape)
    low = plane[:rows, :cols].astype("int32" if reversible else "float32")
    if not low.size:
        return
    for _ in range(min(levels, LEVELS)):
        bands = [band.T for half in _analyse(low, reversible) for band in _analyse(half.T, reversible)]
        low = bands[0]
        sizes = np.abs(np.stack(bands[1:])[:, _BORDER:-_BORDER, _BORDER:-_BORDER])
        yield np.sort(sizes[sizes >= _EDGES[0]])


def find_gap(planes: Sequence[np.ndarray], reversible: bool, levels: int = LEVELS) -> float:
    """The gap of one coded component, in its own units, or 0 where there is none.

    Args:
        planes: Windows of the component. Coders share their bits out tile by tile, so windows may differ; the
            result is then one that about three quarters of the textured ones reach.
        reversible: Whether the coder used the 5/3 filter, not the 9/7.
        levels: The number of wavelet levels that it used.
    """
    windows = [list(details(plane, reversible, levels)) for plane in planes if not _is_synthetic(plane)]
    windows = [window for window in windows if window]
    gaps = [_gap(window, reversible) for window in windows]
    if not any(gaps):  # Each window may have too few coefficients to show it alone.
        return _gap([np.sort(np.concatenate(level)) for level in zip(*windows, strict=True)], reversible)
    # A smooth window, such as water, is coded finely because it is cheap, and there is little in it to harm.
    large = max(gaps)
    votes = sorted(
        gap
        for gap, window in zip(gaps, windows, strict=True)
        if gap > large / 2 or sum(_count(sizes, large, np.inf) for sizes in window) > _SMOOTH_COUNT
    )
    return votes[len(votes) // 4]


def _analyse(x: np.ndarray, reversible: bool) -> tuple[np.ndarray, np.ndarray]:
    """One level of lifting down the columns, mirrored at the ends: (low, high)."""
    low, high = x[0::2].copy(), x[1::2].copy()

    def around_high() -> np.ndarray:
        return low + np.concatenate([low[1:], low[-1:]])

    def around_low() -> np.ndarray:
        return high + np.concatenate([high[:1], high[:-1]])

    if reversible:
        high -= around_high() >> 1
        low += (around_low() + 2) >> 2
        return low, high
    for predict, update in (CDF97_LIFTS[:2], CDF97_LIFTS[2:]):
        high += predict * around_high()
        low += update * around_low()
    return low * CDF97_GAIN, high / CDF97_GAIN


def _count(sizes: np.ndarray, start: np.ndarray | float, stop: np.ndarray | float) -> np.ndarray:
    return np.searchsorted(sizes, stop) - np.searchsorted(sizes, start)


def _gap(levels: Sequence[np.ndarray], reversible: bool) -> float:
    """The magnitude at which the histogram of any level rises most significantly. An uncoded one only falls."""
    best_sigmas, best_gap = _MIN_SIGMAS, 0.0
    for sizes, weight in zip(levels, _WEIGHTS_53, strict=False):
        if reversible:
            # Dropping k bit planes leaves 0, or at least 2**k, which is decoded as exactly 1.5 * 2**k.
            steps = 2.0 ** np.arange(1, _OCTAVES)
            gaps = 1.5 * steps * weight
            below = 3 * _count(sizes, steps / 2, steps)
            above = _count(sizes, 1.5 * steps, 1.5 * steps + 1)
            above = above * (2 * above > _count(sizes, steps, 2 * steps))
        else:
            gaps = _EDGES[_BINS_PER_OCTAVE:]
            below, above = _count(sizes, gaps / 1.5, gaps), _count(sizes, gaps, gaps * 1.5)
        sigmas = np.where(above > _MIN_CONTRAST * below, (above - below) / np.sqrt(above + below + 1), 0)
        if sigmas.max() > best_sigmas:
            best_sigmas, best_gap = sigmas.max(), float(gaps[sigmas.argmax()])
    return best_gap


def _is_synthetic(plane: np.ndarray) -> bool:
    """Whether it is mostly hard steps between flat areas, as a map is. Those have a gap even if uncoded."""
    steps = np.abs(np.diff(plane.astype("float32"), axis=1))
    large = steps[:, 1:-1] > 2
    alone = large & (steps[:, :-2] == 0) & (steps[:, 2:] == 0)
    return bool(2 * np.count_nonzero(alone) > np.count_nonzero(large))
