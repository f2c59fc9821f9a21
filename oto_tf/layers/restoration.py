"""Restoration as the first layer of a user's own model."""

import itertools
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops

from ..blocks.base import Shape, Tensor, register
from ..codecs import Codec, Unknown, parse
from ..codecs.base import Pass
from ..errors import ArgumentError
from ..geometry import Box, sample_boxes
from ..inference.applicability import why_unfit
from ..inference.arrays import as_image, check_values
from ..inference.models import LocalModel, choose
from ..inference.restoration import Restoration
from .refusal import refuse_if

_MAX_MEASURED_WINDOWS = 64


@register
class Restore(keras.layers.Layer):
    """Removes compression artifacts from a batch of decoded images, inside a model.

    It takes (batch, height, width, bands) with the decoder's own values, such as 0 to 255, and the block grid at the
    top left corner. So it goes before any resizing, cropping or rescaling, and refuses rescaled values; where XLA or
    JAX has compiled it, it cannot raise, and gives NaN for them. It returns float32 on the same scale: what
    `oto_tf.restore` gives, before the rounding. Its weights are frozen, and are saved with the model.

    Args:
        codec: How every image was compressed: a value from `oto_tf.codecs`, or a SPEC such as "jpeg:30".
        model: "fast", "best", a .keras file, or a model from `oto_tf.load` or `oto_tf.OTO`, which is copied.
        samples: Some decoded images like those to come. JPEG 2000 and data of more than 8 bits are measured on them.

    Example:
        >>> images = keras.Input((64, 64, 3))
        >>> restored = Restore("jpeg:30")(images)
        >>> features = keras.layers.Conv2D(8, 3)(keras.layers.Rescaling(1 / 255)(restored))
        >>> keras.Model(images, features)(np.zeros((2, 64, 64, 3), "uint8")).shape[-1]
        8
    """

    def __init__(
        self,
        codec: "Codec | str | _Plan",
        model: Any = "fast",
        *,
        samples: Iterable[Any] | None = None,
        **kwargs: Any,
    ) -> None:
        # The network centres its own input, and half precision would lose whole levels before that.
        super().__init__(**{"trainable": False} | kwargs | {"dtype": "float32"})
        self._source = codec if isinstance(codec, _Plan) else _Chosen.of(parse(codec), model, samples)
        self.restorer = self._source.restorer() if isinstance(self._source, _Chosen) else model
        self.restorer.trainable = self.trainable

    def build(self, input_shape: Shape) -> None:
        if len(input_shape) != 4 or input_shape[-1] is None:
            raise ArgumentError(f"Restore takes (batch, height, width, bands). Received: shape={tuple(input_shape)}")
        if None not in input_shape[1:]:
            as_image(np.broadcast_to(0, input_shape[1:]))  # Refuses bands that come first.
        self._plan = self._source.plan(input_shape[-1])

    def call(self, images: Tensor) -> Tensor:
        images = ops.cast(images, "float32")
        if self._plan.refuses_rescaled:
            images = _as_decoded(images, *self._plan.limits)
        if images.shape[-1] != self._plan.bands:
            raise ArgumentError(f"This layer was built for {self._plan.bands} bands. Received: {images.shape[-1]}")
        bands = {band: images[..., band : band + 1] for band in range(self._plan.bands)}
        for step in self._plan.passes:
            whole = step.bands == tuple(bands)
            pixels = images if whole else ops.concatenate([bands[band] for band in step.bands], axis=-1)
            restored = self._run(pixels, step)
            if whole and len(self._plan.passes) == 1:
                return restored
            bands |= {band: restored[..., place : place + 1] for place, band in enumerate(step.bands)}
        return ops.concatenate(list(bands.values()), axis=-1)

    def _run(self, pixels: Tensor, step: Pass) -> Tensor:
        offset = np.array(step.offset, "float32")
        inputs = {"pixels": (pixels - offset) * step.gain}
        for name, (shape, dtype) in self.restorer.parameters.items():
            value = ops.convert_to_tensor(np.asarray(step.parameters[name], dtype))
            inputs[name] = ops.broadcast_to(value, (ops.shape(pixels)[0], *shape))
        return ops.clip(self.restorer(inputs, training=False) / step.gain + offset, *self._plan.limits)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        if not self.built:
            raise ArgumentError("Call or build a Restore layer before saving it: its plan depends on the bands.")
        restorer = keras.saving.serialize_keras_object(self.restorer)
        return super().get_config() | {"restorer": restorer, "plan": self._plan.to_config()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Restore":
        config = dict(config)
        restorer = keras.saving.deserialize_keras_object(config.pop("restorer"))
        return cls(_Plan.from_config(config.pop("plan")), restorer, **config)


def _as_decoded(images: Tensor, low: float, high: float) -> Tensor:
    """`check_values`, inside the graph."""
    outside = ops.any((images < low) | (images > high))
    rescaled = ops.any(images % 1 > 0) & ~ops.any(ops.abs(images) > 2)
    message = "Restore takes the values that the decoder gave, such as 0 to 255, not rescaled ones. Rescale after it."
    return refuse_if(outside | rescaled, images, message)


@dataclass(frozen=True)
class _Plan:
    """All that the layer needs of a measured codec, for one number of bands."""

    bands: int
    passes: list[Pass]
    limits: tuple[float, float]
    refuses_rescaled: bool

    def plan(self, bands: int) -> "_Plan":
        return self

    def to_config(self) -> dict[str, Any]:
        passes = [
            vars(step) | {"parameters": {name: np.asarray(value).tolist() for name, value in step.parameters.items()}}
            for step in self.passes
        ]
        return vars(self) | {"passes": passes, "limits": list(self.limits)}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "_Plan":
        passes = [Pass(tuple(p["bands"]), p["parameters"], p["gain"], tuple(p["offset"])) for p in config["passes"]]
        return cls(config["bands"], passes, tuple(config["limits"]), config.get("refuses_rescaled", False))


@dataclass(frozen=True)
class _Chosen:
    """A measured codec and its model, before the number of bands is known."""

    codec: Codec
    model: LocalModel
    dtype: np.dtype

    @classmethod
    def of(cls, codec: Codec, model: Any, samples: Iterable[Any] | None) -> "_Chosen":
        chosen = choose(model, codec)
        dtype: np.dtype = np.dtype("uint8" if getattr(codec, "bits", None) in (8, None) else "uint16")
        if not isinstance(chosen, LocalModel):
            raise ArgumentError(f"A layer holds its own weights, so it cannot use a served model. Received: {model}")
        if isinstance(samples, np.ndarray) and (samples.ndim == 2 or (samples.ndim == 3 and samples.shape[2] <= 16)):
            samples = [samples]  # One image, whose rows are not images.
        if images := list(map(as_image, itertools.islice(() if samples is None else samples, _MAX_MEASURED_WINDOWS))):
            for image in images:
                check_values(image, codec)
            whole = [(image, Box.of_shape(image.shape)) for image in images]
            windows = [image[box.within(all_)] for image, all_ in whole for box in sample_boxes(all_, codec.grid)]
            codec, dtype = codec.measure(windows[:_MAX_MEASURED_WINDOWS]), images[0].dtype
        elif codec.kind == "jpeg2000" and codec.measure([]) != codec:
            raise ArgumentError("JPEG 2000's loss is measured on pixels. Give samples=, some decoded images.")
        return cls(codec, chosen, dtype)

    def restorer(self) -> Any:
        from ..saving import restorer_from_bytes

        return restorer_from_bytes(self.model.read(), bfloat16=False)

    def plan(self, bands: int) -> _Plan:
        restoration, largest = Restoration(self.codec, self.model, Box(0, 0, 0, 0)), float(np.finfo("float32").max)
        low, high = np.clip(self.codec.value_range(self.dtype), -largest, largest).tolist()
        if reason := why_unfit(self.model.card, self.codec, bands, self.dtype):
            warnings.warn(f"Restore will pass images through as they are, because {reason}.", stacklevel=2)
        passes = [] if reason else restoration.passes(bands, self.dtype)
        return _Plan(bands, passes, (low, high), not isinstance(self.codec, Unknown))
