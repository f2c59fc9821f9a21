"""Moving pixels about: padding, cropping, and trading size for channels. Sizes may be unknown until run time."""

from collections.abc import Sequence
from typing import Any

from keras import ops

from ..geometry import round_up
from .base import Layer, Shape, Tensor, register


def space_to_depth(x: Tensor, side: int) -> Tensor:
    """Turns each `side` x `side` block into one position, with channels in (row, column, channel) order."""
    batch, height, width, channels = ops.shape(x)
    rows = ops.reshape(x, (-1, side, width // side, side * channels))
    return ops.reshape(ops.transpose(rows, (0, 2, 1, 3)), (batch, height // side, width // side, side**2 * channels))


def depth_to_space(x: Tensor, side: int) -> Tensor:
    """The inverse of `space_to_depth`."""
    batch, height, width, channels = ops.shape(x)
    rows = ops.reshape(x, (-1, width, side, channels // side))
    return ops.reshape(ops.transpose(rows, (0, 2, 1, 3)), (batch, height * side, width * side, channels // side**2))


def pad_to_multiple(x: Tensor, multiple: int) -> Tensor:
    """Repeats the last row and column until height and width are multiples."""
    _, height, width, _ = ops.shape(x)

    def padded() -> Tensor:
        rows = ops.take(x, ops.minimum(ops.arange(round_up(height, multiple)), height - 1), axis=1)
        return ops.take(rows, ops.minimum(ops.arange(round_up(width, multiple)), width - 1), axis=2)

    excess = height % multiple + width % multiple
    if isinstance(excess, int):
        return padded() if excess else x
    return ops.cond(excess > 0, padded, lambda: x)


def crop_like(x: Tensor, reference: Tensor) -> Tensor:
    """The top left of `x`, with the height and width of `reference`."""
    _, height, width, _ = ops.shape(reference)
    return x[:, :height, :width]


def mix_bands(x: Tensor, matrices: Tensor) -> Tensor:
    """Multiplies each pixel by its sample's matrix, of shape (batch, bands in, bands out). Both sides are even."""
    batch, height, width, bands = ops.shape(x)
    # Products with rows of three values are slow, so several pixels share a row.
    rows = ops.matmul(ops.reshape(x, (batch, -1, 4 * bands)), block_matrix(ops.eye(4), matrices))
    return ops.reshape(rows, (batch, height, width, matrices.shape[2]))


def block_matrix(positions: Tensor, bands: Tensor) -> Tensor:
    """The Kronecker product of one matrix over positions with each sample's matrix over bands."""
    product = ops.cast(positions, bands.dtype)[None, :, None, :, None] * bands[:, None, :, None, :]
    return ops.reshape(product, (-1, positions.shape[0] * bands.shape[1], positions.shape[1] * bands.shape[2]))


class _Resizing(Layer):
    settings = ("side",)

    def __init__(self, side: int = 2, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.side = side


@register
class SpaceToDepth(_Resizing):
    """Turns each block of `side` x `side` pixels into one position with all their channels."""

    def call(self, inputs: Tensor) -> Tensor:
        return space_to_depth(inputs, self.side)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, *sizes, channels = input_shape
        return batch, *(size and size // self.side for size in sizes), channels * self.side**2


@register
class DepthToSpace(_Resizing):
    """The inverse of `SpaceToDepth`. After a 1x1 convolution it makes a deconvolution."""

    def call(self, inputs: Tensor) -> Tensor:
        return depth_to_space(inputs, self.side)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, *sizes, channels = input_shape
        return batch, *(size and size * self.side for size in sizes), channels // self.side**2


@register
class PadToMultiple(_Resizing):
    """Repeats the last row and column until height and width are multiples of `side`."""

    def call(self, inputs: Tensor) -> Tensor:
        return pad_to_multiple(inputs, self.side)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, *sizes, channels = input_shape
        return batch, *(size and round_up(size, self.side) for size in sizes), channels


@register
class CropLike(Layer):
    """Crops the first of two tensors to the height and width of the second."""

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        return crop_like(*inputs)

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        return *input_shape[1][:-1], input_shape[0][-1]
