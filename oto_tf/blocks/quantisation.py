"""Keeping a correction within what a JPEG file stored."""

import numpy as np
from keras import ops

from ..codecs.transforms import dct
from .base import Layer, Shape, Tensor, register, with_channels
from .reshaping import block_matrix, depth_to_space, space_to_depth

BLOCK_DCT = np.kron(dct(8), dct(8))
"""The orthonormal DCT of a flattened 8x8 block, as (coefficient, pixel)."""


@register
class ClipToInterval(Layer):
    """Clips each 8x8 DCT coefficient of a correction to half its quantisation step.

    The original lies that close to each stored coefficient, so a larger correction cannot be right.

    Call arguments:
        inputs: The correction, (batch, height, width, planes), with sides that are multiples of 8.
        steps: The steps, (batch, planes, 64), in row-major order.
        mix: Optional (batch, planes, bands) matrices that turn the clipped planes into bands, at no extra cost.
        weights: An optional (batch, height / 8, width / 8, 1) factor for each block.

    Example:
        >>> clipped = ClipToInterval()(ops.full((1, 8, 8, 1), 9.0), ops.full((1, 1, 64), 16.0))
        >>> round(float(clipped[0, 0, 0, 0]), 3)
        1.0
    """

    def call(self, inputs: Tensor, steps: Tensor, mix: Tensor = None, weights: Tensor = None) -> Tensor:
        batch, height, width, planes = ops.shape(inputs)
        identity = ops.eye(planes)[None]
        mix = identity if mix is None else ops.cast(mix, "float32")
        limits = ops.reshape(ops.transpose(ops.cast(steps, "float32"), (0, 2, 1)), (-1, 64 * planes)) / 2
        # With the limits inside the two transforms, the clipping is one cheap pass.
        forward = block_matrix(BLOCK_DCT.T, identity) / limits[:, None, :]
        inverse = block_matrix(BLOCK_DCT, mix) * limits[:, :, None]
        blocks = ops.reshape(space_to_depth(inputs, 8), (batch, -1, 64 * planes))
        clipped = ops.clip(ops.matmul(blocks, ops.cast(forward, inputs.dtype)), -1, 1)
        blocks = ops.matmul(clipped, ops.cast(inverse, inputs.dtype))
        blocks = ops.reshape(blocks, (batch, height // 8, width // 8, inverse.shape[2]))
        return depth_to_space(blocks if weights is None else blocks * weights, 8)

    def compute_output_shape(self, inputs_shape: Shape, mix_shape: Shape | None = None) -> Shape:
        return inputs_shape if mix_shape is None else with_channels(inputs_shape, mix_shape[-1])
