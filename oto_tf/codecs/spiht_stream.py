"""An image as one embedded stream: its blocks are coded alone, and their bytes are interleaved."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from .spiht_block import compiled, decode_blocks, encode_blocks, z_order

_LEAD_BYTES = 4  # Even a narrow block at the image's edge needs its header and its mean.
_PIXELS_PER_TASK = 2**17


def encode(image: np.ndarray, side: int, budget: int) -> bytes:
    """Codes a (height, width, bands) array of integers in exactly `budget` bytes."""
    height, width, bands = image.shape
    padded = np.pad(image, ((0, -height % side), (0, -width % side), (0, 0)), mode="edge")
    tiles = padded.reshape(-1, side, padded.shape[1] // side, side, bands).transpose(0, 2, 4, 1, 3)
    blocks = tiles.astype(np.float32, order="C").reshape(-1, side, side)
    blocks -= _middle(image.dtype)
    streams, lengths, positions = _layout(image.shape, side, budget)
    _in_parallel(encode_blocks, blocks, streams, lengths)
    return streams[positions].tobytes()


def decode(stream: bytes, side: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """The (height, width, bands) image that any prefix of a stream describes."""
    height, width, bands = shape
    streams, lengths, positions = _layout(shape, side, len(stream))
    streams[positions] = np.frombuffer(stream, np.uint8)
    blocks = np.empty((len(lengths), side, side), np.float32)
    _in_parallel(decode_blocks, blocks, streams, lengths)
    blocks += _middle(dtype)
    blocks.round(out=blocks).clip(np.iinfo(dtype).min, np.iinfo(dtype).max, out=blocks)
    rows = -(-height // side)
    tiles = blocks.astype(dtype).reshape(rows, -1, bands, side, side).transpose(0, 3, 1, 4, 2)
    return tiles.reshape(rows * side, -1, bands)[:height, :width]


def _middle(dtype: np.dtype) -> int:
    return (np.iinfo(dtype).min + np.iinfo(dtype).max + 1) // 2


def _layout(
    shape: tuple[int, ...], side: int, length: int
) -> tuple[np.ndarray, np.ndarray, tuple[np.ndarray, np.ndarray]]:
    """A row of zeros for each block's bytes, how many it gets, and the (row, column) of each byte of the stream."""
    heights, widths = (np.minimum(side, extent - np.arange(0, extent, side)) for extent in shape[:2])
    areas = np.outer(heights, widths).repeat(shape[2])
    owners, offsets, lengths = np.empty(length, np.int32), np.empty(length, np.int32), np.zeros_like(areas)
    _interleave(areas, owners, offsets, lengths)
    return np.zeros((len(areas), lengths.max()), np.uint8), lengths, (owners, offsets)


@compiled
def _interleave(areas: np.ndarray, owners: np.ndarray, offsets: np.ndarray, lengths: np.ndarray) -> None:
    """Assigns bytes in rounds: the first block gets one in each, and the others in proportion to their area."""
    position = 0
    while position < len(owners):
        turn = lengths[0] + 1
        for block in range(len(areas)):
            if position < len(owners) and (turn <= _LEAD_BYTES or lengths[block] * areas[0] < turn * areas[block]):
                owners[position], offsets[position] = block, lengths[block]
                lengths[block] += 1
                position += 1


def _in_parallel(code: Callable[..., None], blocks: np.ndarray, streams: np.ndarray, lengths: np.ndarray) -> None:
    # Not numba's `prange`: its default thread pools abort when two threads call at once, or after a fork.
    order, step = z_order(blocks.shape[1]), max(1, _PIXELS_PER_TASK // blocks[0].size)
    parts = [slice(start, start + step) for start in range(0, len(blocks), step)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda part: code(blocks[part], streams[part], lengths[part], order), parts))
