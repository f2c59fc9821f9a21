"""Trains a shipped tiny or fast model, stage by stage. A run that is killed carries on when it is repeated.

    python benchmarks/pretrain.py DATA WORK NAME [--longer FACTOR]

DATA holds train/, train-wide/ and train-16bit/. `fast` starts from the model that is installed. The result is
WORK/NAME.keras: copy it into oto_tf/weights/ and run `make graphs`.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from testsets import sheet

import oto_tf

_PIXELS = {"patch": 96, "batch": 16}
_FEATURES = {"downstream": "resnet18", "int8": True, "batch": 8}
STAGES: dict[str, list[dict[str, Any]]] = {
    "jpeg-fast": [_FEATURES | {"init": "fast", "steps": 6000, "rate": 0.00025, "reuse": 8}],
    "jpeg-tiny": [
        {"arch": "tiny", "steps": 2500, "rate": 0.003},
        _PIXELS | {"steps": 18_000, "rate": 0.0025, "reuse": 12, "seed": 1},
        _FEATURES | {"steps": 5000, "rate": 0.0005, "reuse": 8, "seed": 2},
    ],
    "jpeg2000-tiny": [
        _PIXELS | {"init": "jpeg-tiny", "int8": False, "steps": 9000, "rate": 0.0015, "reuse": 24, "seed": 3},
        _FEATURES | {"downstream_weight": 0.4, "steps": 4500, "rate": 0.0005, "seed": 4},
    ],
    "spiht-fast": [{"init": "fast", "int8": True, "steps": 1200, "batch": 8, "patch": 96, "rate": 0.00008, "reuse": 4}],
}


def training_tiles(data: Path, codec: str) -> list[np.ndarray]:
    sheets = [path for folder in ("train", "train-wide") for path in sorted((data / folder).glob("*.webp"))]
    deep = [] if codec == "jpeg" else sorted((data / "train-16bit").glob("*.tif"))
    return [tile for path in sheets for tile in sheet(path)] + [tifffile.imread(path) for path in deep]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("name", choices=STAGES)
    parser.add_argument("--longer", type=float, default=1, help="Multiplies the steps of every stage.")
    options = parser.parse_args()
    codec, start = options.name.partition("-")[0], {}
    tiles = training_tiles(options.data, codec)
    for number, stage in enumerate(STAGES[options.name]):
        out = options.work / f"stage-{number}" / f"{options.name}.keras"
        out.parent.mkdir(parents=True, exist_ok=True)
        if not out.exists():
            steps = max(round(stage["steps"] * options.longer), 1)
            oto_tf.train(tiles, out, codec, resume=True, **start | stage | {"steps": steps})
        start = {"init": out}
    from oto_tf.saving import save_compact

    save_compact(oto_tf.load(out), options.work / out.name)


if __name__ == "__main__":
    main()
