"""Trains a pretrained model further, from the one that is installed. A killed run carries on when it is repeated.

    python benchmarks/pretrain.py DATA WORK NAME [--minutes 20] [--weight 0.5] [--blend 0.65] [--downstream FILE]

DATA holds train/, train-wide/ and train-16bit/. The result is WORK/NAME.keras: copy it into oto_tf/weights/, then run
`make graphs` and `estimate.py --write`. It needs only arrays, so it also runs with KERAS_BACKEND=jax.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from sheets import sheet

import oto_tf

_SMALL = {"batch": 128, "rate": 0.001}
_LARGE = {"batch": 32, "rate": 0.0003}
RECIPES: dict[str, dict[str, Any]] = {
    "jpeg-tiny": _SMALL | {"downstream_weight": 1.2, "fine_weight": 0.22, "rate": 0.0015, "reuse": 16},
    "jpeg-fast": _SMALL | {"downstream_weight": 1.0, "fine_weight": 0.22, "reuse": 16},
    "jpeg-best": _LARGE | {"downstream_weight": 0.4, "reuse": 8},
    "jpeg2000-tiny": _SMALL | {"downstream_weight": 0.4, "rate": 0.0015, "reuse": 96},
    "jpeg2000-fast": _SMALL | {"downstream_weight": 0.4, "reuse": 64},
    "jpeg2000-best": _LARGE | {"downstream_weight": 0.25, "reuse": 24},
    "spiht-fast": {"downstream": None, "batch": 64, "rate": 0.0005, "reuse": 128},
}


def training_tiles(data: Path, codec: str) -> list[np.ndarray]:
    sheets = [path for folder in ("train", "train-wide") for path in sorted((data / folder).glob("*.webp"))]
    deep = [] if codec == "jpeg" else sorted((data / "train-16bit").glob("*.tif"))
    return [tile for path in sheets for tile in sheet(path)] + [tifffile.imread(path) for path in deep]


def blended(model: Any, name: str, share: float) -> Any:
    """Averages a tuned model with its start. That evens out the noise of a CPU's small batches."""
    from oto_tf.int8.tuned import weights_digest
    from oto_tf.saving import to_bytes

    pairs = zip(model.get_weights(), oto_tf.load(name).get_weights(), strict=True)
    model.set_weights([share * new + (1 - share) * old for new, old in pairs])
    model.provenance["recipe"]["blend"] = share
    model.provenance["int8_weights"] = weights_digest(to_bytes(model))
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("name", choices=RECIPES)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--weight", type=float, help="Of the feature loss, in place of the recipe's.")
    parser.add_argument("--blend", type=float, default=1, help="The new weights' share in an average with the old.")
    parser.add_argument("--downstream", default="resnet18", help="ResNet-18's .safetensors file, where it is offline.")
    parser.add_argument("--workers", type=int, default=2)
    options = parser.parse_args()
    codec, out = options.name.partition("-")[0], options.work / "run" / f"{options.name}.keras"
    settings = {"init": options.name, "int8": True, "patch": 96, "seed": 7, "downstream": options.downstream}
    settings |= RECIPES[options.name] | ({"downstream_weight": options.weight} if options.weight else {})
    out.parent.mkdir(parents=True, exist_ok=True)
    tiles = training_tiles(options.data, codec)
    model = oto_tf.train(tiles, out, codec, resume=True, minutes=options.minutes, workers=options.workers, **settings)
    from oto_tf.saving import save_compact

    save_compact(blended(model, options.name, options.blend), options.work / out.name)


if __name__ == "__main__":
    main()
