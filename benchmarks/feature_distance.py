"""Are restored tiles nearer to the clean ones in the features of networks that no model was trained with?

    pip install -e ".[bench]"
    python benchmarks/feature_distance.py DATA WORK [--model fast FILE.keras ...] [--codecs jpeg:20 ...]

It prints the mean distance after restoring over that before, on the sensor test set: below 1 is nearer. Features are
of the central 224 px, scaled to length 1. Intervals are 95%, from a paired bootstrap within each source.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from testsets import CODECS, TestSet, cached, command_line, load, print_header, print_row

RESAMPLES = 1000
_MEAN, _DEVIATION = np.float32([0.485, 0.456, 0.406]) * 255, np.float32([0.229, 0.224, 0.225]) * 255


@cache
def resnet50() -> Callable[[Any], Any]:
    """The pooled features of timm's ResNet-50. timm itself would need torchvision."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from torch.nn.functional import conv2d, max_pool2d

    weights = load_file(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors"))

    @cache
    def folded(kernel, norm):
        scale = weights[f"{norm}.weight"] / (weights[f"{norm}.running_var"] + 1e-5).sqrt()
        bias = weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale
        return weights[f"{kernel}.weight"] * scale[:, None, None, None], bias

    def convolve(x, kernel, norm, stride=1):
        filters, bias = folded(kernel, norm)
        return conv2d(x, filters, bias, stride, filters.shape[-1] // 2)

    def pooled(x):
        x = max_pool2d(convolve(x, "conv1", "bn1", 2).relu_(), 3, 2, 1)
        for stage, blocks in enumerate((3, 4, 6, 3), start=1):
            for index in range(blocks):
                block, stride = f"layer{stage}.{index}", 2 if stage > 1 and index == 0 else 1
                y = convolve(x, f"{block}.conv1", f"{block}.bn1").relu_()
                y = convolve(y, f"{block}.conv2", f"{block}.bn2", stride).relu_()
                shortcut = x if index else convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
                x = convolve(y, f"{block}.conv3", f"{block}.bn3").add_(shortcut).relu_()
        return x.mean((2, 3))

    return pooled


@cache
def dinov2() -> Callable[[Any], Any]:
    """The class token of DINOv2-small."""
    from transformers import Dinov2Model

    model = Dinov2Model.from_pretrained("facebook/dinov2-small", use_kernels=False)
    return lambda x: model(x).pooler_output


BACKBONES = {"ResNet-50": resnet50, "DINOv2-small": dinov2}


def features(backbone: str, tiles: np.ndarray) -> np.ndarray:
    import torch

    network = BACKBONES[backbone]()
    images = torch.from_numpy((tiles[:, 16:-16, 16:-16] - _MEAN) / _DEVIATION).permute(0, 3, 1, 2)
    with torch.no_grad():
        found = torch.cat([network(batch) for batch in images.split(4)]).numpy()
    return found / np.linalg.norm(found, axis=1, keepdims=True)


def ratio(test: TestSet, after: np.ndarray, before: np.ndarray) -> str:
    random = np.random.default_rng(0)
    groups = [np.flatnonzero(np.equal(test.sources, name)) for name in dict.fromkeys(test.sources)]
    draws = [random.choice(group, (RESAMPLES, len(group))) for group in groups]
    above, below = (sum(values[draw].mean(axis=1) for draw in draws) for values in (after, before))
    low, high = np.percentile(above / below, (2.5, 97.5))
    return f"{test.mean(after) / test.mean(before):.3f} ({low:.2f} to {high:.2f})"


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--codecs", nargs="+", default=CODECS)
    options = parser.parse_args()
    test = load("held-out" if options.held_out else "sensors", options.data, options.work)

    def distances(backbone: str, tiles: list[np.ndarray]) -> np.ndarray:
        found = partial(cached, options.work / "features" / backbone, partial(features, backbone))
        return np.linalg.norm(found(tiles) - found(test.clean), axis=1)

    print_header(
        "Codec", "Model", *(f"{name}{part}" for name in BACKBONES for part in (" before", ", after over before"))
    )
    for spec in options.codecs:
        for model, restored in test.restored(spec, options.model):
            cells = []
            for backbone in BACKBONES:
                before = distances(backbone, test.decoded(spec))
                cells += [f"{test.mean(before):.3f}", ratio(test, distances(backbone, restored), before)]
            print_row(f"`{spec}`", model, *cells)


if __name__ == "__main__":
    main()
