"""Does restoring help a tree detector? One is trained on clean tiles, and one with JPEG on half its patches.

    python benchmarks/trees.py DATA WORK [--model fast FILE.keras ...] [--qualities 20 50 75]

DATA holds train/ and trees/. The score is average precision in percent, with a match within 10 px. Intervals are 95%,
from a paired bootstrap over the test tiles. The first run trains the detectors, and WORK keeps them.
The notebooks' trees.keras is the first of them.
"""

import csv
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from sheets import TILE, sheet
from testsets import TestSet, command_line, print_header, print_row

from oto_tf.backend import start_keras
from oto_tf.codecs import JPEG

STEPS, BATCH, PATCH = 2500, 16, 64
SIGMA, REACH, RESAMPLES = 3.5, 10, 500


def labelled(data: Path, folder: str) -> tuple[dict[str, np.ndarray], list[np.ndarray]]:
    """The tiles of the labelled sheets in a folder, and the (row, column) of the trees in each."""
    trees = defaultdict(list)
    with (data / "trees/points.csv").open() as file:
        for row in csv.DictReader(file):
            trees[row["sheet"], int(row["tile"])].append((float(row["y"]), float(row["x"])))
    sheets = sorted({name for name, _ in trees if Path(name).parent.name == folder})
    tiles = {(name, index): tile for name in sheets for index, tile in enumerate(sheet(data / name))}
    named = {f"{Path(name).stem}_{index}": tile for (name, index), tile in tiles.items()}
    return named, [np.reshape(trees[key], (-1, 2)) for key in tiles]


def heat_map(trees: np.ndarray) -> np.ndarray:
    """A Gaussian on each tree, at half resolution."""
    rows, columns = np.exp(-(((np.arange(0.5, TILE, 2) - trees.T[..., None]) / SIGMA) ** 2) / 2).astype("float32")
    return (rows[:, :, None] * columns[:, None]).max(axis=0, initial=0)[..., None]


def u_net() -> Any:
    import keras
    from keras import layers

    def convolve(x, width, size=3):
        x = layers.Conv2D(width, size, padding="same", use_bias=False)(x)
        return layers.ReLU()(layers.BatchNormalization(momentum=0.95)(x))

    image = keras.Input((None, None, 3))
    full = convolve(layers.Rescaling(1 / 64, -2)(image), 16)
    half = convolve(convolve(layers.MaxPooling2D()(full), 32), 32)
    quarter = convolve(convolve(layers.MaxPooling2D()(half), 64), 64)
    x = convolve(half + layers.UpSampling2D()(convolve(quarter, 32, 1)), 32)
    output = layers.Conv2D(1, 1, kernel_initializer="zeros", bias_initializer=keras.initializers.Constant(-3))
    return keras.Model(image, output(x))


