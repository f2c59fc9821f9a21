"""Scaling data of more than 8 bits to the contrast that the networks were trained on."""

from collections.abc import Sequence

import numpy as np

from .transforms import split_blocks

# Neighbouring pixels of 8-bit aerial imagery differ by about this much.
_TYPICAL_DIFFERENCE = 8.0
_NEAR_FILL = 0.1  # A share of the distance from a fill's value to the scene's mean.
_LEAST_CLEAR = 0.1  # With a smaller share of blocks left, the flat value is a drawing's background.


def scene_blocks(windows: Sequence[np.ndarray]) -> np.ndarray:
    """The windows' whole 8x8 blocks as float (blocks, 8, 8, bands), without collars and fill, or their edges."""
    blocks = np.concatenate([split_blocks(np.atleast_3d(window)).astype("float32") for window in windows])
    flat = (blocks == blocks[:, :1, :1]).all(axis=(1, 2, 3))
    fills, blocks = blocks[flat, 0, 0].mean(axis=1), blocks[~flat]
    if len(fills) and len(blocks):
        blocks = blocks[_clear_of_fill(fills.max() - blocks.mean(axis=3))]
        blocks = blocks[_clear_of_fill(blocks.mean(axis=3) - fills.min())]
    return blocks


def _clear_of_fill(distances: np.ndarray) -> np.ndarray:
    """The blocks whose pixels all keep their distance from a fill's value; all of them if it lies within the scene.

    A lossy codec leaves fill uneven near its edge, and one edge against 65535 outweighs a whole scene's contrast.
    """
    nearest, near = distances.min(axis=(1, 2)), _NEAR_FILL * abs(distances.mean())
    clear = nearest > near
    return clear if nearest.min() > -near and clear.mean() > _LEAST_CLEAR else np.ones_like(clear)


def neighbour_difference(blocks: np.ndarray) -> float:
    """The mean absolute difference between adjacent pixels."""
    return float(np.mean([np.abs(np.diff(blocks, axis=axis)).mean() for axis in (1, 2)]))


def typical_gain(blocks: np.ndarray) -> float:
    """The factor that gives these blocks a typical contrast."""
    return _TYPICAL_DIFFERENCE / neighbour_difference(blocks)


def centring_offset(blocks: np.ndarray, gain: float) -> tuple[float, ...]:
    """For each band, the offset with which `(pixels - offset) * gain` averages mid-grey."""
    return tuple((blocks.mean(axis=(0, 1, 2), dtype="float64") - 128 / gain).tolist())
