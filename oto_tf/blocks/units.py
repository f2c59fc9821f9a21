"""The three kinds of unit that sub-networks are stacked from."""

from typing import Any

import keras
from keras import ops

from ..architecture import DENSE_GROWTH
from .base import Layer, Shape, Tensor, register, with_channels
from .conditioning import ModulatedConv2D

RELU_GAIN = 2**0.5


def _batch_norm(owner: Layer, name: str) -> keras.layers.Layer:
    # Replicas share their statistics under tf.distribute. Other backends refuse the option.
    synchronized = keras.backend.backend() == "tensorflow"
    return keras.layers.BatchNormalization(momentum=0.9, synchronized=synchronized, dtype=owner.dtype_policy, name=name)


@register
class ResUnit(Layer):
    """`x + Conv(ReLU(BN(Conv(ReLU(BN(x))))))`, with as many channels out as in.

    Args:
        batch_norm: False gives `x + Conv(ReLU(Conv(x)))`, as in the pretrained networks.

    Call arguments:
        modulation: An optional scale and shift for the first convolution; see `ModulatedConv2D`.

    Example:
        >>> ResUnit()(ops.ones((1, 5, 7, 8))).shape == (1, 5, 7, 8)
        True
    """

    settings = ("batch_norm",)

    def __init__(self, batch_norm: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.batch_norm = batch_norm
        self.input_spec = keras.InputSpec(ndim=4)

    def build(self, input_shape: Shape) -> None:
        self.first = ModulatedConv2D(input_shape[-1], 3, RELU_GAIN, dtype=self.dtype_policy, name="first")
        self.second = ModulatedConv2D(input_shape[-1], 3, 0.1, dtype=self.dtype_policy, name="second")
        self.norms = [_batch_norm(self, f"norm{i}") for i in range(2 if self.batch_norm else 0)]
        for layer in (self.first, self.second, *self.norms):
            layer.build(input_shape)

    def call(self, inputs: Tensor, modulation: Tensor = None, training: bool | None = None) -> Tensor:
        x = ops.relu(self.norms[0](inputs, training=training)) if self.batch_norm else inputs
        x = self.first(x, modulation=modulation)
        if self.batch_norm:
            x = self.norms[1](x, training=training)
        return self.second.added_to(inputs, ops.relu(x))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


@register
class DenseUnit(Layer):
    """Appends `Conv(ReLU(BN(x)))` to the channels of `x`.

    Args:
        growth: The number of channels added.

    Example:
        >>> DenseUnit()(ops.ones((1, 5, 7, 4))).shape == (1, 5, 7, 12)
        True
    """

    settings = ("growth",)

    def __init__(self, growth: int = DENSE_GROWTH, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.growth = growth
        self.input_spec = keras.InputSpec(ndim=4)
        self.norm = _batch_norm(self, "norm")
        self.conv = ModulatedConv2D(growth, 3, RELU_GAIN, dtype=self.dtype_policy, name="conv")

    def build(self, input_shape: Shape) -> None:
        self.norm.build(input_shape)
        self.conv.build(input_shape)

    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        return ops.concatenate([inputs, self.conv(ops.relu(self.norm(inputs, training=training)))], axis=-1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return with_channels(input_shape, input_shape[-1] + self.growth)


@register
class CnnUnit(Layer):
    """`ReLU(Conv(x))`.

    Args:
        filters: Output channels; by default as many as came in.
        kernel_size: The kernel's side.

    Example:
        >>> CnnUnit(16)(ops.ones((1, 5, 7, 4))).shape == (1, 5, 7, 16)
        True
    """

    settings = ("filters", "kernel_size")

    def __init__(self, filters: int | None = None, kernel_size: int = 3, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.filters, self.kernel_size = filters, kernel_size
        self.input_spec = keras.InputSpec(ndim=4)

    def build(self, input_shape: Shape) -> None:
        filters = self.filters or input_shape[-1]
        self.conv = ModulatedConv2D(filters, self.kernel_size, RELU_GAIN, dtype=self.dtype_policy, name="conv")
        self.conv.build(input_shape)

    def call(self, inputs: Tensor) -> Tensor:
        return ops.relu(self.conv(inputs))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return with_channels(input_shape, self.filters or input_shape[-1])
