"""Restoration as the first layer of a user's own model."""

import itertools
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops

from ..blocks.base import Shape, Tensor, register
from ..codecs import Codec, parse
from ..codecs.base import Pass
from ..errors import ArgumentError
from ..geometry import Box, Point
from ..inference.models import LocalModel, ModelLike, choose
from ..inference.prepare import ImageInfo, prepare
from ..pixels import as_image, is_one_image
from ..saving import restorer_from_bytes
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
        model: "tiny", "fast", "best", a .keras file, or a model from `oto_tf.load` or `oto_tf.OTO`, which is copied.
        samples: Some decoded images like those to come. JPEG 2000 and data of more than 8 bits are measured on them,
            and JPEG's block grid is looked for in them.

    Example:
        >>> images = keras.Input((64, 64, 3))
        >>> restored = Restore("jpeg:30")(images)
        >>> features = keras.layers.Conv2D(8, 3)(keras.layers.Rescaling(1 / 255)(restored))
        >>> keras.Model(images, features)(np.zeros((2, 64, 64, 3), "uint8")).shape[-1]
        8
    """

    def __init__(
        self,
        codec: "Codec | str | _Recipe",
        model: ModelLike = "fast",
        *,
        samples: Iterable[Any] | None = None,
        **kwargs: Any,
    ) -> None:
        # The network centres its own input, and half precision would lose whole levels before that.
        super().__init__(**{"trainable": False} | kwargs | {"dtype": "float32"})
        self.restorer: Any
        self._recipe_for: Callable[[int], _Recipe]
        if isinstance(codec, _Recipe):
            self._recipe_for, self.restorer = lambda _: codec, model
        else:
            parsed = parse(codec)
            if not isinstance(chosen := choose(model, parsed), LocalModel):
                raise ArgumentError(f"A layer holds its weights, so it cannot use a served model. Received: {model}")
            self._recipe_for = partial(_prepare, parsed, chosen, _sample_images(samples, parsed))
            self.restorer = restorer_from_bytes(chosen.read(), bfloat16=False)
        self.restorer.trainable = self.trainable

    def build(self, input_shape: Shape) -> None:
        if len(input_shape) != 4 or input_shape[-1] is None:
            raise ArgumentError(f"Restore takes (batch, height, width, bands). Received: shape={tuple(input_shape)}")
        if None not in input_shape[1:]:
            as_image(np.broadcast_to(0, input_shape[1:]))  # Refuses bands that come first.
        self._recipe = self._recipe_for(input_shape[-1])

    def call(self, images: Tensor) -> Tensor:
        images = ops.cast(images, "float32")
        if self._recipe.refuses_rescaled:
            images = _check_values(images, *self._recipe.limits)
        if images.shape[-1] != self._recipe.bands:
            raise ArgumentError(f"This layer was built for {self._recipe.bands} bands. Received: {images.shape[-1]}")
        bands = {band: images[..., band : band + 1] for band in range(self._recipe.bands)}
        for pass_ in self._recipe.passes:
            whole = pass_.bands == tuple(bands)
            pixels = images if whole else ops.concatenate([bands[band] for band in pass_.bands], axis=-1)
            restored = self._run(pixels, pass_)
            if whole and len(self._recipe.passes) == 1:
                return restored
            bands |= {band: restored[..., place : place + 1] for place, band in enumerate(pass_.bands)}
        return ops.concatenate(list(bands.values()), axis=-1)

    def _run(self, pixels: Tensor, pass_: Pass) -> Tensor:
        offset, (rows, columns) = np.array(pass_.offset, "float32"), self._recipe.margin
        for axis, margin in enumerate((rows, columns), 1):
            if margin:
                pixels = ops.take(pixels, ops.maximum(ops.arange(-margin, ops.shape(pixels)[axis]), 0), axis=axis)
        inputs = {"pixels": (pixels - offset) * pass_.gain}
        for name, (shape, dtype) in self.restorer.parameters.items():
            value = ops.convert_to_tensor(np.asarray(pass_.parameters[name], dtype))
            inputs[name] = ops.broadcast_to(value, (ops.shape(pixels)[0], *shape))
        restored = self.restorer(inputs, training=False)[:, rows:, columns:]
        return ops.clip(restored / pass_.gain + offset, *self._recipe.limits)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def get_config(self) -> dict[str, Any]:
        if not self.built:
            raise ArgumentError("Call or build a Restore layer before saving it: its plan depends on the bands.")
        restorer = keras.saving.serialize_keras_object(self.restorer)
        return super().get_config() | {"restorer": restorer, "plan": self._recipe.to_config()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Restore":
        config = dict(config)
        restorer = keras.saving.deserialize_keras_object(config.pop("restorer"))
        return cls(_Recipe.from_config(config.pop("plan")), restorer, **config)


def _check_values(images: Tensor, low: float, high: float) -> Tensor:
    """`Codec.check_values`, inside the graph."""
    outside = ops.any((images < low) | (images > high))
    rescaled = ops.any(images % 1 > 0) & ~ops.any(ops.abs(images) > 2)
    message = "Restore takes the values that the decoder gave, such as 0 to 255, not rescaled ones. Rescale after it."
    return refuse_if(outside | rescaled, images, message)


@dataclass(frozen=True)
class _Recipe:
    """All that the layer needs of a measured codec, for one number of bands."""

    bands: int
    passes: list[Pass]
    limits: tuple[float, float]
    refuses_rescaled: bool
    margin: Point = (0, 0)  # The rows and columns that put the block grid at the corner.

    def to_config(self) -> dict[str, Any]:
        passes = [
            vars(each) | {"parameters": {name: np.asarray(value).tolist() for name, value in each.parameters.items()}}
            for each in self.passes
        ]
        return vars(self) | {"passes": passes, "limits": list(self.limits), "margin": list(self.margin)}

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "_Recipe":
        passes = [Pass(tuple(p["bands"]), p["parameters"], p["gain"], tuple(p["offset"])) for p in config["passes"]]
        limits, margin = tuple(config["limits"]), tuple(config.get("margin", (0, 0)))
        return cls(config["bands"], passes, limits, config.get("refuses_rescaled", False), margin)


def _prepare(codec: Codec, model: LocalModel, images: list[np.ndarray], bands: int) -> _Recipe:
    dtype = images[0].dtype if images else codec.dtype
    infos = [ImageInfo(Box.of_shape(image.shape), bands, dtype) for image in images]
    windows = [
        (image[box.within(info.extent)], None)
        for image, info in zip(images, infos, strict=True)
        for box in info.sample_boxes(codec)
    ]
    decision = prepare(codec, model, windows[:_MAX_MEASURED_WINDOWS], ImageInfo(Box(0, 0, 0, 0), bands, dtype))
    largest = float(np.finfo("float32").max)
    low, high = np.clip(codec.value_range(dtype), -largest, largest).tolist()
    if (restoration := decision.restoration) is None:
        warnings.warn(f"Restore will pass images through as they are, because {decision.reason}.", stacklevel=2)
        return _Recipe(bands, [], (low, high), codec.known)
    rows, columns = (-start % model.card.alignment for start in restoration.origin)
    return _Recipe(bands, restoration.passes(bands, dtype), (low, high), codec.known, (rows, columns))


def _sample_images(samples: Iterable[Any] | None, codec: Codec) -> list[np.ndarray]:
    if is_one_image(samples):
        samples = [samples]
    images = list(map(as_image, itertools.islice(() if samples is None else samples, _MAX_MEASURED_WINDOWS)))
    if not images and codec.needs_calibration and not codec.is_measured:
        raise ArgumentError(f"The loss of {codec.kind} is measured on pixels. Give samples=, some decoded images.")
    for image in images:
        codec.check_values(image)
    return images
