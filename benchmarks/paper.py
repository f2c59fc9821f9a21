"""The tables of docs/paper.md: grey LIVE1 and Classic5 by the paper's protocol, and the feature maps' frequencies.

python benchmarks/paper.py DATA    # DATA holds live1/ and classic5/
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

from oto_tf.codecs import JPEG
from oto_tf.features import feature_maps, high_frequency_share
from oto_tf.geo.evaluate import evaluate
from oto_tf.geo.read.sources.folders import find_rasters
from oto_tf.saving import load

QUALITIES = (10, 20, 30, 40)


def row(name: str, scores: list[dict[str, float]]) -> str:
    cells = ("{psnr:.2f} / {ssim:.4f} / {psnr_b:.2f}".format(**score) for score in scores)
    return f"| {name} | {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--models", nargs="+", default=["jpeg-fast", "jpeg-best"], help="Names or .keras files.")
    arguments = parser.parse_args()

    for folder in ("live1", "classic5"):
        print(f"\n| {folder} | {' | '.join(map(str, QUALITIES))} |\n|---|{'---|' * len(QUALITIES)}")
        for model in arguments.models:
            means = [evaluate(arguments.data / folder, JPEG(quality), model, luma=True).mean for quality in QUALITIES]
            if model == arguments.models[0]:
                print(row("JPEG", [mean.before for mean in means]))
            print(row(f"`{model}`", [mean.after for mean in means]), flush=True)

    print("\n| High-frequency share | Sum | Difference |\n|---|---|---|")
    codec = JPEG(QUALITIES[0])
    images = [codec.degrade(np.asarray(Image.open(path))) for path in find_rasters(arguments.data / "classic5")]
    for name in arguments.models:
        model = load(name)
        shares = np.mean([list(map(high_frequency_share, feature_maps(model, image, codec))) for image in images], 0)
        print(f"| `{name}` | {shares[0]:.0%} | {shares[1]:.0%} |")


if __name__ == "__main__":
    main()
