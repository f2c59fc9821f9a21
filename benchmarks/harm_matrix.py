"""The harm matrix: the mean and worst gain of `oto restore`, in dB, for every kind of file and version of a scene.

python benchmarks/harm_matrix.py DATA --every 7 > benchmarks/harm_matrix.csv
python benchmarks/harm_matrix.py DATA --model best --every 9

DATA holds test/aerial/ and test/satellite/.
A JPEG 2000 level is GDAL's QUALITY or the bits a sample, and a SPIHT level is the ratio.
It exits with status 1 if any image loses more than the tolerance.
"""

import argparse
import csv
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from PIL import Image
from rasterio.errors import NotGeoreferencedWarning

from oto_tf.codecs import JPEG, SPIHT, Codec
from oto_tf.geo.cli import run
from oto_tf.geo.read.sources.folders import find_rasters

TOLERANCE = -0.1
SATELLITE_SIDE = 384
Writer = Callable[[Path, np.ndarray], None]


@dataclass(frozen=True)
class Scene:
    """A clean image on the 8-bit scale. `pixels * scale + offset` are its values when it is stored deeper."""

    name: str
    pixels: np.ndarray
    scale: float = 16.0
    offset: float = 0.0


@dataclass(frozen=True)
class Row:
    """One kind of file: how it is written, from which bands (0 for all), and any options that it needs."""

    codec: str
    level: str
    write: Writer
    bands: int = 3
    dtype: str = "uint8"
    options: tuple[str, ...] = ()


def gdal(driver: str, suffix: str, **options: Any) -> Writer:
    def write(stem: Path, pixels: np.ndarray) -> None:
        height, width, count = pixels.shape
        with rasterio.open(
            stem.with_suffix(suffix), "w", driver, width, height, count, dtype=pixels.dtype, **options
        ) as f:
            f.write(pixels.transpose(2, 0, 1))

    return write


def tiff(quality: int, **options: Any) -> Writer:
    return gdal("GTiff", ".tif", compress="jpeg", jpeg_quality=quality, tiled=True, alpha="unspecified", **options)


def jp2(percent: float, **options: Any) -> Writer:
    return gdal("JP2OpenJPEG", ".jp2", quality=percent, resolutions=4, **options)


def pillow(quality: int, subsampling: str) -> Writer:
    return lambda stem, pixels: Image.fromarray(pixels).save(
        stem.with_suffix(".jpg"), quality=quality, subsampling=subsampling
    )


def decoded(codec: Codec) -> Writer:
    """Compressed, decoded, and saved again without loss."""
    return lambda stem, pixels: LOSSLESS(stem, codec.degrade(pixels))


def spiht(ratio: int, dtype: str) -> Row:
    return Row("SPIHT, grey", f"{ratio}", decoded(SPIHT(ratio)), 1, dtype, ("--codec", f"spiht:{ratio}"))


LOSSLESS = gdal("GTiff", ".tif", alpha="unspecified")
ROWS = [
    *(Row("JPEG 4:2:0", f"{q}", tiff(q, photometric="ycbcr")) for q in (5, 30, 75, 90, 95, 100)),
    Row("JPEG 4:2:2", "85", pillow(85, "4:2:2")),
    *(Row("JPEG 4:4:4", f"{q}", pillow(q, "4:4:4")) for q in (50, 95, 100)),
    *(Row("JPEG, 4 bands alone", f"{q}", tiff(q, photometric="rgb"), bands=4) for q in (75, 92)),
    *(Row("JPEG, grey", f"{q}", tiff(q), bands=1) for q in (10, 75, 95)),
    *(Row("JPEG, 12-bit grey", f"{q}", gdal("JPEG", ".jpg", quality=q), 1, "uint12") for q in (20, 75)),
    *(Row("JPEG 4:2:0, no header", f"{q}", decoded(JPEG(q))) for q in (75, 90)),
    *(Row("JPEG 2000, RGB", f"{percent}%", jp2(percent)) for percent in (1, 5, 10, 25)),
    Row("JPEG 2000, RGB, 5/3", "10%", jp2(10, reversible=True)),
    Row("JPEG 2000, RGB, 5/3", "lossless", jp2(100, reversible=True)),
    Row("JPEG 2000, grey", "10%", jp2(10), bands=1),
    Row("JPEG 2000, all bands", "1 bit", jp2(6.25), 0, "uint16"),
    *(Row("JPEG 2000, grey", f"{bits:g} bits", jp2(bits / 0.16), 1, "int16") for bits in (0.25, 3)),
    Row("JPEG 2000, grey, 5/3", "lossless", jp2(100, reversible=True), 1, "uint16"),
    *(spiht(ratio, "uint8") for ratio in (2, 4, 8, 16, 64)),
    *(spiht(ratio, "uint16") for ratio in (8, 16, 32)),
    Row("GeoTIFF", "lossless", LOSSLESS),
]


