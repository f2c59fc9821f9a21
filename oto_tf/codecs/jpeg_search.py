"""Searches decoded pixels for JPEG's block grid and quantisation steps.

The DCT of a decoded block lies on multiples of the quantisation table, up to rounding. Resampling, filtering or
restoring destroys that. The search guesses the grid cheaply, and accepts it only if the coefficients pass this test.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..geometry import Point
from .jpeg_tables import Table, standard_tables
from .transforms import LUMA, TO_YCC, coefficient_sizes, dct, jpeg_decoder, split_blocks

SAMPLE_GRID = 16
"""Samples are cut on multiples of this, the side of a block of halved chroma."""
FINE_QUALITY = 85
"""From here up, restoring moves coefficients too little to take them off their steps."""
HIGHEST_QUALITY = 92
"""Above this the steps are so near the rounding that restored pixels cannot be told from decoded ones."""

_LARGEST_PATCH, _SMALLEST_PATCH = 80, 48
_PATCHES_TO_GUESS, _PATCHES_TO_VERIFY = 3, 32
_COEFFICIENTS_TO_RANK = 4000
_ZERO = 0.75
_NOT_ZERO = 2.5  # Rounding a block that varies along one axis only can move a coefficient nearly this far.
_ROUNDING_NOISE = 0.48  # About 0.35 in busy blocks, and more in smooth ones.
_MIN_HIT_RATE, _MIN_BAND_HIT_RATE = 0.95, 0.9
_MIN_LOG_ODDS = 60.0
_ROUND_QUALITY = 3.0  # In log odds. Calm scenes do not reach the steps in which neighbouring qualities differ.
_MIN_BLOCKS = 16
_MAX_CHROMA_ERROR, _ROUNDED_CHROMA, _CHROMA_TIE = 0.5, 0.3, 0.04


@dataclass(frozen=True)
class _Match:
    """How non-zero coefficients fit a quality's luma table.

    Attributes:
        quality: The quality.
        hit_rate: The share of them that lie on a multiple of their step.
        log_odds: How much likelier that is for such a JPEG than by chance.
        scatter: Their typical distance from the multiple.
    """

    quality: int
    hit_rate: float
    log_odds: float
    scatter: float

    @property
    def verified(self) -> bool:
        # Restoring moves finely quantised coefficients too little to miss, but further than rounding does.
        unrestored = self.quality < FINE_QUALITY or self.scatter <= _ROUNDING_NOISE
        likely = self.hit_rate >= _MIN_HIT_RATE and self.log_odds >= _MIN_LOG_ODDS
        return likely and unrestored and self.quality <= HIGHEST_QUALITY


def search(samples: Sequence[np.ndarray]) -> tuple[int, str, Point] | None:
    """The quality, mode and first whole block of uint8 windows, if their pixels show them beyond doubt."""
    patches = detailed_patches(samples)
    origin = _guess_origin(patches[:_PATCHES_TO_GUESS]) if patches else None
    if origin is None:
        return None
    side = len(patches[0]) - 8
    row, col = origin
    aligned = np.stack(patches)[:, row : row + side, col : col + side].astype("float32")
    settings = _verify(aligned)
    return settings and (*settings, origin)


def luma_of(pixels: np.ndarray) -> np.ndarray:
    return pixels @ LUMA if pixels.shape[-1] == 3 else pixels[..., 0]


def detailed_patches(samples: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Equal squares on the 16 px grid: the most detailed first, then others from all over."""
    windows = [np.atleast_3d(sample) for sample in samples if sample.dtype == np.uint8]
    room = max((min(window.shape[:2]) for window in windows), default=0)
    side = min(_LARGEST_PATCH, room // SAMPLE_GRID * SAMPLE_GRID)
    if side < _SMALLEST_PATCH:
        return []
    patches = [
        window[row : row + side, col : col + side]
        for window in windows
        for row, col in product(*(range(0, length - side + 1, side) for length in window.shape[:2]))
    ]
    patches = patches[:: -(-len(patches) // (8 * _PATCHES_TO_VERIFY))]
    sparse = np.stack([patch[::8, ::2, :3] for patch in patches]).astype("int16")
    detail = np.minimum(np.abs(np.diff(sparse, axis=2)), 8).mean(axis=(1, 2, 3))
    unclipped = ((sparse > 0) & (sparse < 255)).all(axis=3).mean(axis=(1, 2))
    ranked = [patches[index] for index in np.argsort(-detail * unclipped**4, kind="stable") if detail[index]]
    rest = ranked[_PATCHES_TO_GUESS:]
    return ranked[:_PATCHES_TO_GUESS] + rest[:: 1 + len(rest) // _PATCHES_TO_VERIFY]


def zeros_by_offset(patches: Sequence[np.ndarray], zero: float, frequencies: Any = slice(None)) -> np.ndarray:
    """For each of the 8 x 8 offsets of the grid, how many of luma's coefficients are smaller than `zero`."""
    luma = luma_of(np.stack(patches)[..., :3].astype("float32"))
    across = sliding_window_view(luma[:, :-1, :-1], 8, axis=2) @ dct(8).T
    coefficients = sliding_window_view(across, 8, axis=1) @ dct(8).T
    blocks = coefficients.shape[1] // 8
    return np.count_nonzero(np.abs(coefficients.reshape(-1, 8, blocks, 8, 64)[..., frequencies]) < zero, axis=(0, 2, 4))


def _guess_origin(patches: Sequence[np.ndarray]) -> tuple[int, int] | None:
    """The offset at which clearly the most coefficients are zero."""
    zeros = zeros_by_offset(patches, _ZERO)
    row, col = np.unravel_index(zeros.argmax(), zeros.shape)
    typical = np.median(zeros)
    return (int(row), int(col)) if zeros[row, col] > typical + 5 * np.sqrt(typical) else None


def _verify(patches: np.ndarray) -> tuple[int, str] | None:
    """The quality and mode of (patches, side, side, bands) pixels whose blocks start at their corner."""
    bands = patches.shape[-1]
    blocks = split_blocks(patches)
    alone = [_coefficients(blocks[..., band], blocks[..., band]) for band in range(bands)]
    match = _best_match(np.concatenate(alone[:3]))
    mode = "grey"
    if bands >= 3 and np.ptp(patches[..., :3], axis=-1).any():
        mode = "rgb"
        luma = _best_match(_coefficients(blocks[..., :3] @ LUMA, blocks[..., :3]))
        subsampling = subsampling_of(patches[..., :3], luma.quality) if luma.verified else None
        # Dull colours coded alone are mostly quantised alike, so they look almost like 4:4:4.
        if subsampling in ("420", "422") or (luma.verified and luma.hit_rate >= match.hit_rate - 0.002):
            if subsampling is None:
                return None
            match, mode, alone = luma, subsampling, alone[3:]
    # A band that was added after the compression must not be taken for part of it.
    if match.verified and all(_match(band, match.quality).hit_rate >= _MIN_BAND_HIT_RATE for band in alone):
        return match.quality, mode
    return None


def _coefficients(plane: np.ndarray, decoded: np.ndarray) -> np.ndarray:
    """The magnitudes of the 63 AC coefficients of each distinct block that the decoder did not clip."""
    flat = decoded.reshape(len(decoded), -1)
    kept = plane[(flat.min(axis=1) > 0) & (flat.max(axis=1) < 255)]
    sizes = coefficient_sizes(kept)[:, 1:]
    # Identical blocks count once.
    _, first = np.unique(np.round(sizes @ np.sqrt(np.arange(2, 65)), 1), return_index=True)
    return sizes[np.sort(first)]


def _best_match(sizes: np.ndarray) -> _Match:
    """The likeliest quality; of equals, the finest."""
    some = sizes[:: 1 + np.count_nonzero(sizes > _NOT_ZERO) // _COEFFICIENTS_TO_RANK]
    steps, errors = _distances(some, luma_steps()[::-1])
    likelihood = np.log(steps * np.exp(-np.minimum(np.square(errors / _ROUNDING_NOISE) / 2, 20)) + 0.05)
    prior = _ROUND_QUALITY * (np.arange(100, 0, -1) % 5 == 0)
    return _match(sizes, 100 - int((likelihood.sum(axis=1) + prior).argmax()))


def _match(sizes: np.ndarray, quality: int) -> _Match:
    steps, errors = _distances(sizes, luma_steps()[quality - 1])
    tolerance = np.minimum(1 + steps / 16, _NOT_ZERO)
    chance = 2 * tolerance / steps
    informative = chance < 0.7
    if not informative.any():
        return _Match(quality, 1.0, 0.0, 0.0)
    hits = (errors < tolerance)[informative]
    scatter = np.sqrt(np.square(np.minimum(errors[informative], 1)).mean())
    log_odds = np.where(hits, -np.log(chance[informative]), np.log(1 - _MIN_HIT_RATE)).sum()
    enough = np.count_nonzero((sizes > _NOT_ZERO).any(axis=1)) >= _MIN_BLOCKS
    return _Match(quality, float(hits.mean()), float(log_odds) if enough else 0.0, float(scatter))


def _distances(sizes: np.ndarray, tables: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The step of each non-zero coefficient, and its distance from a multiple of that, for one table or several."""
    block, frequency = np.nonzero(sizes > _NOT_ZERO)
    values, steps = sizes[block, frequency], tables[..., frequency]
    return steps, np.abs(values - steps * np.round(values / steps))


def subsampling_of(patches: np.ndarray, quality: int, largest_error: float = _MAX_CHROMA_ERROR) -> str | None:
    """The mode in which coding the chroma once more changes it least, if that is by no more than rounding."""
    tables = standard_tables(quality)
    errors = dict(_chroma_errors(patches, tables, ("420", "422", "444")))
    # 4:4:4 can also fit subsampled chroma, so a tie goes to the subsampled mode.
    least = min(errors.values())
    tie = _CHROMA_TIE / max(1, tables[1][0] / 8) ** 2  # Fine steps let full chroma fit some of the rounding too.
    return next(mode for mode in errors if errors[mode] <= least + tie) if least < largest_error else None


def better_subsampling(patches: np.ndarray, tables: Sequence[Table], named: str) -> str | None:
    """A mode that fits the chroma of (patches, side, side, 3), where the named one clearly does not."""
    errors = _chroma_errors(patches, tables, dict.fromkeys((named, "420", "422", "444")))
    if (error := next(errors)[1]) < _ROUNDED_CHROMA:
        return None
    return next((mode for mode, other in errors if other < min(error / 2, _MAX_CHROMA_ERROR)), None)


def _chroma_errors(patches: np.ndarray, pair: Sequence[Table], modes: Iterable[str]) -> Iterator[tuple[str, float]]:
    """For each mode, the mean square by which coding the chroma once more changes it."""
    chroma = np.moveaxis(patches @ TO_YCC[:, 1:], -1, 1)
    side = chroma.shape[-1] - 8
    luma_table, table = np.array(pair, "float32").reshape(2, 8, 8)
    # IJG libjpeg 9 gives chroma the DC step of luma.
    tables = np.stack([table, table])
    tables[1, 0, 0] = luma_table[0, 0]
    # Clipping spoils the chroma of the blocks around it, so only those furthest from any count.
    clipped = np.isin(split_blocks(patches), (0, 255)).sum(axis=(1, 2, 3)).reshape(len(patches), side // 8 + 1, -1)
    nearby = sliding_window_view(clipped, (3, 3), axis=(1, 2)).sum(axis=(3, 4))
    unclipped = (nearby <= np.sort(nearby, axis=None)[:_MIN_BLOCKS].max()).repeat(8, axis=1).repeat(8, axis=2)

    def error(down: str, across: str, row: int, col: int) -> float:
        (to_rows, from_rows), (to_cols, from_cols) = _decoder(down, side), _decoder(across, side)
        coefficients = from_rows @ chroma[..., row : row + side, col : col + side] @ from_cols.T
        steps = np.tile(tables[:, None, None], (len(from_rows) // 8, len(from_cols) // 8))
        again = to_rows @ (steps * np.round(coefficients / steps)) @ to_cols.T
        change = again[..., 8 - row : side - row, 8 - col : side - col] - chroma[..., 8:side, 8:side]
        return float(np.minimum(np.square(change), 4).mean(axis=2)[:, unclipped].mean(axis=1).min())

    for mode in modes:
        upsamplers = ("none",) if mode == "444" else ("triangle", "dct", "repeat")
        rows, columns = (0, 8) if mode == "420" else (0,), (0,) if mode == "444" else (0, 8)
        ways = product(upsamplers, rows, columns)
        yield mode, min(error(how if mode == "420" else "none", how, row, col) for how, row, col in ways)


@cache
def _decoder(upsampler: str, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Along one axis, the matrix from stored coefficients to `length` decoded samples, and its inverse."""
    matrix = jpeg_decoder(length, upsampler)
    return matrix.astype("float32"), np.linalg.pinv(matrix).astype("float32")


@cache
def luma_steps() -> np.ndarray:
    """The AC steps of each quality from 1 up."""
    return np.array([standard_tables(quality)[0][1:] for quality in range(1, 101)], "float32")
