"""The table of docs/results.md: what each format keeps of the gain, its size, and its worst tile.

    python benchmarks/formats.py DATA WORK [--quality 75] [--joined]

Each tile is a JPEG GeoTIFF of its own. With --joined all tiles are one raster, which gets one quality.
"""

import tempfile
from pathlib import Path

import numpy as np
from gains import errors
from harm_matrix import read, tiff
from testsets import command_line, load, print_header, print_row

from oto_tf import geo

RESULTS = {
    "`.tif`": ("tif", {}),
    "`.png`": ("png", {}),
    "`.jp2`": ("jp2", {}),
    "`.jpg`": ("jpg", {}),
    "`COMPRESS=JPEG`": ("tif", {"COMPRESS": "JPEG"}),
    "`COMPRESS=WEBP`": ("tif", {"COMPRESS": "WEBP"}),
}


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--quality", type=int, default=75, help="Of the sources.")
    parser.add_argument("--joined", action="store_true", help="Restore all tiles as one raster.")
    options = parser.parse_args()
    test = load("held-out" if options.held_out else "sensors", options.data, options.work)
    options.work.mkdir(parents=True, exist_ok=True)

    def tiles_in(files: list[Path]) -> list[np.ndarray]:
        return np.split(np.vstack([read(file) for file in files]), len(test.clean))

    with tempfile.TemporaryDirectory(dir=options.work) as folder:
        rasters = [np.vstack(test.clean)] if options.joined else test.clean
        sources = [Path(folder, f"{number}.tif") for number in range(len(rasters))]
        for source, pixels in zip(sources, rasters, strict=True):
            tiff(options.quality, photometric="ycbcr")(source, pixels)
        before, stored = errors(tiles_in(sources), test.clean), sum(file.stat().st_size for file in sources)
        print_header("Model", "Result", "Gain, dB", "Kept", "Size, times the source", "Worst tile, dB")
        for model in options.model:
            whole = None
            for name, (suffix, coding) in RESULTS.items():
                results = [source.with_suffix(f".result.{suffix}") for source in sources]
                for source, result in zip(sources, results, strict=True):
                    geo.restore(source, result, model=model, creation_options=coding, overwrite=True)
                gains = before - errors(tiles_in(results), test.clean)
                whole, size = whole or test.mean(gains), sum(file.stat().st_size for file in results) / stored
                kept = f"{test.mean(gains) / whole:.0%}"
                print_row(f"`{model}`", name, f"{test.mean(gains):+.2f}", kept, f"{size:.1f}", f"{gains.min():+.2f}")


if __name__ == "__main__":
    main()
