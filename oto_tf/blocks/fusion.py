"""Joining the branches of two scales."""

from collections.abc import Sequence
from typing import Any

import keras

from ..architecture import check_fusion
from ..errors import ArgumentError
from .base import Layer, Shape, Tensor, register
from .units import CnnUnit


@register
class Scale(Layer):
    """Multiplies by one number, alpha.

    Args:
        alpha: Its first value.
        learn_alpha: Whether training changes it.

    Example:
        >>> layer = Scale(0.5)
        >>> float(layer(keras.ops.ones((1, 1)))[0, 0]), layer.alpha
        (0.5, 0.5)
    """

    settings = ("learn_alpha",)

    def __init__(self, alpha: float = 1.0, learn_alpha: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.first_alpha, self.learn_alpha = float(alpha), learn_alpha
        self.supports_masking = True
        # A frozen alpha is a weight too, so that frozen and learned models can exchange weights.
        self.factor = self.add_weight((), keras.initializers.Constant(alpha), trainable=learn_alpha, name="alpha")
        self.built = True

    @property
    def alpha(self) -> float:
        """The current value."""
        return float(self.factor.numpy())

    def call(self, inputs: Tensor) -> Tensor:
        return inputs * self.factor

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"alpha": self.first_alpha}


@register
class Fusion(Layer):
    """Joins `[n1, n2]`, the normal-scale branch and the upsampled small-scale one, of one shape.

    Args:
        fusion: "nonlinear" is `ConvReLU(n1 + n2) + Scale(ConvReLU(n1 - n2))`, "linear" is `n1 + Scale(n2)`,
            and "sum" is `n1 + n2`.
        alpha: The first value of alpha.
        learn_alpha: Whether training changes it.
        kernel_size: The side of the nonlinear fusion's kernels.
        skip: Whether `n1` is also added to the nonlinear fusion.

    Example:
        >>> x = keras.ops.ones((1, 4, 4, 8))
        >>> float(Fusion("linear", alpha=0.5)([x, x])[0, 0, 0, 0])
        1.5
    """

    settings = ("fusion", "learn_alpha", "kernel_size", "skip")

    def __init__(
        self,
        fusion: str = "nonlinear",
        alpha: float = 1.0,
        learn_alpha: bool = True,
        kernel_size: int = 3,
        skip: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_fusion(fusion)
        self.fusion, self.first_alpha, self.learn_alpha = fusion, float(alpha), learn_alpha
        self.kernel_size, self.skip = kernel_size, skip
        if fusion != "sum":
            self.scale = Scale(alpha, learn_alpha, dtype=self.dtype_policy, name="scale")
        if fusion == "nonlinear":
            self.sum = CnnUnit(kernel_size=kernel_size, dtype=self.dtype_policy, name="sum")
            self.difference = CnnUnit(kernel_size=kernel_size, dtype=self.dtype_policy, name="difference")

    @property
    def alpha(self) -> float | None:
        """The current value of alpha; None for a plain sum."""
        return None if self.fusion == "sum" else self.scale.alpha

    def build(self, input_shape: Sequence[Shape]) -> None:
        if len(input_shape) != 2 or input_shape[0][-1] != input_shape[1][-1]:
            raise ArgumentError(f"Fusion takes two tensors of one shape. Received: input_shape={input_shape}")
        if self.fusion == "nonlinear":
            self.sum.build(input_shape[0])
            self.difference.build(input_shape[0])

    def feature_maps(self, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """The nonlinear fusion's two terms before scaling: `ConvReLU(n1 + n2)` and `ConvReLU(n1 - n2)`."""
        if self.fusion != "nonlinear":
            raise ArgumentError(f"Only the nonlinear fusion has these maps. Received: fusion={self.fusion!r}")
        normal, small = inputs
        return self.sum(normal + small), self.difference(normal - small)

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        normal, small = inputs
        if self.fusion != "nonlinear":
            # A subtraction for the reason that ModulatedConv2D.added_to gives.
            return normal - (small if self.fusion == "sum" else self.scale(small)) * -1
        low, high = self.feature_maps(inputs)
        fused = low + self.scale(high)
        return fused + normal if self.skip else fused

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        return input_shape[0]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"alpha": self.first_alpha}
