"""Recognising JPEG in pixels that have lost their header."""

from collections.abc import Sequence

import numpy as np

from .jpeg import JPEG
from .jpeg_search import search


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
