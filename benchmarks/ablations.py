"""The paper's ablations, at equal steps, as CSV.

    python benchmarks/ablations.py DATA WORK [--width 32] [--steps 3000] [--jobs 4]
    python benchmarks/ablations.py DATA WORK --full --minutes 8

DATA holds train-bsd400/ (sheets of square crops, stacked top to bottom) and test/live1/. Models and scores are kept
in WORK, and what is scored there is not trained again. `--full` trains the paper's OTO("RR") for each of its four
qualities instead. It needs only arrays, so it also runs with KERAS_BACKEND=jax and no TensorFlow.
"""

import argparse
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import oto_tf
from oto_tf import metrics
from oto_tf.architecture import Architecture
from oto_tf.codecs import JPEG

VARIANTS: dict[str, dict[str, Any]] = {
    **{code: {"code": code} for code in ("RR", "RRR", "R", "_R", "RD", "DR", "DD", "RC", "CR", "CC")},
    "RR-sum": {"fusion": "sum"},
    "RR-linear": {"fusion": "linear"},
    "RR-linear-fixed-0.1": {"fusion": "linear", "alpha": 0.1, "learn_alpha": False},
    "RR-linear-fixed-0.01": {"fusion": "linear", "alpha": 0.01, "learn_alpha": False},
    "RR-fixed-1": {"learn_alpha": False},
    "RR-other-seed": {},
    "RR-paper-recipe": {},
}
SETTINGS = {"RR-other-seed": {"seed": 1}, "RR-paper-recipe": {"recipe": "paper"}}


def read_luma(path: Path) -> np.ndarray:
    pixels = np.asarray(Image.open(path).convert("RGB"))
    return metrics.luma(pixels) if np.ptp(pixels, axis=2).any() else pixels[..., 0]


def live1_scores(model: Any, codec: JPEG, data: Path) -> dict[str, float]:
    truths = [read_luma(path) for path in sorted((data / "test/live1").iterdir())]
    side, scores = max(max(truth.shape) for truth in truths), []
    for truth in truths:
        # One shape for all images is compiled only once.
        padded = np.pad(codec.degrade(truth), [(0, side - length) for length in truth.shape], "symmetric")
        restored = model.predict_on_batch({"pixels": padded[None, ..., None].astype("float32")})[0, ..., 0]
        image = np.rint(restored[: truth.shape[0], : truth.shape[1]]).clip(0, 255).astype("uint8")
        scores.append([score(truth, image) for score in (metrics.psnr, metrics.ssim, metrics.psnr_b)])
    return dict(zip(("psnr", "ssim", "psnr_b"), np.mean(scores, axis=0).tolist(), strict=True))


def trained_and_scored(name: str, quality: int, data: Path, work: Path, settings: dict[str, Any]) -> dict[str, Any]:
    record = work / f"{name}.json"
    if not record.exists():
        sheets = map(read_luma, sorted((data / "train-bsd400").glob("*.png")))
        crops = [crop for sheet in sheets for crop in np.split(sheet, len(sheet) // sheet.shape[1])]
        model = oto_tf.train(crops, work / f"{name}.keras", JPEG(quality), overwrite=True, augment=False, **settings)
        facts = {"name": name, "multiply_adds": model.card.multiply_adds, "alpha": model.network.alpha}
        facts |= {"steps": model.card.provenance["recipe"]["steps"]} | live1_scores(model, JPEG(quality), data)
        record.write_text(json.dumps(facts))
    return json.loads(record.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--width", type=int, default=32)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--quality", type=int, default=10)
    parser.add_argument("--only", nargs="+", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--minutes", type=float, default=8, help="for each model of --full")
    parser.add_argument("--jobs", type=int, default=1, help="models that train side by side")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)

    common = {"batch": options.batch, "patch": 64, "workers": 1, "reuse": 32, "checkpoint_seconds": 600}
    if options.full:
        runs = [(f"RR-q{q}", q, {"arch": "RR", "minutes": options.minutes}) for q in (10, 20, 30, 40)]
    else:
        designs = {name: Architecture(width=options.width, **VARIANTS[name]) for name in options.only}
        common["steps"] = options.steps
        runs = [(name, options.quality, {"arch": d, **SETTINGS.get(name, {})}) for name, d in designs.items()]
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn")) as pool:
        results = [pool.submit(trained_and_scored, n, q, options.data, options.work, common | s) for n, q, s in runs]
        print("network,steps,multiply_adds,psnr,ssim,psnr_b,alpha")
        for row in (result.result() for result in results):
            scores = "{name},{steps},{multiply_adds},{psnr:.3f},{ssim:.4f},{psnr_b:.3f},".format(**row)
            print(scores + ("" if row["alpha"] is None else f"{row['alpha']:.2f}"), flush=True)


if __name__ == "__main__":
    main()
