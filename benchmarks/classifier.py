"""The table of docs/downstream.md: does restoring help a classifier that was trained on clean imagery?

pip install safetensors huggingface_hub
python benchmarks/classifier.py DATA "$(hf download timm/resnet18.a1_in1k model.safetensors)"

DATA holds train/tiles.csv with its sheets, and test/ucmerced/ with a sheet for each class.
"""

import argparse
import csv
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np
from testsets import TILE, sheet

import oto_tf
from oto_tf.backend import start_keras
from oto_tf.codecs import parse
from oto_tf.inference.models import SIZES, pretrained_names
from oto_tf.metrics import psnr

CODECS = ("jpeg:10", "jpeg:30", "jpeg:75", "jpeg2000:80", "jpeg2000:20", "spiht:32", "spiht:16")
PENALTIES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)
FOLDS, RESAMPLES = 5, 10_000
_MEAN, _DEVIATION = np.float32([0.485, 0.456, 0.406]) * 255, np.float32([0.229, 0.224, 0.225]) * 255


def resnet18(path: Path) -> Callable[[np.ndarray], np.ndarray]:
    """timm's ResNet-18 up to its pooling: (n, height, width, 3) uint8 to features of length 1."""
    start_keras()
    import tensorflow as tf
    from safetensors.numpy import load_file

    weights = load_file(path)

    def convolve(x, kernel, norm, stride=1):
        scale = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        filters = weights[f"{kernel}.weight"].transpose(2, 3, 1, 0) * scale
        margin = [len(filters) // 2] * 2
        x = tf.nn.conv2d(x, filters, stride, [[0, 0], margin, margin, [0, 0]])
        return tf.nn.bias_add(x, weights[f"{norm}.bias"] - weights[f"{norm}.running_mean"] * scale)

    @tf.function(input_signature=[tf.TensorSpec((None, TILE, TILE, 3), "uint8")], autograph=False)
    def features(images):
        x = tf.nn.relu(convolve((tf.cast(images, "float32") - _MEAN) / _DEVIATION, "conv1", "bn1", 2))
        x = tf.nn.max_pool2d(tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), 3, 2, "VALID")
        for block in (f"layer{stage}.{index}" for stage in (1, 2, 3, 4) for index in (0, 1)):
            halves = f"{block}.downsample.0.weight" in weights
            y = tf.nn.relu(convolve(x, f"{block}.conv1", f"{block}.bn1", 2 if halves else 1))
            shortcut = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if halves else x
            x = tf.nn.relu(convolve(y, f"{block}.conv2", f"{block}.bn2") + shortcut)
        return tf.nn.l2_normalize(tf.reduce_mean(x, (1, 2)), 1)

    return lambda images: np.concatenate([features(images[i : i + 16]) for i in range(0, len(images), 16)])


def training_tiles(data: Path, classes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    with (data / "train/tiles.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["source"] == "UC Merced" and row["sheet"]]
    sheets = {name: sheet(data / "train" / name) for name in {row["sheet"] for row in rows}}
    labels = [classes.index(re.sub(r"\d+\.tif", "", row["original"])) for row in rows]
    return np.stack([sheets[row["sheet"]][int(row["tile"])] for row in rows]), np.array(labels)


def fit_head(views: np.ndarray, labels: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Ridge regression on (view, tile, feature), with the penalty chosen by cross-validation over the tiles."""

    def fit(chosen: np.ndarray, penalty: float) -> Callable[[np.ndarray], np.ndarray]:
        x, y = np.concatenate(views[:, chosen]), np.tile(np.eye(labels.max() + 1)[labels[chosen]], (len(views), 1))
        centre = x.mean(0)
        x = x - centre
        matrix = np.linalg.solve(x.T @ x + penalty * np.eye(x.shape[1]), x.T @ y)
        return lambda features: ((features - centre) @ matrix + y.mean(0)).argmax(1)

    folds = [np.arange(len(labels)) % FOLDS == fold for fold in range(FOLDS)]
    right = [sum((fit(~out, p)(views[0, out]) == labels[out]).sum() for out in folds) for p in PENALTIES]
    return fit(np.ones(len(labels), bool), PENALTIES[int(np.argmax(right))])


def interval(values: np.ndarray, sign: str = "") -> str:
    """A mean in percent, with the 95% bootstrap interval over the tiles."""
    means = np.random.default_rng(0).choice(values, (RESAMPLES, len(values))).mean(1) * 100
    low, high = np.percentile(means, (2.5, 97.5))
    return f"{values.mean() * 100:{sign}.1f} ({low:{sign}.0f} to {high:{sign}.0f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("backbone", type=Path, help="model.safetensors of timm/resnet18.a1_in1k")
    parser.add_argument("--models", nargs="+", default=SIZES)
    parser.add_argument("--codecs", nargs="+", default=CODECS)
    arguments = parser.parse_args()

    sheets = {path.stem: sheet(path) for path in sorted((arguments.data / "test/ucmerced").glob("*.webp"))}
    clean = np.concatenate(list(sheets.values()))
    truth = np.repeat(np.arange(len(sheets)), [len(tiles) for tiles in sheets.values()])
    backbone, (tiles, labels) = resnet18(arguments.backbone), training_tiles(arguments.data, list(sheets))
    head = fit_head(np.stack([backbone(np.rot90(tiles, turns, (1, 2))) for turns in range(4)]), labels)
    clean_features = backbone(clean)
    reference = head(clean_features)
    print(f"Trained on {len(tiles)} tiles. Clean accuracy on {len(clean)}: {interval(reference == truth)}\n")
    print("| Codec | Tiles | PSNR, dB | Accuracy, % | Change, points | Agreement, % | Feature error |")
    print("|---|---|---|---|---|---|---|")
    for spec in arguments.codecs:
        codec = parse(spec)
        versions = {"compressed": np.stack([codec.degrade(tile) for tile in clean])}
        for size in arguments.models:
            if (model := f"{codec.kind}-{size}") in pretrained_names():
                versions[f"`{size}`"] = np.stack(
                    [oto_tf.restore(tile, codec, model) for tile in versions["compressed"]]
                )
        before = None
        for name, images in versions.items():
            features = backbone(images)
            found = head(features)
            right = (found == truth).astype(int)
            cells = (
                f"`{spec}`" if before is None else "",
                name,
                f"{np.mean(list(map(psnr, clean, images))):.1f}",
                interval(right),
                "" if before is None else interval(right - before, "+"),
                f"{np.mean(found == reference) * 100:.0f}",
                f"{np.linalg.norm(features - clean_features, axis=1).mean():.2f}",
            )
            print(f"| {' | '.join(cells)} |", flush=True)
            before = right if before is None else before


if __name__ == "__main__":
    main()
