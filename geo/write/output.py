"""What every output format provides, and which format a destination gets."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from oto_tf.errors import ArgumentError
from oto_tf.geometry import Box

from ..errors import DestinationError
from ..run.job import Job
from ..run.plan import Plan
from . import destination
from .encoders.base import Encoder
from .encoders.geotiff import GeoTiff
from .encoders.jpeg import Jpeg
from .encoders.jpeg2000 import Jpeg2000
from .encoders.png import Png
from .metadata import Layout
from .staged import StagedOutput
from .zarr import ZarrOutput

_NOT_WRITTEN = (".bmp", ".gif", ".gpkg", ".img", ".j2k", ".mbtiles", ".nc", ".ntf", ".vrt", ".webp")


class Output(Protocol):
    """A result that grows in a work folder. The members are listed in the order in which they are used."""

    not_kept: list[str]
    """What the source holds and this format cannot, as nouns for the closing line."""

    def open(self) -> None:
        """Creates the files in the work folder, unless an earlier run left them."""

    def is_intact(self, index: int, stored: str) -> bool:
        """Whether an earlier run's chunk still has the checksum `stored`."""

    def check_space(self, chunks: list[Box], left: list[Box]) -> None:
        """Raises if the disk is too small. Of all `chunks`, those in `left` are still to do."""

    @property
    def work(self) -> Callable[[Box], Any]:
        """The function that restores a chunk on a worker. It can be pickled."""

    def store(self, chunk: Box, result: Any) -> str:
        """Stores a result of `work`, from any thread, and returns its checksum."""

    def publish(self, finished: Mapping[int, str], path: Path, overwrite: bool) -> str:
        """Completes the result, renames it to `path`, and returns a sentence on what its coding cost, if anything.

        `finished` has each chunk's checksum by its index.
        """


@dataclass(frozen=True)
class Format:
    """A format of results.

    Attributes:
        suffixes: Those that ask for it. The first is its name.
        driver: GDAL's name for it.
        encoder: What writes it; None for a Zarr store, which is a folder.
    """

    suffixes: tuple[str, ...]
    driver: str
    encoder: type[Encoder] | None

    def check_destination(self, name: str | os.PathLike[str], overwrite: bool) -> Path:
        """The result's path, if this format can be written there."""
        return (destination.check_file if self.encoder else ZarrOutput.check_destination)(name, overwrite)

    def output(self, folder: Path, job: Job, plan: Plan, layout: Layout, options: Mapping[str, object]) -> Output:
        """Checks the data and the creation options, and writes nothing."""
        if self.encoder is None:
            return ZarrOutput(folder, job, plan, layout, options)
        return StagedOutput(folder, job, plan, layout, self.encoder(job.raster, plan.box.shape, options))


FORMATS = {
    "tif": Format((".tif", ".tiff"), "GTiff", GeoTiff),
    "png": Format((".png",), "PNG", Png),
    "jpg": Format((".jpg", ".jpeg", ".jpe", ".jfif"), "JPEG", Jpeg),
    "jp2": Format((".jp2",), "JP2OpenJPEG", Jpeg2000),
    "zarr": Format((".zarr",), "Zarr", None),
}
SAME = "same"


def named_by(destination: str | os.PathLike[str]) -> str | None:
    """The format that a destination's extension asks for."""
    return next((name for name, each in FORMATS.items() if Path(destination).suffix.lower() in each.suffixes), None)


def check_format(name: str | None) -> None:
    if name not in (None, SAME, *FORMATS):
        raise ArgumentError(f"A format is one of {', '.join([*FORMATS, SAME])}. Received: {name}")


def format_of(destination: str | os.PathLike[str], asked: str | None = None, any_name: bool = False) -> Format:
    """The format that was asked for, which the extension must not contradict. By default it is GeoTIFF."""
    if asked and any_name:
        return FORMATS[asked]
    if Path(destination).suffix.lower() in _NOT_WRITTEN:
        raise DestinationError(
            f"A result is named {', '.join(each.suffixes[0] for each in FORMATS.values())}, unless it is a copy of "
            f"an MBTiles file or a GeoPackage. Received: {destination}"
        )
    if asked and named_by(destination) not in (None, asked):
        raise DestinationError(f"The format is {asked}, so name the result .{asked}. Received: {destination}")
    return FORMATS[asked or named_by(destination) or "tif"]
