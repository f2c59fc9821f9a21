"""Recognising JPEG in pixels that have lost their header."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..geometry import Point
from .jpeg import JPEG
from .jpeg_resaving import search_earlier
from .jpeg_search import SAMPLE_GRID, search
from .transforms import LUMA, coefficient_sizes, split_blocks

_PATCH = 64
_SINGLE_STEPS = 0.3  # Their share of the stored coefficients is usually about a half.


def find_jpeg(samples: Sequence[np.ndarray]) -> tuple[JPEG, tuple[int, int]] | None:
    """Finds the standard quality, mode and block grid of a JPEG that was decoded, perhaps cropped, and saved again.

    Args:
        samples: uint8 windows of shape (height, width, bands), without alpha, each cut on a multiple of 16.

    Returns:
        The codec and the (row, column) at which its first whole block starts, each from 0 to 7; or None unless the
        pixels show them beyond doubt.

    Example:
        >>> clean = np.random.default_rng(0).integers(64, 192, (128, 128, 1), "uint8")
        >>> find_jpeg([JPEG(quality=60).degrade(clean)[3:, 6:]])
        (JPEG(quality=60, mode='grey', bits=8), (5, 2))
        >>> find_jpeg([clean]) is None
        True
    """
    found = search(samples)
    return found and (JPEG(found[0], found[1]), found[2])


def find_jpegs(
    pixels: np.ndarray, valid: np.ndarray | None, tries: int, known: Sequence[tuple[JPEG, Point]] = ()
) -> list[tuple[JPEG, Point]]:
    """The JPEGs, beyond those `known`, that parts of one window were decoded from, as `find_jpeg` gives them.

    Each of the `tries` searches the most detailed patch that nothing explains yet.
    """
    if min(pixels.shape[:2]) < _PATCH:
        return []

    def left_by(codec: JPEG, origin: Point) -> np.ndarray:
        explained = codec.borne_out(pixels, valid, origin)
        return np.zeros(pixels.shape[:2], bool) if explained is None else ~explained[..., 0]

    def by_patch(values: np.ndarray) -> np.ndarray:
        cells = _PATCH // SAMPLE_GRID
        rows, columns = (length // SAMPLE_GRID for length in values.shape)
        sums = values[: rows * SAMPLE_GRID, : columns * SAMPLE_GRID].reshape(rows, SAMPLE_GRID, -1).sum(axis=1)
        return sliding_window_view(sums.reshape(rows, columns, -1).sum(axis=2), (cells, cells)).sum(axis=(2, 3))

    first = pixels[..., 0].astype("int16")
    detail = by_patch(np.minimum(np.abs(first - np.roll(first, 1, axis=1)), 8) * ((first > 0) & (first < 255)))
    unexplained = np.ones(pixels.shape[:2], bool)
    if valid is not None:
        unexplained &= valid.all(axis=2)
    for each in known:
        unexplained &= left_by(*each)
    found = []
    for _ in range(tries):
        if not (scores := detail * (by_patch(~unexplained) == 0)).any():
            break
        top, left = (SAMPLE_GRID * int(at) for at in np.unravel_index(scores.argmax(), scores.shape))
        patch = np.s_[top : top + _PATCH, left : left + _PATCH]
        if match := find_jpeg([pixels[patch]]):
            # One patch may not reach the steps in which neighbouring qualities differ.
            codec, origin = match
            near = [JPEG(quality, codec.mode) for quality in range(codec.quality or 1, 0, -1)[:3]]
            codec, rest = min(((each, left_by(each, origin)) for each in near), key=lambda pair: pair[1].sum())
            found.append((codec, origin))
            unexplained &= rest
        unexplained[top + 16 : top + _PATCH - 16, left + 16 : left + _PATCH - 16] = False
    return found


def may_be_coarser(pixels: np.ndarray, codec: JPEG, origin: Point) -> bool:
    """Whether a window that fits a JPEG's steps is seldom just one step from zero. A coarser JPEG fits in that way."""
    assert codec.tables is not None
    blocks = split_blocks(pixels[origin[0] :, origin[1] :]).astype("float32")
    blocks = blocks[..., 0] if codec.mode in ("rgb", "grey") else blocks[..., :3] @ LUMA
    steps = np.rint(coefficient_sizes(blocks) / codec.tables[0])[:, 1:]
    return bool(np.count_nonzero(steps == 1) < _SINGLE_STEPS * np.count_nonzero(steps))


def find_earlier_jpeg(samples: Sequence[np.ndarray], later: JPEG, cropped: bool = True) -> tuple[JPEG, Point] | None:
    """A much coarser JPEG that was saved again as `later`, on whose block grid the uint8 windows are cut.

    With `cropped` it may lie on another grid.
    """
    found = later.tables and search_earlier(samples, later.tables[0], later.mode, cropped)
    return (JPEG(found.quality, found.mode).resaved(found.slack.tolist()), found.origin) if found else None
