"""Peak memory and the rate of `oto restore` on ever larger tiled GeoTIFFs.

    python benchmarks/memory.py DATA WORK [--sides 10000 31623]

DATA holds train/. WORK needs 8 bytes for each pixel of the largest.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import inputs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--sides", type=int, nargs="+", default=[10_000, 31_623])
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    result = options.work / "result.tif"
    for side in options.sides:
        source = inputs.mosaic(options.data, options.work / f"tiled-{side}.tif", side, tiled=True, **inputs.YCBCR)
        process = subprocess.Popen([Path(sys.executable).with_name("oto"), "restore", source, result, "--overwrite"])
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(1)
        size = result.stat().st_size / source.stat().st_size
        print(
            f"{side**2 / 1e6:,.0f} Mpx: peak {usage.ru_maxrss * 1024 / 1e9:.3f} GB; {size:.1f} times the source's size"
        )
        result.unlink()


if __name__ == "__main__":
    main()
