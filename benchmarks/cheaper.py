"""What cheaper forms of `jpeg-fast` gain, when each is tuned for the same steps to follow `jpeg-best`.

    python benchmarks/cheaper.py DATA [--steps 4000]

DATA holds train/. Everything is at quality 75, without guards, and is scored on tiles that the tuning leaves out.
"""

import argparse
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import inputs
import keras
import numpy as np
import tensorflow as tf

import oto_tf
from oto_tf import metrics
from oto_tf.blocks.conditioning import ModulatedConv2D
from oto_tf.networks import Network
from oto_tf.restorers import JpegRestorer
from oto_tf.training.optimisers import Muon
from oto_tf.training.transfer import carry_over

CODEC = oto_tf.codecs.JPEG(75)
TOLD = {name: value[None] for name, value in CODEC.passes(3, np.dtype("uint8"))[0].parameters.items()}
HELD_OUT, BATCH, PATCH, BLOCK = 32, 16, 64, 16
FORMS: dict[str, dict[str, Any]] = {
    "The same network": {},
    "int8": {},
    "Two ResUnits fewer": {"depths": (2, 2), "tail": 1},
    "Width 16, from scratch": {"width": 16},
}


def conditioned_layers(network: Network) -> list[str]:
    """The layers that each have a slice of the conditioning's output, in its order."""
    design = network.architecture
    depths = zip(("scale0", "scale1", "tail"), (*design.depths, design.tail), strict=True)
    return ["stem", *(f"{part}_unit{index}" for part, depth in depths for index in range(depth))]


def student(shipped: JpegRestorer, changes: dict[str, Any]) -> JpegRestorer:
    network = Network(replace(shipped.network.architecture, **changes), dtype="mixed_bfloat16")
    if "width" not in changes:
        carry_over(shipped.network, network)
        names, film = conditioned_layers(shipped.network), shipped.network.get_layer("film").get_weights()
        kept = [names.index(name) for name in conditioned_layers(network)]
        sliced = [w.reshape(*w.shape[:-1], len(names), -1)[..., kept, :].reshape(*w.shape[:-1], -1) for w in film[2:]]
        network.get_layer("film").set_weights([*film[:2], *sliced])
    return JpegRestorer(network, guards=False)


@contextmanager
def as_int8(model: JpegRestorer, sample: np.ndarray) -> Iterator[None]:
    """Rounds the inputs and kernels of the inner convolutions to 8 bits, with gradients passing straight through."""
    convolve, ranges = ModulatedConv2D._convolve, {}

    def measure(layer: ModulatedConv2D, x: Any, *weights: Any) -> Any:
        ranges[id(layer)] = np.quantile(tf.cast(x, "float32"), (1e-5, 1 - 1e-5)).tolist()
        return convolve(layer, x, *weights)

    def rounded(layer: ModulatedConv2D, x: Any, kernel: Any, bias: Any) -> Any:
        if layer.name in ("stem", "head"):
            return convolve(layer, x, kernel, bias)
        kernel = tf.cast(kernel, "float32")
        step = tf.reduce_max(tf.abs(kernel), (0, 1, 2)) / 127 + 1e-12
        kernel += tf.stop_gradient(tf.round(kernel / step) * step - kernel)
        levels = tf.quantization.fake_quant_with_min_max_args(tf.cast(x, "float32"), *ranges[id(layer)])
        return convolve(layer, tf.cast(levels, x.dtype), kernel, bias)

    with mock.patch.object(ModulatedConv2D, "_convolve", measure):
        model({"pixels": sample, **TOLD})
    with mock.patch.object(ModulatedConv2D, "_convolve", rounded):
        yield


def restored(model: JpegRestorer, tiles: np.ndarray) -> np.ndarray:
    traced = tf.function(lambda tile: model.predict_pixels(tile[None], TOLD)[0], autograph=False)
    return np.stack([traced(tile) for tile in tiles])


def tune(model: JpegRestorer, decoded: np.ndarray, target: np.ndarray, steps: int, rate: float) -> None:
    optimizer, random = Muon(rate), np.random.default_rng(0)
    optimizer.build(model.trainable_weights)
    optimizer.set_pace(0, 1 / steps)
    weights = [weight.value for weight in model.trainable_weights]

    @tf.function(autograph=False)
    def step(pairs: tf.Tensor) -> None:
        with tf.GradientTape() as tape:
            error = tf.square(model({"pixels": pairs[..., :3], **TOLD}, training=True) - pairs[..., 3:])
            loss = tf.reduce_mean(tf.math.log(tf.reduce_mean(error, (1, 2, 3)) + 0.3))
        optimizer.apply(tape.gradient(loss, weights))

    def patch() -> np.ndarray:
        index, flips = random.integers(len(decoded)), random.choice((1, -1), 2)
        top, left = BLOCK * random.integers((inputs.TILE - PATCH) // BLOCK + 1, size=2)
        pair = [tiles[index, top : top + PATCH, left : left + PATCH] for tiles in (decoded, target)]
        return np.dstack(pair)[:: flips[0], :: flips[1]]

    for _ in range(steps):
        step(np.array([patch() for _ in range(BATCH)], "float32"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--steps", type=int, default=4000)
    options = parser.parse_args()
    keras.utils.set_random_seed(0)
    clean = inputs.tiles(options.data)
    decoded = np.stack([CODEC.degrade(tile) for tile in clean])
    seen, unseen = decoded[:-HELD_OUT], decoded[-HELD_OUT:]
    target = np.stack([oto_tf.restore(tile, CODEC, model="best") for tile in seen])
    shipped = oto_tf.load("jpeg-fast", guards=False)

    def gain(tiles: np.ndarray) -> str:
        scores = [list(map(metrics.psnr, clean[-HELD_OUT:], each)) for each in (unseen, tiles)]
        return f"{np.diff(scores, axis=0).mean():+.2f}"

    print("| Form | Multiply-adds a pixel | Gain before tuning, dB | After |\n|---|---|---|---|")
    for name, changes in FORMS.items():
        model = student(shipped, changes)
        with as_int8(model, seen[::16]) if name == "int8" else nullcontext():
            before = restored(model, unseen)
            tune(model, seen, target, options.steps, 0.0015 if "width" in changes else 0.0003)
            after = restored(model, unseen)
        print(f"| {name} | {round(model.card.multiply_adds, -3):,} | {gain(before)} | {gain(after)} |", flush=True)
        if name == "int8":
            moved = np.abs(after.astype(int) - restored(model, unseen))
    print(f"\nWith the same tuned weights, int8 moves pixels by up to {moved.max()} levels,", end=" ")
    print(f"and {(moved > 1).mean():.2%} of them by more than one.")


if __name__ == "__main__":
    main()
