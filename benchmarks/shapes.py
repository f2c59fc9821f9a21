"""Is there a cheaper shape than `fast` with the same gain? Each trains from scratch for JPEG, for equal steps.

    python benchmarks/shapes.py DATA WORK [--steps 4000] [--only NAME ...]

It prints CSV: the multiply-adds a pixel, and the gain in dB on held-out training patches.
"""

import argparse
from dataclasses import replace
from pathlib import Path

from pretrain import training_tiles

import oto_tf
from oto_tf.architecture import PRESETS

_FAST = PRESETS["fast"]
SHAPES = {
    "fast": _FAST,
    "narrow-fine-wide-coarse": replace(_FAST, width=16, coarse_width=64, depths=(3, 3)),
    "shallow-fine-wider-coarse": replace(_FAST, coarse_width=48, depths=(1, 2), tail=2),
    "shallow": replace(_FAST, depths=(2, 2), tail=1),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--only", nargs="+", choices=SHAPES, default=list(SHAPES))
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    tiles = training_tiles(options.data, "jpeg")
    settings = {"steps": options.steps, "rate": 0.003, "workers": 1, "overwrite": True}
    print("shape,multiply_adds,gain")
    for name in options.only:
        card = oto_tf.train(tiles, options.work / f"{name}.keras", "jpeg", arch=SHAPES[name], **settings).card
        print(f"{name},{card.multiply_adds},{card.provenance['gain']}", flush=True)


if __name__ == "__main__":
    main()
