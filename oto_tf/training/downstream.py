"""The feature loss: how far restored patches lie from clean ones inside the network that comes next."""

import functools
import os
import re
import warnings
import zipfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from ..blocks.base import Tensor
from ..errors import ArgumentError
from .resnet import resnet18_stages

Features = Callable[[Tensor], Sequence[Tensor]]
"""From (batch, height, width, bands) pixels on the 8-bit scale to some feature maps."""

_STAGES = 3
_STRIDE = 16
_FLOOR = 1e-3


def feature_loss(features: Features, clean: Tensor, restored: Tensor) -> Tensor:
    """For each patch, the mean over the stages of the logarithm of the features' relative squared error."""

    def mean_square(maps: Tensor) -> Tensor:
        return ops.mean(ops.square(ops.cast(maps, "float32")), axis=(1, 2, 3))

    clean, restored = _off_grid(clean, restored)
    pairs = zip(map(ops.stop_gradient, features(clean)), features(restored), strict=True)
    return ops.mean([ops.log(mean_square(b - a) / (mean_square(a) + 1e-12) + _FLOOR) for a, b in pairs], axis=0)


def _off_grid(clean: Tensor, restored: Tensor) -> list[Tensor]:
    """Rolls each pair of patches by up to `_STRIDE` pixels each way.

    Were the downstream network's strides always on its own grid, the model would learn to paint a pattern in step with
    them. The shifts come from the clean pixels, so that they are the same on any number of devices.
    """
    side = clean.shape[1]
    key = ops.sum(ops.cast(clean, "int32"), axis=(1, 2, 3))[:, None]
    down, across = (ops.one_hot((ops.arange(side) + key // each % _STRIDE) % side, side) for each in (1, _STRIDE))
    return [ops.einsum("bxj,byjc->byxc", across, ops.einsum("byi,bijc->byjc", down, x)) for x in (clean, restored)]


def load_features(network: str | os.PathLike[str], patch: int, dtype: str) -> Features:
    """The first stages of "resnet18", of its weights in a .safetensors file, or of a user's .keras model."""
    path = Path(network)
    if network == "resnet18" or (path.suffix == ".safetensors" and path.is_file()):
        return resnet18_stages(None if network == "resnet18" else path, dtype)
    if path.suffix != ".keras" or not path.is_file():
        raise ArgumentError(
            f"A downstream network is resnet18, its .safetensors file, or a .keras file. Received: {network}"
        )
    return _own_stages(path, patch)


def _load(path: Path) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:
            archive.getinfo("config.json")
    except (zipfile.BadZipFile, KeyError, OSError):
        raise ArgumentError(f"{path} cannot be read as a .keras file; it may be truncated or damaged.") from None
    try:
        return keras.saving.load_model(path, compile=False)
    except (ValueError, TypeError, KeyError) as error:
        cause = re.split(r"\.\s|\n", str(error).rpartition("Exception encountered: ")[2].strip())[0]
        raise ArgumentError(
            f"{path} cannot be loaded ({cause}). It may hold no Lambda layer. With layers of your own, register them "
            "and train from Python."
        ) from None


def _own_stages(path: Path, patch: int) -> Features:
    """The model's last feature map at each of its three coarsest resolutions, down to a sixteenth."""
    model = _load(path)
    shapes = [tuple(each.shape) for each in getattr(model, "inputs", None) or ()]
    if [len(shape) for shape in shapes] != [4]:
        raise ArgumentError(f"A downstream model has one input of images. Received: {path}, with the inputs {shapes}")
    bands = shapes[0][3]
    pixels = keras.Input((patch, patch, bands))
    maps: dict[int, Tensor] = {}

    def trace(layer: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(layer, keras.Sequential):
            return functools.reduce(lambda x, inner: trace(inner, x), layer.layers, args[0])
        if hasattr(layer, "inputs"):
            # Cloning is the public way to visit the layers of a nested backbone.
            args = (keras.tree.pack_sequence_as(layer.input, keras.tree.flatten(args[0])),)
            keras.models.clone_model(layer, args[0], clone_function=lambda same: same, call_function=trace)
            layer.input_spec = None  # A patch is smaller than the images that it was built for.
            if "int" in layer.inputs[0].dtype:  # Called whole, it rounds the pixels, so its output has no gradient.
                return layer(*args, **kwargs)
        output = layer(*args, **kwargs)
        learned = getattr(layer, "weights", None)  # An operation, such as the division in `x / 255`, has none.
        if learned and len(getattr(output, "shape", ())) == 4 and output.shape[1] >= max(patch // 16, 2):
            maps[round(np.log2(patch / output.shape[1]))] = output
        return output

    # A classifier's head may fit only one size, and is not needed. Keras warns that our input has another name.
    with suppress(ValueError), warnings.catch_warnings(action="ignore", category=UserWarning):
        trace(model, pixels)
    if not maps or bands not in (1, 3):
        raise ArgumentError(
            f"A downstream model takes 1 or 3 bands, and has convolutions that run on patches of {patch} px. "
            f"Received: {path}, with the input {shapes[0]}"
        )
    stages = keras.Model(pixels, [maps[level] for level in sorted(maps)[-_STAGES:]])

    def features(images: Tensor) -> Sequence[Tensor]:
        grey = ops.mean(images, axis=-1, keepdims=True)
        matched = images if images.shape[-1] == bands else ops.repeat(grey, bands, axis=-1)
        return keras.tree.flatten(stages(matched, training=False))

    return features
