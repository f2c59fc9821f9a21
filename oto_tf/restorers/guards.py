"""Local guards: how much of a correction each 8x8 block gets. They need a halo of `REACH` pixels."""

from keras import ops

from ..blocks.base import Tensor

REACH = 8
# Ranges of chroma, in levels: what rounding leaves, what shows that there is colour, and a strong edge.
_ROUNDING, _SOME_COLOUR, _COLOUR_EDGE = 1.0, 8.0, 18.0
_CALM_CHROMA_SHARE = 0.8
_SOME_CONTRAST = 6.0


def block_bounds(x: Tensor) -> tuple[Tensor, Tensor]:
    """The lowest and highest value of each block and band, as (batch, height / 8, width / 8, bands)."""
    batch, height, width, bands = ops.shape(x)
    # Reducing over whole rows first is several times faster than over both axes at once.
    rows, shape = ops.reshape(x, (-1, 8, width * bands)), (batch, height // 8, width // 8, 8, bands)
    low, high = (reduce(ops.reshape(reduce(rows, axis=1), shape), axis=3) for reduce in (ops.min, ops.max))
    return low, high


def not_flat(low: Tensor, high: Tensor) -> Tensor:
    """0 for a block that has one colour throughout, as have its eight neighbours, and 1 once they span a few levels.

    Collars and fill have nothing to correct, and the calmest parts of 12-bit data less than a network's own noise.
    A flat block among different ones is blocking, and counts.
    """
    return ops.minimum(ops.max(_range_around(low, high, 1), axis=3, keepdims=True) / _SOME_CONTRAST, 1)


def not_enlarged(low: Tensor, high: Tensor, steepest: Tensor, halo: int) -> Tensor:
    """0 where the blocks of one plane are the pixels of imagery that was enlarged by nearest neighbour, else 1.

    There every block nearby is flat, yet some three in a row differ by more than `steepest`, which a gentle slope
    that the codec flattened could not. Its steps are real. It looks as far as a model's `halo` allows.
    """
    blocks = _blocks_within(halo)
    detail = ops.clip(_highest_around(high - low, blocks) - 2, 0, 1)
    jump = _highest_around(_range_around(low, high, 1), blocks - 1) / steepest
    return ops.maximum(detail, ops.clip(3 - 2 * jump, 0, 1))


def chroma_share(low: Tensor, high: Tensor, halo: int, most_if_calm: Tensor = 1.0) -> Tensor:
    """How much of its chroma correction a block gets, from the bounds of Y, Cb and Cr.

    A network guesses colour from luma, but sensors differ in how closely it follows. So a block gets all of it only
    at a colour edge, and none if chroma is the same as far as `halo` reaches, as in grey, toned and hazy scenes.
    """
    low, high, blocks = low[..., 1:], high[..., 1:], _blocks_within(halo)
    own, around = (ops.max(x, axis=3, keepdims=True) for x in (high - low, _range_around(low, high, blocks)))
    calm = ops.minimum(most_if_calm, _CALM_CHROMA_SHARE)
    share = calm + (1 - calm) * ops.minimum(own / _COLOUR_EDGE, 1)
    return share * ops.clip((around - _ROUNDING) / (_SOME_COLOUR - _ROUNDING), 0, 1)


def _blocks_within(halo: int) -> int:
    return min(halo // 8, 4)


def _highest_around(x: Tensor, blocks: int) -> Tensor:
    return ops.max_pool(x, 2 * blocks + 1, 1, "same", data_format="channels_last")


def _range_around(low: Tensor, high: Tensor, blocks: int) -> Tensor:
    return _highest_around(high, blocks) + _highest_around(-low, blocks)


def weigh_blocks(x: Tensor, weights: Tensor) -> Tensor:
    """Multiplies `x` by one weight for each block and band."""
    _, _, width, bands = ops.shape(x)
    row = ops.reshape(ops.tile(ops.cast(weights, x.dtype), (1, 1, 1, 8)), (-1, 1, width * bands))
    return ops.reshape(ops.reshape(x, (-1, 8, width * bands)) * row, ops.shape(x))
