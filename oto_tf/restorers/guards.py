"""Local guards: how much of a correction each 8x8 block gets. They look no further than `REACH` pixels."""

from keras import ops

from ..layers.base import Tensor

REACH = 8


def block_bounds(x: Tensor) -> tuple[Tensor, Tensor]:
    """The lowest and highest value of each block and band, as (batch, height / 8, width / 8, bands)."""
    batch, height, width, bands = ops.shape(x)
    # Reducing over whole rows first is several times faster than over both axes at once.
    rows, shape = ops.reshape(x, (-1, 8, width * bands)), (batch, height // 8, width // 8, 8, bands)
    low, high = (reduce(ops.reshape(reduce(rows, axis=1), shape), axis=3) for reduce in (ops.min, ops.max))
    return low, high


def not_flat(low: Tensor, high: Tensor) -> Tensor:
    """0 for a block that has one colour throughout, as have its eight neighbours, and 1 for the others.

    Such areas are collars and fill, of whatever colour. A flat block among different ones is blocking, and counts.
    """
    highest = ops.max_pool(ops.concatenate([high, -low], axis=3), 3, 1, "same", data_format="channels_last")
    high, negated_low = ops.split(highest, 2, axis=3)
    return ops.cast(ops.max(high + negated_low, axis=3, keepdims=True) > 1e-4, "float32")


def weigh_blocks(x: Tensor, weights: Tensor) -> Tensor:
    """Multiplies `x` by one weight for each block and band."""
    _, _, width, bands = ops.shape(x)
    row = ops.reshape(ops.tile(ops.cast(weights, x.dtype), (1, 1, 1, 8)), (-1, 1, width * bands))
    return ops.reshape(ops.reshape(x, (-1, 8, width * bands)) * row, ops.shape(x))
