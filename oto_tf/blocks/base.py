"""What the layers share."""

from typing import Any, ClassVar

import keras

Tensor = Any
Shape = tuple[Any, ...]

register = keras.saving.register_keras_serializable(package="oto_tf")


class Layer(keras.layers.Layer):
    """A layer whose configuration is the attributes named in `settings`."""

    settings: ClassVar[tuple[str, ...]] = ()

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {name: getattr(self, name) for name in self.settings}


def with_channels(shape: Shape, channels: int) -> Shape:
    return (*shape[:-1], channels)


def near_zero(scale: float) -> keras.initializers.Initializer:
    """An initialiser for a branch that should add little until it has learned something."""
    return keras.initializers.VarianceScaling(scale**2)
