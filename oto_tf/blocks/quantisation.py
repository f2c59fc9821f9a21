"""Keeping a correction within what a JPEG file stored."""

from keras import ops

from ..codecs.transforms import dct
from .base import Layer, Shape, Tensor, register, with_channels
from .reshaping import block_matrix


@register
class ClipToInterval(Layer):
    """Clips each 8x8 DCT coefficient of a correction to half its quantisation step.

    The original lies that close to each stored coefficient, so a larger correction cannot be right.

    Call arguments:
        inputs: The correction, (batch, height, width, planes), with sides that are multiples of 8.
        steps: The steps, (batch, planes, 64), in row-major order.
        mix: Optional (batch, planes, bands) matrices that turn the clipped planes into bands, at no extra cost.

    Example:
        >>> clipped = ClipToInterval()(ops.full((1, 8, 8, 1), 9.0), ops.full((1, 1, 64), 16.0))
        >>> round(float(clipped[0, 0, 0, 0]), 3)
        1.0
    """

    def call(self, inputs: Tensor, steps: Tensor, mix: Tensor = None) -> Tensor:
        batch, height, width, planes = ops.shape(inputs)
        identity = ops.eye(planes)[None]
        mix = identity if mix is None else ops.cast(mix, "float32")
        limits = ops.transpose(ops.reshape(ops.cast(steps, "float32") / 2, (-1, planes, 8, 8)), (0, 2, 3, 1))
        limits = ops.reshape(limits, (-1, 1, 8, 8 * planes))
        # One transform down and one across need no transposes. With the limits inside them, clipping is one pass.
        forward = block_matrix(dct(8).T, identity)[:, None, None] / limits[..., None, :]
        inverse = block_matrix(dct(8), mix)[:, None, None] * limits[..., None]
        down, forward, inverse = (ops.cast(matrix, inputs.dtype) for matrix in (dct(8), forward, inverse))
        rows = ops.matmul(down, ops.reshape(inputs, (-1, 8, width * planes)))
        clipped = ops.clip(ops.matmul(ops.reshape(rows, (batch, -1, 8, width // 8, 8 * planes)), forward), -1, 1)
        rows = ops.reshape(ops.matmul(clipped, inverse), (-1, 8, width * mix.shape[2]))
        return ops.reshape(ops.matmul(ops.transpose(down), rows), (batch, height, width, mix.shape[2]))

    def compute_output_shape(self, inputs_shape: Shape, mix_shape: Shape | None = None) -> Shape:
        return inputs_shape if mix_shape is None else with_channels(inputs_shape, mix_shape[-1])
