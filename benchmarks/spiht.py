"""The SPIHT coder's quality on one image, and its cost to encode and decode.

python benchmarks/spiht.py lena.png
"""

import argparse
import time

import numpy as np
from PIL import Image

from oto_tf.codecs import SPIHT
from oto_tf.metrics import psnr

REPEATS = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image")
    pixels = np.asarray(Image.open(parser.parse_args().image))
    print("| Ratio | PSNR, blocks of 32 | PSNR, blocks of 512 | CPU-seconds a megapixel |\n|---|---|---|---|")
    for ratio in (8, 16, 32, 64):
        small, large = (psnr(pixels, SPIHT(ratio, block).degrade(pixels)) for block in (32, 512))
        start = time.process_time()
        for _ in range(REPEATS):
            SPIHT(ratio).degrade(pixels)
        cost = (time.process_time() - start) / REPEATS / pixels.size * 1e6
        print(f"| {ratio} | {small:.2f} | {large:.2f} | {cost:.3f} |")


if __name__ == "__main__":
    main()
