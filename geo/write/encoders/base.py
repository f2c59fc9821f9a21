"""What each format provides that is encoded from the scratch files, once all chunks are there."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np
from affine import Affine
from rasterio.io import MemoryFile

from ...errors import DestinationError
from ...read.access import settings
from ...read.raster import Raster
from .. import quality
from ..metadata import Layout
from ..quality import Setting, Trial, Window


class Encoder(ABC):
    """Writes one raster in one format.

    Attributes:
        options: The user's creation options.
        ladders: The settings to choose from, each list from coarse to fine; none if the result is lossless.
    """

    name: ClassVar[str]
    keeps_alpha = True

    def __init__(self, raster: Raster, shape: tuple[int, int], options: Mapping[str, object]) -> None:
        """Refuses what the format cannot hold."""
        self.raster, self.shape = raster, shape
        self.options = {key.upper(): str(value) for key, value in options.items()}
        self.ladders: list[list[Setting]] = []

    def prepare(self, layout: Layout) -> list[str]:
        """Tries the options before the work starts, and returns all that the result will not keep, as nouns."""
        return list(layout.not_kept)

    @abstractmethod
    def round_trip(self, pixels: np.ndarray, setting: Setting) -> tuple[np.ndarray, int]:
        """The image bands of a window after encoding and decoding, and the bytes that they took."""

    @abstractmethod
    def write(self, layout: Layout, result: Path, setting: Setting) -> None:
        """Writes the pixels that the layout's VRT reads, with any sidecars."""

    def choose(self, windows: Sequence[Window]) -> Trial:
        return quality.choose(windows, self.ladders or [[{}]], self.round_trip)

    def is_lossless(self, setting: Setting) -> bool:
        return not self.ladders

    def describe(self, setting: Setting) -> str:
        return f"{self.name} of QUALITY={setting['QUALITY']}"

    def _require(self, holds: bool, what: str) -> None:
        if not holds:
            raster, (height, width) = self.raster, self.shape
            raise DestinationError(
                f"{self.name} holds {what}; write a .tif instead. Received: {width:,} x {height:,} px of "
                f"{raster.dtype}, with the bands {', '.join(colour.name for colour in raster.colours[:8])}"
            )


def given_quality(options: Mapping[str, object]) -> float | None:
    if (text := next((str(options[key]) for key in options if key.upper() == "QUALITY"), None)) is None:
        return None
    if not text.replace(".", "", 1).isdecimal() or not 0 < float(text) <= 100:
        raise DestinationError(f"QUALITY is a number above 0, up to 100. Received: {text}")
    return float(text)


def gdal_round_trip(pixels: np.ndarray, driver: str, options: Mapping[str, object]) -> tuple[np.ndarray, int]:
    height, width, count = pixels.shape
    with settings(one_thread=True), MemoryFile(ext=".jp2" if driver == "JP2OpenJPEG" else ".tif") as file:
        with file.open(driver, width, height, count, None, Affine.scale(2), pixels.dtype, **options) as target:
            target.write(pixels.transpose(2, 0, 1))
        with file.open() as coded:
            return coded.read().transpose(1, 2, 0), len(file)
