"""Conditioning a network on how its input was compressed."""

from typing import Any

import keras
from keras import ops

from .base import Layer, Shape, Tensor, near_zero, register


@register
class Conditioning(Layer):
    """Turns a vector that describes the codec into a scale and a shift for each channel of some convolutions.

    Args:
        count: The number of convolutions.
        width: Their channels.
        hidden: Units of the hidden layer.

    Example:
        >>> Conditioning(count=3, width=8)(ops.ones((1, 5))).shape == (1, 3, 2, 8)
        True
    """

    settings = ("count", "width", "hidden")

    def __init__(self, count: int, width: int, hidden: int = 64, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.count, self.width, self.hidden = count, width, hidden
        self.first = keras.layers.Dense(hidden, "silu", dtype=self.dtype_policy, name="first")
        self.second = keras.layers.Dense(
            count * 2 * width, kernel_initializer=near_zero(0.01), dtype=self.dtype_policy, name="second"
        )

    def build(self, input_shape: Shape) -> None:
        self.first.build(input_shape)
        self.second.build((input_shape[0], self.hidden))

    def call(self, inputs: Tensor) -> Tensor:
        return ops.reshape(self.second(self.first(inputs)), (-1, self.count, 2, self.width))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], self.count, 2, self.width


@register
class ModulatedConv2D(Layer):
    """A same-size convolution whose output channels are, optionally, scaled and shifted for each sample.

    Call it as `layer(x)` or `layer(x, modulation=m)`, where `m` of shape (batch, 2, filters) holds the scale
    less one and the shift. Further channels of it are ignored.

    Args:
        filters: Output channels.
        kernel_size: The kernel's side.
        initial_scale: The first weights' standard deviation, times the square root of their fan-in.
    """

    settings = ("filters", "kernel_size", "initial_scale")

    def __init__(self, filters: int, kernel_size: int = 3, initial_scale: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.filters, self.kernel_size, self.initial_scale = filters, kernel_size, initial_scale
        self.input_spec = keras.InputSpec(ndim=4)

    def build(self, input_shape: Shape) -> None:
        shape = (self.kernel_size, self.kernel_size, input_shape[-1], self.filters)
        self.kernel = self.add_weight(shape, near_zero(self.initial_scale), name="kernel")
        self.bias = self.add_weight((self.filters,), "zeros", name="bias")

    def call(self, inputs: Tensor, modulation: Tensor = None) -> Tensor:
        if modulation is None:
            return self._convolve(inputs, self.kernel, self.bias)
        modulation = modulation[..., : self.filters]
        if modulation.shape[0] == 1:
            # For one sample it goes into the weights, which saves two passes over the feature maps.
            exact = ops.cast(modulation[0], self.variable_dtype)
            kernel, bias = (ops.cast(weight, self.variable_dtype) for weight in (self.kernel, self.bias))
            return self._convolve(inputs, kernel * (1 + exact[0]), bias * (1 + exact[0]) + exact[1])
        scale, shift = modulation[:, None, None, 0], modulation[:, None, None, 1]
        return self._convolve(inputs, self.kernel, self.bias) * (1 + scale) + shift

    def added_to(self, skip: Tensor, inputs: Tensor) -> Tensor:
        """`skip + layer(inputs)`, written as a subtraction.

        On CPUs TensorFlow would fuse the sum into a kernel that crashes, or mixes up the images, when two threads
        run one graph.
        """
        return skip - self._convolve(inputs, -self.kernel, -self.bias)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.filters)

    def _convolve(self, inputs: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
        outputs = ops.conv(inputs, ops.cast(kernel, inputs.dtype), padding="same", data_format="channels_last")
        return ops.add(outputs, ops.cast(bias, inputs.dtype))
