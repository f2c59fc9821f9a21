"""The mean RGB PSNR gain of `oto restore` on the aerial test set, written by GDAL as YCbCr JPEG.

    python benchmarks/jpeg_gain.py DATA [--qualities 10 30 ...]

DATA holds test/aerial/. The decoder is that of the installed rasterio: IJG libjpeg 9 in the 1.4 wheels, and
libjpeg-turbo in the 1.5 wheels.
"""

import argparse
import os
import tempfile
from pathlib import Path

import inputs
import numpy as np
import rasterio
from harm_matrix import read

from oto_tf.geo.cli import run as oto
from oto_tf.metrics import psnr


def mean_psnr(truths: list[Path], folder: Path) -> float:
    return float(np.mean([psnr(read(truth)[..., :3], read(folder / truth.name)) for truth in truths]))


def compress(truths: list[Path], folder: Path, quality: int) -> None:
    folder.mkdir()
    for truth in truths:
        with rasterio.open(truth) as source:
            profile = source.meta | inputs.YCBCR | {"count": 3, "nodata": None, "tiled": True, "jpeg_quality": quality}
            with rasterio.open(folder / truth.name, "w", **profile) as target:
                target.write(source.read((1, 2, 3)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--qualities", type=int, nargs="+", default=[10, 30, 50, 75, 90, 95, 100])
    options = parser.parse_args()
    truths = sorted((options.data / "test/aerial").glob("*.tif"))
    print(
        f"rasterio {rasterio.__version__}\n\n| Quality | Plain, dB | `fast` | `best` | bfloat16 costs |\n"
        + "|---" * 5
        + "|"
    )
    for quality in options.qualities:
        with tempfile.TemporaryDirectory() as work:
            compressed, restored, gains = Path(work, "in"), Path(work, "out"), {}
            compress(truths, compressed, quality)
            plain = mean_psnr(truths, compressed)
            for size in ("fast", "best"):
                for precision in ("bfloat16", "float32"):
                    os.environ["OTO_PRECISION"] = precision
                    if oto(["restore", str(compressed), str(restored), "--model", size, "--overwrite", "--quiet"]):
                        raise SystemExit(1)
                    gains[size, precision] = mean_psnr(truths, restored) - plain
        cost = max(gains[size, "float32"] - gains[size, "bfloat16"] for size in ("fast", "best"))
        row = " | ".join(f"{gains[size, 'bfloat16']:+.2f}" for size in ("fast", "best"))
        print(f"| {quality} | {plain:.2f} | {row} | {cost:.3f} |", flush=True)


if __name__ == "__main__":
    main()
