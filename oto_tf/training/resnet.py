"""The first three stages of ResNet-18, frozen, from weights in timm's layout."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
from keras import ops

from ..blocks.base import Tensor
from ..errors import OtoError
from ..extras import require

_REPOSITORY = "timm/resnet18.a1_in1k"
_MEAN, _DEVIATION = np.array([[123.675, 116.28, 103.53], [58.395, 57.12, 57.375]], "float32")


def resnet18_stages(file: Path | None, dtype: str) -> Callable[[Tensor], list[Tensor]]:
    """A function from pixels on the 8-bit scale to each stage's output. With no file, the weights are downloaded."""
    weights = _read(file or _download())

    def conv(x: Tensor, name: str, norm: str, stride: int = 1) -> Tensor:
        scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        kernel = weights[f"{name}.weight"].transpose(2, 3, 1, 0) * scale
        bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
        return ops.conv(x, ops.cast(kernel, dtype), stride, "same", "channels_last") + ops.cast(bias, dtype)

    def stages(pixels: Tensor) -> list[Tensor]:
        x = ops.relu(conv(ops.cast((pixels - _MEAN) / _DEVIATION, dtype), "conv1", "bn1", 2))
        x, outputs = ops.max_pool(x, 3, 2, "same", "channels_last"), []
        for stage in (1, 2, 3):
            for index, stride in enumerate((min(stage, 2), 1)):
                block = f"layer{stage}.{index}"
                skip = x if stride == 1 else conv(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
                hidden = ops.relu(conv(x, f"{block}.conv1", f"{block}.bn1", stride))
                x = ops.relu(conv(hidden, f"{block}.conv2", f"{block}.bn2") + skip)
            outputs.append(x)
        return outputs

    return stages


def _download() -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    hub = require("huggingface_hub", extra="train")
    try:
        return Path(hub.hf_hub_download(_REPOSITORY, "model.safetensors"))
    except OSError as error:
        raise OtoError(
            f"The weights of {_REPOSITORY} cannot be downloaded ({str(error).splitlines()[0]}). "
            "Give its model.safetensors as the downstream network."
        ) from None


def _read(file: Path) -> dict[str, np.ndarray]:
    safetensors = require("safetensors", extra="train")
    try:
        weights = require("safetensors.numpy", extra="train").load_file(file)
    except safetensors.SafetensorError as error:
        raise OtoError(f"{file} is not a .safetensors file ({error}).") from None
    if np.shape(weights.get("layer3.1.conv1.weight")) != (256, 256, 3, 3):
        raise OtoError(f"{file} does not hold the weights of a ResNet-18 in timm's layout.")
    return weights
