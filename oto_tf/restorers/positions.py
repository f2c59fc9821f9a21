"""Telling a network where each pixel lies in its block."""

from functools import cache

import numpy as np
from keras import ops

from ..blocks.base import Tensor

POSITION_BANDS = 4


def block_positions(pixels: Tensor, block: int) -> Tensor:
    """`POSITION_BANDS` bands for pixels whose sides are multiples of an even `block`."""
    batch, height, width, _ = ops.shape(pixels)
    return ops.tile(ops.cast(_pattern(block), pixels.dtype), (batch, height // block, width // block, 1))


@cache
def _pattern(block: int) -> np.ndarray:
    """Eight values for each axis of each 2x2 cell, spread over its pixels: a compact network reads a cell at once."""
    cell = np.arange(block // 2)
    edges = [2.0 * (cell == 0), 2.0 * (cell == cell[-1]), np.cos(2 * np.pi * (cell + 0.5) / len(cell))]
    # A wavelet's artifacts repeat with each level's period.
    phases = [np.cos(np.pi * cell), *(wave(2 * np.pi * cell / n) for n in (4, 8) for wave in (np.cos, np.sin))]
    axis = 0.5 * np.stack([*edges, *phases], axis=1)
    cells = np.concatenate(np.broadcast_arrays(axis[:, None], axis[None]), axis=2)
    pixels = cells.reshape(len(cell), len(cell), 2, 2, POSITION_BANDS).swapaxes(1, 2)
    return pixels.reshape(1, block, block, POSITION_BANDS).astype("float32")
