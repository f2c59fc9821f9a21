"""What every output format provides, and which format a destination gets."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Protocol

from oto_tf.geometry import Box

from ..run.job import Job
from ..run.plan import Plan
from .geotiff import GeoTiffOutput
from .metadata import Layout
from .zarr import ZarrOutput


class Output(Protocol):
    """A result that grows in a work folder. The members are listed in the order in which they are used."""

    is_folder: ClassVar[bool]
    not_kept: list[str]
    """What the source holds and this format cannot, as nouns for the closing line."""

    @staticmethod
    def check_destination(name: str | os.PathLike[str], overwrite: bool) -> Path:
        """The result's path, if this format can be written there."""

    def __init__(self, folder: Path, job: Job, plan: Plan, layout: Layout, options: Mapping[str, object]) -> None:
        """Checks the creation options, and writes nothing."""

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

    def publish(self, finished: Mapping[int, str], path: Path, overwrite: bool) -> None:
        """Completes the result and renames it to `path`. `finished` has each chunk's checksum by its index."""


FORMATS: dict[str, type[Output]] = {".tif": GeoTiffOutput, ".tiff": GeoTiffOutput, ".zarr": ZarrOutput}


def format_of(destination: str | os.PathLike[str]) -> type[Output]:
    return FORMATS.get(Path(destination).suffix.lower(), GeoTiffOutput)
