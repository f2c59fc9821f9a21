"""The SPIHT coder of one square block (Said and Pearlman, 1996), compiled with numba.

Coefficients are kept in Z-order, where the children of coefficient k are 4k to 4k + 3. The root is the block's
mean, and is not its own child. The compiled functions release the GIL, so that plain threads run them in parallel.
"""

from functools import cache

import numpy as np

from ..extras import require
from .transforms import CDF97_GAIN, CDF97_LIFTS

compiled = require("numba", extra="spiht").njit(cache=True, nogil=True)

HEADER_BITS = 5
STEPS_PER_LEVEL = 4  # Coefficients are whole numbers of quarter levels.


@cache
def z_order(side: int) -> np.ndarray:
    """For each coefficient in Z-order, its flat index in a block that was transformed in place."""
    rank = np.arange(side * side)
    y, x = (sum(((rank >> (2 * bit + axis)) & 1) << bit for bit in range(side.bit_length())) for axis in (1, 0))
    subband = 2 ** np.log2(np.maximum(y | x, 1)).astype(int)
    row, column = ((2 * (index % subband) + index // subband) * side // (2 * subband) for index in (y, x))
    return row * side + column


@compiled
def _lift(lines: np.ndarray, forward: bool) -> None:
    """One level of CDF 9/7 down the first axis, in place, with symmetric extension. Even lines hold the low band."""
    count, width = lines.shape
    for stage in range(5):
        step = stage if forward else 4 - stage
        if step == 4:
            for line in range(count):
                gain = CDF97_GAIN if (line % 2 == 0) == forward else 1 / CDF97_GAIN
                for x in range(width):
                    lines[line, x] *= gain
        else:
            weight = CDF97_LIFTS[step] if forward else -CDF97_LIFTS[step]
            for line in range(1 - step % 2, count, 2):
                before, after = abs(line - 1), line + 1 if line + 1 < count else line - 1
                for x in range(width):
                    lines[line, x] += weight * (lines[before, x] + lines[after, x])


@compiled
def _transform(block: np.ndarray, forward: bool) -> None:
    """The wavelet transform down to a single mean, or its inverse, in place."""
    levels = round(np.log2(len(block)))
    for level in range(levels):
        stride = 1 << (level if forward else levels - 1 - level)
        low_band = block[::stride, ::stride]
        _lift(low_band, forward)
        _lift(low_band.T, forward)


@compiled
def _walk(stream: np.ndarray, source: np.ndarray, encoding: bool) -> np.ndarray:
    """Makes SPIHT's decisions until the stream ends, and returns the coefficients as a decoder then knows them.

    The encoder answers each question from `source` and writes the answer; the decoder reads it. One walk serves
    both, so they cannot disagree.
    """
    size, limit, position = len(source), 8 * len(stream), 0
    known = np.zeros(size)
    magnitude = np.abs(source)
    # The largest magnitude among a coefficient's descendants, and among those that are not its children.
    descendants, far_descendants = np.zeros_like(source), np.zeros_like(source)
    for child in range(size - 1 if encoding else 0, 0, -1):
        descendants[child // 4] = max(descendants[child // 4], descendants[child], magnitude[child])
        far_descendants[child // 4] = max(far_descendants[child // 4], descendants[child])

    def exchange(answer: bool) -> bool:
        nonlocal position
        position += 1
        if position > limit:
            return False
        byte, mask = (position - 1) >> 3, 128 >> ((position - 1) & 7)
        if encoding and answer:
            stream[byte] |= mask
        return stream[byte] & mask != 0

    needed, planes = 0, 0
    while max(magnitude[0], descendants[0]) >> needed:
        needed += 1
    for bit in range(HEADER_BITS - 1, -1, -1):
        planes += exchange(needed >> bit & 1 == 1) << bit

    # SPIHT's three lists. An entry of `sets` is 2k for all descendants of k, and 2k + 1 for the far ones.
    insignificant, significant, sets = np.zeros(size, np.int64), np.zeros(size, np.int64), np.zeros(size, np.int64)
    insignificant_count, significant_count, set_count = 1, 0, 1

    def sort(index: int, threshold: int) -> None:
        nonlocal insignificant_count, significant_count
        if exchange(magnitude[index] >= threshold):
            sign = -1 if exchange(source[index] < 0) else 1
            if position <= limit:
                known[index] = 1.5 * sign * threshold
            significant[significant_count] = index
            significant_count += 1
        else:
            insignificant[insignificant_count] = index
            insignificant_count += 1

    for plane in range(planes - 1, -1, -1):
        if position >= limit:
            break
        threshold, to_refine = 1 << plane, significant_count
        to_sort, insignificant_count = insignificant_count, 0
        for entry in range(to_sort):
            sort(insignificant[entry], threshold)

        entry, kept = 0, 0
        while entry < set_count:
            parent, far = divmod(sets[entry], 2)
            entry += 1
            if not exchange((far_descendants[parent] if far else descendants[parent]) >= threshold):
                sets[kept] = 2 * parent + far
                kept += 1
                continue
            for child in range(max(4 * parent, 1), 4 * parent + 4):
                if far:
                    sets[set_count] = 2 * child
                    set_count += 1
                else:
                    sort(child, threshold)
            if not far and 16 * parent < size:
                sets[set_count] = 2 * parent + 1
                set_count += 1
        set_count = kept

        for index in significant[:to_refine]:
            upper_half = exchange(magnitude[index] & threshold != 0)
            if position <= limit:
                known[index] += np.sign(known[index]) * (0.5 if upper_half else -0.5) * threshold
    return known


@compiled
def encode_blocks(blocks: np.ndarray, streams: np.ndarray, lengths: np.ndarray, order: np.ndarray) -> None:
    """Writes the first `lengths[i]` bytes of block i's code into row i of `streams`, which starts as zeros."""
    source = np.empty(len(order), np.int64)
    for index in range(len(blocks)):
        block = blocks[index].astype(np.float64)
        _transform(block, np.bool_(True))
        for rank in range(len(order)):
            source[rank] = int(block.flat[order[rank]] * STEPS_PER_LEVEL)
        _walk(streams[index, : lengths[index]], source, np.bool_(True))


@compiled
def decode_blocks(blocks: np.ndarray, streams: np.ndarray, lengths: np.ndarray, order: np.ndarray) -> None:
    """Fills block i from the first `lengths[i]` bytes of row i of `streams`."""
    block, unknown = np.empty(blocks.shape[1:]), np.zeros(len(order), np.int64)
    for index in range(len(blocks)):
        known = _walk(streams[index, : lengths[index]], unknown, np.bool_(False))
        for rank in range(len(order)):
            block.flat[order[rank]] = known[rank] / STEPS_PER_LEVEL
        _transform(block, np.bool_(False))
        for rank in range(len(order)):
            blocks[index].flat[rank] = block.flat[rank]
