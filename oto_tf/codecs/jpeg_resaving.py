"""Searches the pixels of a fine JPEG for a coarse one that came before it, on the same block grid or another.

The later compression moves each coefficient by less than its own step, so the earlier steps still show through.
"""

from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from ..geometry import Point
from .jpeg_search import detailed_patches, luma_of, luma_steps, subsampling_of, zeros_by_offset
from .transforms import ZIGZAG, coefficient_sizes, dct, jpeg_decoder, split_blocks

_LOW, _MIDDLE = np.array(ZIGZAG[1:15]), np.array(ZIGZAG[6:28])
_GUESS_SIDE, _PATCHES_TO_VERIFY = 48, 12
_ROUNDING_VARIANCE, _STRAY_SHARE = 0.15, 0.03
# How much coarser the earlier steps must be. On another grid the later errors mix, and hide more of them.
_LEAST_RATIO, _LEAST_MIXED_RATIO = 1.9, 3.9
_MIXED_SLACK = 1.7  # In standard deviations.
_LOG_ODDS_TO_LOOK, _MIN_LOG_ODDS, _MIN_LOG_ODDS_A_VALUE = 3.0, 50.0, 0.25


class Earlier(NamedTuple):
    """An earlier JPEG, with its first whole block, and how far the later one may have moved each coefficient."""

    quality: int
    mode: str
    origin: Point
    slack: np.ndarray


def search_earlier(samples: Sequence[np.ndarray], table: Sequence[int], mode: str, cropped: bool) -> Earlier | None:
    """The JPEG before the one of this luma table and mode, whose grid starts at the corner of the uint8 windows.

    Only if `cropped` is it looked for on other grids too, which takes several times as long.
    """
    if not (patches := detailed_patches(samples)[:_PATCHES_TO_VERIFY]):
        return None
    later, pixels = np.array(table, "float32"), np.stack(patches).astype("float32")
    ratios = luma_steps()[:, _LOW - 1].sum(axis=1) / later[_LOW].sum()
    colour = pixels.shape[-1] >= 3 and mode != "grey"
    planes = {"luma": luma_of(pixels[..., :3])} if colour else {"grey": pixels[..., 0]}
    if mode == "rgb" and colour:
        planes["rgb"] = pixels[..., 1]
    best, found = _MIN_LOG_ODDS, None
    for origin in [(0, 0), *(_likely_origins(patches[0][:_GUESS_SIDE, :_GUESS_SIDE]) if cropped else ())]:
        qualities = np.flatnonzero(ratios >= (_LEAST_RATIO if origin == (0, 0) else _LEAST_MIXED_RATIO))[::-1] + 1
        noise = _noise(later, origin)
        for kind, plane in planes.items() if len(qualities) else ():
            aligned = plane[:, origin[0] : origin[0] - 8, origin[1] : origin[1] - 8]
            # Nearly every file is ruled out by a patch or two. Some patches may have been saved only once.
            shows = partial(_shows_steps, qualities, noise)
            if shows(aligned[0]) or (cropped and origin == (0, 0) and shows(aligned[-1])):
                log_odds, quality = _best_fit(np.stack(list(filter(shows, aligned))), qualities, noise)
                if log_odds > best:
                    slack = later / 2 if origin == (0, 0) else _MIXED_SLACK * noise
                    best, found = log_odds, Earlier(quality, kind, origin, slack)
    if found is None or found.mode != "luma":
        return found
    (row, column), sharpest = found.origin, mode if mode in ("420", "422") else "444"
    aligned = pixels[:, row : row - 8, column : column - 8, :3]
    # Chroma that either compression halved has lost its detail.
    modes = sharpest, "420" if sharpest == "420" else subsampling_of(aligned, found.quality, np.inf) or "420"
    return found._replace(mode=min(modes))


def _likely_origins(patch: np.ndarray) -> list[Point]:
    """The offsets with most zeros among those that share the later grid's rows, its columns, or neither."""
    zeros = zeros_by_offset([patch], 2.0, _MIDDLE)
    row, column = divmod(int(zeros[1:, 1:].argmax()), 7)
    return [(0, 1 + int(zeros[0, 1:].argmax())), (1 + int(zeros[1:, 0].argmax()), 0), (row + 1, column + 1)]


def _noise(steps: np.ndarray, origin: Point) -> np.ndarray:
    """The standard deviation that quantising with these steps adds to each coefficient of a grid at this offset."""
    down, across = map(_mixing, origin)
    return np.sqrt(down @ (np.square(steps.reshape(8, 8)) / 12) @ across.T + _ROUNDING_VARIANCE).ravel()


@cache
def _mixing(offset: int) -> np.ndarray:
    """Along one axis, the share of each frequency's variance that goes to each frequency of a shifted block."""
    return np.square(dct(8) @ jpeg_decoder(16)[offset : offset + 8]).reshape(8, 2, 8).sum(axis=1).astype("float32")


def _shows_steps(qualities: np.ndarray, noise: np.ndarray, plane: np.ndarray) -> bool:
    return _best_fit(plane[None], qualities, noise)[0] >= _LOG_ODDS_TO_LOOK


def _best_fit(planes: np.ndarray, qualities: np.ndarray, noise: np.ndarray) -> tuple[float, int]:
    """The log odds and the quality whose steps best fit the low frequencies. The odds are 0 for a loose fit."""
    blocks = split_blocks(planes[..., None])[..., 0]
    blocks = blocks[(blocks.min(axis=(1, 2)) > 2) & (blocks.max(axis=(1, 2)) < 253)]
    sizes = coefficient_sizes(blocks)[:, _LOW]
    # Identical blocks count once.
    sizes = sizes[np.unique(np.round(sizes @ np.sqrt(_LOW), 1), return_index=True)[1]]
    block, frequency = np.nonzero(sizes > 3 * noise[_LOW] + 0.5)
    values, deviation = sizes[block, frequency], noise[_LOW][frequency]
    steps = luma_steps()[qualities - 1][:, _LOW[frequency] - 1]
    errors = (values - steps * np.rint(values / steps)) / deviation
    density = np.exp(-np.minimum(np.square(errors) / 2, 20)) / (deviation * np.float32(np.sqrt(2 * np.pi)))
    log_odds = np.log((1 - _STRAY_SHARE) * steps * density + _STRAY_SHARE).sum(axis=1)
    best = float(log_odds.max())
    # Neighbouring qualities may share these steps, and the round one is the likelier.
    quality = int(qualities[(log_odds + (qualities % 5 == 0)).argmax()])
    return best if best >= _MIN_LOG_ODDS_A_VALUE * len(values) else 0.0, quality
