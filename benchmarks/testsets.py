"""Test sets as files of one tile each: compressed, restored with default settings, and kept in a work folder."""

import argparse
import hashlib
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from harm_matrix import decoded, jp2, read, tiff
from rasterio.errors import NotGeoreferencedWarning
from sheets import sheet

import oto_tf
from oto_tf import geo
from oto_tf.codecs import parse
from oto_tf.inference.models import resolve

CODECS = ("jpeg:20", "jpeg:50", "jpeg:75", "jpeg2000:20", "jpeg2000:80")
SETS = ("sensors", "sensors-16bit", "aerial", "satellite", "held-out")


@dataclass(frozen=True)
class TestSet:
    """Clean tiles by name, and the source of each.

    A SPEC is `jpeg:QUALITY` or `jpeg2000:RATIO`. GDAL writes the JPEG 2000. Pillow, which uses libjpeg-turbo, encodes
    and decodes the JPEG; its pixels are stored without loss, and `restore` is given the codec. With `gdal_jpeg`, it is
    a YCbCr JPEG GeoTIFF instead, whose header gives the codec.
    """

    folder: Path
    tiles: dict[str, np.ndarray]
    sources: list[str]
    gdal_jpeg: bool = False

    @property
    def clean(self) -> list[np.ndarray]:
        return list(self.tiles.values())

    def means(self, values: Sequence[float] | np.ndarray) -> dict[str, float]:
        """The mean for each source, of a value for each tile."""
        return {name: np.mean(values, where=np.equal(self.sources, name)) for name in dict.fromkeys(self.sources)}

    def mean(self, values: Sequence[float] | np.ndarray) -> float:
        """The mean of the sources' means."""
        return float(np.mean(list(self.means(values).values())))

    def decoded(self, spec: str) -> list[np.ndarray]:
        return [read(path) for path in self._compressed(spec)]

    def restored(self, spec: str, models: Sequence[str]) -> Iterator[tuple[str, list[np.ndarray]]]:
        """A label and the restored tiles for each model, but for files that were trained for another codec."""
        kind = parse(spec).kind
        codec = spec if kind == "jpeg" and not self.gdal_jpeg else None
        for model in (model for model in models if _kind(model) in (None, kind)):
            folder = self._folder(spec) / _fingerprint(model)
            folder.mkdir(parents=True, exist_ok=True)
            results = {source: folder / f"{source.stem}.tif" for source in self._compressed(spec)}
            for source, result in results.items():
                if not result.exists():
                    geo.restore(source, result, model=model, codec=codec)
            yield f"`{model}`", [read(result) for result in results.values()]

    def _folder(self, spec: str) -> Path:
        return self.folder / (spec.replace(":", "-") + ("-gdal" if self.gdal_jpeg else ""))

    def _compressed(self, spec: str) -> list[Path]:
        kind, level = spec.split(":")
        if kind == "jpeg2000":
            write = jp2(100 / float(level))
        else:
            write = tiff(int(level), photometric="ycbcr") if self.gdal_jpeg else decoded(parse(spec))
        folder = self._folder(spec) / "compressed"
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            unfinished = Path(tempfile.mkdtemp(dir=folder.parent))
            for name, tile in self.tiles.items():
                write(unfinished / name, tile)
            unfinished.rename(folder)
        return [folder / f"{name}.{'jp2' if kind == 'jpeg2000' else 'tif'}" for name in self.tiles]


def load(name: str, data: Path, work: Path, gdal_jpeg: bool = False) -> TestSet:
    """One of `SETS`. The sources of "held-out", the tiles that training holds out, are its two folders."""
    if name == "held-out":
        paths = [path for folder in ("train", "train-wide") for path in sorted((data / folder).glob("*.webp"))]
        tiles = [(path.parent.name, f"{path.stem}_{i}", tile) for path in paths for i, tile in enumerate(sheet(path))]
        count = round(0.05 * len(tiles))
        tiles = [tiles[(2 * i + 1) * len(tiles) // (2 * count)] for i in range(count)]
    elif name == "sensors":
        paths = sorted((data / "test/sensors").glob("*.webp"))
        tiles = [(path.stem, f"{path.stem}_{i}", tile) for path in paths for i, tile in enumerate(sheet(path))]
    elif name == "aerial":
        tiles = [("NAIP", path.stem, read(path)[..., :3]) for path in sorted((data / "test/aerial").glob("*.tif"))]
    else:
        paths = sorted((data / "test" / name).glob("*.tif"))
        tiles = [(path.stem.rstrip("_0123456789"), path.stem, read(path)) for path in paths]
    if not tiles:
        raise SystemExit(f"{data} does not hold the {name} set.")
    return TestSet(work / name, {key: tile for _, key, tile in tiles}, [source for source, _, _ in tiles], gdal_jpeg)


def cached(folder: Path, compute: Callable[[np.ndarray], np.ndarray], tiles: Sequence[np.ndarray]) -> np.ndarray:
    """`compute` of the stacked tiles, kept in `folder` under a hash of their pixels."""
    stack = np.stack(tiles)
    path = folder / f"{hashlib.sha256(stack.tobytes()).hexdigest()[:16]}.npy"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        np.save(path, compute(stack))
    return np.load(path)


@cache
def _kind(model: str) -> str | None:
    return resolve(model).card.kind if model.endswith(".keras") else None


@cache
def _fingerprint(model: str) -> str:
    """Changes with the model's file, the package's code and weights, and its environment variables."""
    folders = (Path(oto_tf.__file__).parent, Path(geo.__file__).parent)
    files = [path for folder in folders for path in sorted(folder.rglob("*.*")) if path.suffix != ".pyc"]
    digest = hashlib.sha256(str(sorted(item for item in os.environ.items() if item[0].startswith("OTO_"))).encode())
    for path in [*files, Path(model)] if model.endswith(".keras") else files:
        digest.update(path.read_bytes())
    return f"{Path(model).stem}-{digest.hexdigest()[:12]}"


def command_line(description: str, held_out: bool = True) -> argparse.ArgumentParser:
    warnings.simplefilter("ignore", NotGeoreferencedWarning)
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path, help="Keeps what a later run can use again.")
    parser.add_argument("--model", nargs="+", default=["fast"], help="Sizes or .keras files.")
    if held_out:
        parser.add_argument("--held-out", action="store_true", help="Score the tiles that training holds out instead.")
    return parser


def print_header(*names: str) -> None:
    print_row(*names)
    print("|---" * len(names) + "|")


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
