"""The table of docs/jpeg2000.md: the gain of `oto restore` on whole images that GDAL wrote as JPEG 2000.

python benchmarks/jpeg2000.py DATA    # DATA holds aerial/ and satellite/
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
from harm_matrix import Row, gains, jp2, read
from rasterio.errors import NotGeoreferencedWarning

from oto_tf.geo.read.folders import find_rasters


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--models", nargs="+", default=["fast", "best"], help="Sizes or .keras files.")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", NotGeoreferencedWarning)
    aerial = {path.stem: read(path)[..., :3] for path in find_rasters(arguments.data / "aerial")}
    cases = [("Aerial RGB", percent, aerial) for percent in (25, 10, 5)]
    cases += [(path.stem, 6.25, {path.stem: read(path)}) for path in find_rasters(arguments.data / "satellite")]

    print(f"| Imagery | `QUALITY` | {' | '.join(arguments.models)} |\n|{'---|' * (2 + len(arguments.models))}")
    for name, percent, truths in cases:
        row = Row("JPEG 2000", f"{percent}%", jp2(percent))
        means = (np.mean(list(gains(row, truths, model).values())) for model in arguments.models)
        print(f"| {name} | {percent} | {' | '.join(f'{mean:+.2f}' for mean in means)} |", flush=True)


if __name__ == "__main__":
    main()