def softened(pixels: np.ndarray) -> np.ndarray:
    """Oversampled three times."""
    height, width, _ = pixels.shape
    corner = pixels[: height // 3, : width // 3].transpose(2, 0, 1)
    return np.dstack([Image.fromarray(band).resize((width, height), Image.Resampling.BICUBIC) for band in corner])


def saturated(pixels: np.ndarray) -> np.ndarray:
    """Three times the colour and more contrast, clipped at both ends."""
    grey = pixels.mean(axis=2, keepdims=True)
    return ((grey + 3 * (pixels - grey) - pixels.mean()) * 1.5 + 128).clip(0, 255)


def collared(pixels: np.ndarray) -> np.ndarray:
    """A slanting collar that no mask declares. NaN becomes 0 in every data type."""
    rows, columns = np.indices(pixels.shape[:2])
    return np.where((rows + 0.4 * columns < 0.6 * len(pixels))[..., None], np.nan, pixels)


VERSIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "As is": lambda pixels: pixels,
    "Softened": softened,
    "Low contrast": lambda pixels: 100 + pixels / 5,
    "Dark": lambda pixels: pixels / 8,
    "Saturated": saturated,
    "Grey as colour": lambda pixels: np.broadcast_to(pixels[..., :3].mean(axis=2, keepdims=True), pixels.shape),
    "Collared": collared,
}


def read(path: Path) -> np.ndarray:
    with rasterio.open(path) as source:
        return source.read().transpose(1, 2, 0)


def scenes(data: Path, every: int) -> Iterator[Scene]:
    for path in find_rasters(data / "test/aerial")[::every]:
        yield Scene(path.stem, read(path).astype("float32"))
    for path in find_rasters(data / "test/satellite"):
        pixels = read(path).astype("float32")
        top, left = ((length - SATELLITE_SIDE) // 2 for length in pixels.shape[:2])
        pixels = pixels[top : top + SATELLITE_SIDE, left : left + SATELLITE_SIDE]
        low, high = (float(value) for value in np.percentile(pixels[..., :3], (0.5, 99.5)))
        yield Scene(path.stem, (pixels - low) * 255 / (high - low), (high - low) / 255, low)


def stored(scene: Scene, pixels: np.ndarray, dtype: str) -> np.ndarray:
    if dtype == "uint12":
        return np.nan_to_num(pixels * 8).round().clip(0, 4095).astype("uint16")
    values = pixels if dtype == "uint8" else pixels * scene.scale + scene.offset - (2000 if dtype == "int16" else 0)
    return np.nan_to_num(values).round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)


def gains(row: Row, truths: dict[str, np.ndarray], model: str) -> dict[str, float]:
    """Writes each image as the row says, restores the folder, and compares both with the truth."""
    with tempfile.TemporaryDirectory() as folder:
        before, after = Path(folder, "before"), Path(folder, "after")
        before.mkdir()
        for name, truth in truths.items():
            row.write(before / name, truth)
        if run(["restore", str(before), str(after), "--model", model, "--quiet", *row.options]):
            sys.exit(f"oto restore failed on {row.codec} {row.level}")
        errors = [
            {path.stem: np.square(read(path) - truths[path.stem].astype(float)).mean() for path in find_rasters(side)}
            for side in (before, after)
        ]
    # The small term makes an exact copy of a lossless file a gain of 0, and any other a large loss.
    return {name: float(10 * np.log10((errors[0][name] + 1e-9) / (errors[1][name] + 1e-9))) for name in truths}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", default="fast")
    parser.add_argument("--every", type=int, default=1, help="Take every Nth aerial image.")
    parser.add_argument("--only", default="", help="Only the rows whose codec has this text.")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", NotGeoreferencedWarning)
    clean = list(scenes(arguments.data, arguments.every))
    versions = {name: [make(scene.pixels) for scene in clean] for name, make in VERSIONS.items()}

    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(["File", "Type", "Level", *(f"{name}, {kind}" for name in VERSIONS for kind in ("mean", "worst"))])
    harmed = []
    for row in (row for row in ROWS if arguments.only in row.codec):
        cells = []
        for version, images in versions.items():
            truths = {
                scene.name: stored(scene, pixels[..., : row.bands or None], row.dtype)
                for scene, pixels in zip(clean, images, strict=True)
                if pixels.shape[2] >= row.bands
            }
            found = gains(row, truths, arguments.model)
            values = np.array(list(found.values()))
            cells += [f"{values.mean():.2f}", f"{values.min():.2f}"]
            harmed += [(row.codec, row.level, version, name, gain) for name, gain in found.items() if gain < TOLERANCE]
        table.writerow([row.codec, row.dtype, row.level, *cells])
    if harmed:
        sys.exit("\n".join("Harmed: {} {}, {}, {}: {:.2f} dB".format(*case) for case in harmed))


if __name__ == "__main__":
    main()
