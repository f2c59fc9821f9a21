"""Grey LIVE1 and Classic5 by the paper's protocol, as CSV. The feature maps' frequencies go to standard error.

python benchmarks/paper.py DATA > benchmarks/paper.csv    # DATA holds test/live1/ and test/classic5/
"""

import argparse
import itertools
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from oto_tf.codecs import JPEG
from oto_tf.features import feature_maps, high_frequency_share
from oto_tf.geo.evaluate import evaluate
from oto_tf.geo.read.sources.folders import find_rasters
from oto_tf.saving import load

QUALITIES = (10, 20, 30, 40)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--models", nargs="+", default=["jpeg-fast", "jpeg-best"], help="Names or .keras files.")
    arguments = parser.parse_args()
    models, test = arguments.models, arguments.data / "test"

    print("images,quality,model,psnr,ssim,psnr_b")
    for folder, quality in itertools.product(("live1", "classic5"), QUALITIES):
        means = {name: evaluate(test / folder, JPEG(quality), name, luma=True).mean for name in models}
        for name, scores in ({"none": means[models[0]].before} | {n: mean.after for n, mean in means.items()}).items():
            print(folder, quality, name, "{psnr:.2f},{ssim:.4f},{psnr_b:.2f}".format(**scores), sep=",", flush=True)

    codec = JPEG(QUALITIES[0])
    images = [codec.degrade(np.asarray(Image.open(path))) for path in find_rasters(test / "classic5")]
    for name in models:
        model = load(name)
        shares = np.mean([list(map(high_frequency_share, feature_maps(model, image, codec))) for image in images], 0)
        print(f"{name}: {shares[0]:.0%} high in the sum, {shares[1]:.0%} in the difference", file=sys.stderr)


if __name__ == "__main__":
    main()
