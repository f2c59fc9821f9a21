"""Scaling data of more than 8 bits to the contrast that the networks were trained on."""

from collections.abc import Sequence

import numpy as np

from .transforms import split_blocks

# Neighbouring pixels of 8-bit aerial imagery differ by about this much.
_TYPICAL_DIFFERENCE = 8.0
_NEAR_FILL = 0.25  # Of the mean distance from it.
_LEAST_CLEAR = 0.1  # With fewer blocks clear of it, the fill is a drawing's background.


def scene_blocks(windows: Sequence[np.ndarray]) -> np.ndarray:
    """The windows' whole 8x8 blocks as float (blocks, 8, 8, bands), without collars and fill, or their edges."""
    blocks = np.concatenate([split_blocks(np.atleast_3d(window)).astype("float32") for window in windows])
    flat = (blocks == blocks[:, :1, :1]).all(axis=(1, 2, 3))
    if flat.all() or not flat.any():
        return blocks[~flat]
    fill, blocks = np.median(blocks[flat, 0, 0].mean(axis=1)), blocks[~flat]
    # A lossy codec leaves fill uneven near its edge, and one edge against 65535 outweighs a whole scene's contrast.
    distances = np.abs(blocks.mean(axis=3) - fill)
    clear = distances.min(axis=(1, 2)) > _NEAR_FILL * distances.mean()
    return blocks[clear] if clear.mean() > _LEAST_CLEAR else blocks


def neighbour_difference(blocks: np.ndarray) -> float:
    """The mean absolute difference between adjacent pixels."""
    return float(np.mean([np.abs(np.diff(blocks, axis=axis)).mean() for axis in (1, 2)]))


def typical_gain(blocks: np.ndarray) -> float:
    """The factor that gives these blocks a typical contrast."""
    return _TYPICAL_DIFFERENCE / neighbour_difference(blocks)


def centring_offset(blocks: np.ndarray, gain: float) -> tuple[float, ...]:
    """For each band, the offset with which `(pixels - offset) * gain` averages mid-grey."""
    return tuple((blocks.mean(axis=(0, 1, 2), dtype="float64") - 128 / gain).tolist())
