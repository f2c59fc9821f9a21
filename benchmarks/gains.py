"""The gain in PSNR of restoring with default settings, as the mean of each source's mean, with the worst tile.

    python benchmarks/gains.py DATA WORK [--model fast FILE.keras ...] [--codecs jpeg:75 jpeg2000:20 ...]

DATA holds test/, or train/ and train-wide/ for --held-out.
"""

import numpy as np
from testsets import SETS, command_line, load, print_header, print_row


def errors(tiles: list[np.ndarray], clean: list[np.ndarray]) -> np.ndarray:
    """In dB. The small term keeps an exact copy finite."""
    squares = [np.square(tile - truth.astype(float)).mean() for tile, truth in zip(tiles, clean, strict=True)]
    return 10 * np.log10(np.add(squares, 1e-9))


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--codecs", nargs="+", default=["jpeg:75", "jpeg2000:20"])
    parser.add_argument("--sets", nargs="+", choices=SETS, default=["sensors", "sensors-16bit", "aerial"])
    parser.add_argument("--gdal-jpeg", action="store_true", help="Write JPEG GeoTIFFs, for rasterio to decode.")
    parser.add_argument("--by-source", action="store_true", help="Add a row for each source.")
    options = parser.parse_args()

    print_header("Imagery", "Codec", "Plain, dB", "Model", "Gain, dB", "Worst tile")
    for name in ["held-out"] if options.held_out else options.sets:
        test = load(name, options.data, options.work, options.gdal_jpeg)
        peak = np.iinfo(test.clean[0].dtype).max
        for spec in (spec for spec in options.codecs if peak == 255 or spec.startswith("jpeg2000")):
            before = errors(test.decoded(spec), test.clean)
            plain = 20 * np.log10(peak) - before
            for model, restored in test.restored(spec, options.model):
                gains = before - errors(restored, test.clean)
                worst = f"{gains.min():+.2f}, {list(test.tiles)[gains.argmin()]}"
                print_row(name, f"`{spec}`", f"{test.mean(plain):.2f}", model, f"{test.mean(gains):+.2f}", worst)
                for source, gain in test.means(gains).items() if options.by_source else ():
                    print_row(source, "", f"{test.means(plain)[source]:.2f}", "", f"{gain:+.2f}", "")


if __name__ == "__main__":
    main()
