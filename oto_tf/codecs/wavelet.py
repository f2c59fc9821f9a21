"""How coarsely a wavelet coder quantised, from its decoded pixels.

A stored coefficient is 0 or at least one step. Transform the decoded pixels again, and the histogram of
magnitudes is empty between 0 and the smallest stored value. That value is the *gap*.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from ..geometry import Box
from .cells import Cells
from .dead_zone import BORDER, LEVELS, DeadZone, analyse, is_smooth

# What one unit of a 5/3 coefficient weighs in the image, by level. Coders quantise finer to match.
_WEIGHTS_53 = (1.0, 1.6, 2.9)
_BINS_PER_OCTAVE = 8
_OCTAVES = 20
_EDGES = 2.0 ** (np.arange(_OCTAVES * _BINS_PER_OCTAVE + 1) / _BINS_PER_OCTAVE - 1)
_MIN_CONTRAST = 2.5
_MIN_SIGMAS = 4.0
_SMOOTH_COUNT = 30
_FINER_TILE = 3.0  # The model gains as much when it is conditioned on twice the true gap, but not on four times.


def details(plane: np.ndarray, reversible: bool, levels: int = LEVELS) -> Iterator[np.ndarray]:
    """Yields the sorted magnitudes of each level's non-zero detail coefficients, finest level first."""
    rows, cols = (side - side % 2**LEVELS for side in plane.shape)
    low = plane[:rows, :cols].astype("int32" if reversible else "float32")
    if not low.size:
        return
    for _ in range(min(levels, LEVELS)):
        bands = [band.T for half in analyse(low, reversible) for band in analyse(half.T, reversible)]
        low = bands[0]
        sizes = np.abs(np.stack(bands[1:])[:, BORDER:-BORDER, BORDER:-BORDER])
        yield np.sort(sizes[sizes >= _EDGES[0]])


def find_gap(planes: Sequence[np.ndarray], reversible: bool, levels: int = LEVELS) -> tuple[float, list[bool]]:
    """The gap of one coded component, in its own units, or 0 where there is none; and which windows bear it out.

    Args:
        planes: Windows of the component, of at least 8 px. Coders share their bits out tile by tile, so windows may
            differ; the result is then one that about three quarters of the coarsely coded ones reach.
        reversible: Whether the coder used the 5/3 filter, not the 9/7.
        levels: The number of wavelet levels that it used.
    """
    windows = [list(details(plane, reversible, levels)) for plane in planes]
    zones = [DeadZone(_cells_of(plane), reversible, levels) for plane in planes]
    gap = _voted_gap(windows, zones, reversible)
    return gap, [bool(gap and zone.support(gap, pooled=True)[0] > 0.5) for zone in zones]


def _voted_gap(windows: Sequence[Sequence[np.ndarray]], zones: Sequence[DeadZone], reversible: bool) -> float:
    gaps = [_gap(window, [zone], reversible) for window, zone in zip(windows, zones, strict=True)]
    if not any(gaps):  # Each window may have too few coefficients to show it alone.
        pooled = [np.sort(np.concatenate(level)) for level in zip(*windows, strict=True)]
        return _gap(pooled, zones, reversible) if len(windows) > 1 else 0.0
    # A smooth window, such as water, is coded finely because it is cheap, and there is little in it to gain.
    large = max(gaps)
    votes = sorted(
        gap
        for gap, window in zip(gaps, windows, strict=True)
        if gap > large / 2 or (gap and sum(_count(sizes, large, np.inf) for sizes in window) > _SMOOTH_COUNT)
    )
    # Much finer tiles will not bear the gap out, and will be left as they are.
    votes = [gap for gap in votes if gap * _FINER_TILE > votes[len(votes) // 2]]
    return votes[len(votes) // 4]


def _cells_of(plane: np.ndarray) -> np.ndarray:
    whole = Box.of_shape(plane.shape)
    return Cells(whole, whole, (0, 0), 2**LEVELS).windows(plane.astype("float32", copy=False), whole)


def _count(sizes: np.ndarray, start: np.ndarray | float, stop: np.ndarray | float) -> np.ndarray:
    return np.searchsorted(sizes, stop) - np.searchsorted(sizes, start)


def _gap(levels: Sequence[np.ndarray], zones: Sequence[DeadZone], reversible: bool) -> float:
    """The most significant rise in any level's histogram that the dead zone of most windows bears out."""
    for _, gap in sorted(_rises(levels, reversible), reverse=True):
        if np.mean([zone.support(gap, pooled=True)[0] for zone in zones]) > 0.5 and is_smooth(zones, gap):
            return gap
    return 0.0


def _rises(levels: Sequence[np.ndarray], reversible: bool) -> Iterator[tuple[float, float]]:
    """The significance and the magnitude of each level's steepest rise. An uncoded photograph's only falls."""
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
        if sigmas.max() > _MIN_SIGMAS:
            yield float(sigmas.max()), float(gaps[sigmas.argmax()])