def detector(data: Path, path: Path, augmented: bool) -> Any:
    """The detector that is saved at `path`, trained first if need be."""
    import keras

    keras.utils.set_random_seed(0)
    model, random = u_net(), np.random.default_rng(0)
    if path.exists():
        return keras.saving.load_model(path)
    tiles, trees = labelled(data, "train")
    examples = list(zip(tiles.values(), map(heat_map, trees), strict=True))
    if augmented:
        damaged = [(JPEG(int(random.integers(15, 91))).degrade(tile), heat) for tile, heat in examples * 4]
        examples = examples * 4 + damaged

    def patch() -> list[np.ndarray]:
        tile, heat = examples[random.integers(len(examples))]
        top, left = random.integers((TILE - PATCH) // 2 + 1, size=2)
        turns, flip = random.integers(4), random.choice((1, -1))
        pair = tile[2 * top :, 2 * left :][:PATCH, :PATCH], heat[top:, left:][: PATCH // 2, : PATCH // 2]
        return [np.rot90(each, turns)[::flip] for each in pair]

    rate = keras.optimizers.schedules.CosineDecay(0.0, STEPS - 100, warmup_target=0.003, warmup_steps=100)
    model.compile(keras.optimizers.Adam(rate), keras.losses.BinaryCrossentropy(from_logits=True), jit_compile=False)
    for _ in range(STEPS):
        model.train_on_batch(*(np.float32(each) for each in zip(*(patch() for _ in range(BATCH)), strict=True)))
    path.parent.mkdir(parents=True, exist_ok=True)
    model = keras.Model(model.input, model.output)  # Without the optimiser's state.
    model.save(path)
    return model


def detections(heat: np.ndarray, trees: np.ndarray) -> np.ndarray:
    """(score, whether it is right) for each peak of one map. The strongest peaks choose their trees first."""
    import tensorflow as tf

    highest = tf.nn.max_pool2d(heat[None, ..., None], 5, 1, "SAME").numpy()[0, ..., 0]
    peaks = (heat == highest) & (heat > -4)
    order = np.argsort(-heat[peaks])
    distances = np.linalg.norm(np.argwhere(peaks)[order, None] * 2 + 0.5 - trees, axis=2)
    right = distances.min(axis=1, initial=np.inf) <= REACH
    for index in np.flatnonzero(right):
        nearest = distances[index].argmin()
        right[index] = distances[index, nearest] <= REACH
        if right[index]:
            distances[:, nearest] = np.inf
    return np.column_stack([heat[peaks][order], right])


def average_precision(model: Any, tiles: list[np.ndarray], trees: list[np.ndarray]) -> np.ndarray:
    """The score on all the tiles, and then on each of the same resamples of them."""
    maps = (np.float32(model.predict_on_batch(np.float32(tile[None])))[0, ..., 0] for tile in tiles)
    found = list(map(detections, maps, trees, strict=True))
    scores, right = np.concatenate(found).T
    order = np.argsort(-scores, kind="stable")
    tile_of, right = np.repeat(np.arange(len(tiles)), list(map(len, found)))[order], right[order]
    resamples = np.random.default_rng(0).multinomial(len(tiles), np.full(len(tiles), 1 / len(tiles)), RESAMPLES)
    totals, results = np.array(list(map(len, trees))), []
    for counts in (np.ones(len(tiles)), *resamples):
        weights = counts[tile_of]
        precision = np.cumsum(weights * right) / np.cumsum(weights).clip(1)
        results.append(100 * (precision * weights * right).sum() / (counts @ totals))
    return np.array(results)


def interval(values: np.ndarray, form: str) -> str:
    low, high = np.percentile(values[1:], (2.5, 97.5))
    return f"{values[0]:{form}} ({low:{form}} to {high:{form}})"


def main() -> None:
    parser = command_line(__doc__, held_out=False)
    parser.add_argument("--qualities", type=int, nargs="+", default=[20, 50, 75])
    options = parser.parse_args()
    start_keras()
    tiles, trees = labelled(options.data, "trees")
    test = TestSet(options.work / "trees", tiles, ["trees"] * len(tiles))

    print_header("Trained on", "Clean", "Quality", "JPEG", "Model", "Restored", "Change", "Share of the loss won back")
    for name, augmented in (("clean", False), ("augmented", True)):
        model = detector(options.data, options.work / f"detectors/{name}.keras", augmented)
        clean = average_precision(model, test.clean, trees)
        for quality in options.qualities:
            before = average_precision(model, test.decoded(f"jpeg:{quality}"), trees)
            for label, restored in test.restored(f"jpeg:{quality}", options.model):
                after = average_precision(model, restored, trees)
                change, share = interval(after - before, "+.1f"), interval((after - before) / (clean - before), ".0%")
                scores = (f"{clean[0]:.1f}", quality, f"{before[0]:.1f}", label, f"{after[0]:.1f}")
                print_row(f"{name} tiles", *scores, change, share)


if __name__ == "__main__":
    main()
