"""Fits `oto preview`'s estimate of the gain on training tiles, and reports its error on the sensor test set.

    python benchmarks/estimate.py DATA [--write] [--kinds jpeg jpeg2000]

Run it with --write whenever the weights change. DATA holds train/, train-wide/ and test/sensors/.
"""

import argparse
import json
from pathlib import Path

import numpy as np
from sheets import sheet

from oto_tf.codecs import parse
from oto_tf.geometry import Box
from oto_tf.inference.estimate import Trial
from oto_tf.inference.prepare import ImageInfo, prepare
from oto_tf.weights import CALIBRATION

FITTED = {
    "jpeg": ["jpeg:75", "jpeg:50", "jpeg:90", "jpeg:25", "jpeg:75,mode=rgb"],
    "jpeg2000": ["jpeg2000:10", "jpeg2000:20", "jpeg2000:50"],
}
REPORTED = {"jpeg": ["jpeg:75"], "jpeg2000": ["jpeg2000:20"]}


def tiles(path: Path, count: int | None = None) -> np.ndarray:
    found = sheet(path)
    return found if count is None else found[(2 * np.arange(count) + 1) * len(found) // (2 * count)]


def measure(clean: np.ndarray, spec: str, model: str) -> np.ndarray:
    """The true gain, and then the terms of the fit."""
    decoded, whole = parse(spec).degrade(clean), Box.of_shape(clean.shape)
    image = ImageInfo(whole, 3, clean.dtype, from_header=True)
    codec = parse(spec if spec.startswith("jpeg:") else f"{spec},ycc=yes")
    if (restoration := prepare(codec, model, [(decoded, None)], image).restoration) is None:
        return np.array([0, *Trial(codec.kind, 0, 0, 0, 0).terms])
    restored = restoration.restore(whole, decoded)
    before, after = (np.square(each - clean.astype("float32")).mean() + 1e-9 for each in (decoded, restored))
    return np.array([10 * np.log10(before / after), *Trial.run(restoration, decoded, restored, None).terms])


def errors(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.maximum(rows[:, 1:] @ weights, 0) - rows[:, 0]


def fit(sources: list[np.ndarray]) -> np.ndarray:
    rows = np.concatenate(sources)
    return np.linalg.lstsq(rows[:, 1:], rows[:, 0])[0]


def rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.square(values).mean()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--write", action="store_true", help="Replace the fit that the package ships.")
    parser.add_argument("--kinds", nargs="+", choices=FITTED, default=list(FITTED))
    parser.add_argument("--model", default="fast")
    options = parser.parse_args()

    # Each source counts alike, and all of train/ is only two of them.
    narrow = sorted((options.data / "train").glob("*.webp"))
    training = [
        tiles(path, 5) for path in [*sorted((options.data / "train-wide").glob("*.webp")), narrow[1], narrow[-1]]
    ]
    test = [tiles(path) for path in sorted((options.data / "test/sensors").glob("*.webp"))]
    fits = json.loads(CALIBRATION.read_text()) if CALIBRATION.exists() else {}
    for kind in options.kinds:
        specs = FITTED[kind]
        sources = [
            np.array([measure(tile, specs[(i + j) % len(specs)], options.model) for j, tile in enumerate(source)])
            for i, source in enumerate(training)
        ]
        weights = fit(sources)
        left_out = [errors(source, fit(sources[:i] + sources[i + 1 :])) for i, source in enumerate(sources)]
        fits[kind] = {"weights": weights.round(3).tolist(), "error": round(rms(np.concatenate(left_out)), 2)}
        print(f"{kind}: {fits[kind]}; the error is that of each training source when it is left out", flush=True)
        if options.write:
            CALIBRATION.write_text(json.dumps(fits, indent=2) + "\n")
        for spec in REPORTED[kind]:
            missed = [errors(np.array([measure(tile, spec, options.model) for tile in each]), weights) for each in test]
            by_tile, by_source = np.concatenate(missed), np.array([each.mean() for each in missed])
            print(
                f"{spec} on the sensor test set: RMS error {rms(by_tile):.2f} dB a tile and {rms(by_source):.2f} a "
                f"source, mean {by_tile.mean():+.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
