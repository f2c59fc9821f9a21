"""The .jp2 format, with its georeferencing and tags in boxes."""

import math
import re
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from rasterio.enums import ColorInterp

from ...detect.mark import SIGNATURE
from ...read.raster import BITS_TAG, Raster
from .. import gdal_copy, quality
from ..metadata import Layout
from ..quality import Setting, Trial, Window
from . import containers, sidecars
from .base import Encoder, gdal_round_trip, given_quality

_DRIVER = "JP2OpenJPEG"
LOSSLESS = {"QUALITY": "100", "REVERSIBLE": "YES"}
_LADDER = [{"QUALITY": f"{share:.3g}"} for share in np.geomspace(0.5, 50, 100)]
# Each tile gets the same rate, so tiles like the sample windows come out like them. But each also takes memory.
_SIDES, _USUAL_TILES, _MOST_TILES = (256, 512, 1024, 2048), 4096, 65_535
_RESOLUTIONS = 6


class Jpeg2000(Encoder):
    name = "JPEG 2000"

    def __init__(self, raster: Raster, shape: tuple[int, int], options: Mapping[str, object]) -> None:
        super().__init__(raster, shape, options)
        self._require(raster.dtype in ("uint8", "uint16", "int16"), "integers of up to 16 bits")
        self._require(_count(shape, _SIDES[-1]) <= _MOST_TILES, f"at most {_MOST_TILES:,} tiles of {_SIDES[-1]} px")
        self._side = next((side for side in _SIDES if _count(shape, side) <= _USUAL_TILES), _SIDES[-1])
        self._fixed: Setting = {}
        if given := given_quality(options):
            self.ladders = [[{"QUALITY": f"{given:g}"}]]
        elif not raster.alpha_bands and ColorInterp.palette not in raster.colours:  # Those must stay exact.
            self.ladders = [_LADDER]

    def prepare(self, layout: Layout) -> list[str]:
        self._fixed = {"COMMENT": (SIGNATURE.decode() + layout.mark).upper()}
        if bits := layout.vrt.findtext(f"Metadata/MDI[@key='{BITS_TAG}']"):
            self._fixed["NBITS"] = bits
        if self.options:
            gdal_copy.try_options(_DRIVER, self.options, layout.vrt, ".jp2", _SIDES[0])
        return list(layout.not_kept)

    def round_trip(self, pixels: np.ndarray, setting: Setting) -> tuple[np.ndarray, int]:
        bare = {"GMLJP2": "NO", "GeoJP2": "NO"}
        return gdal_round_trip(pixels, _DRIVER, self._options(pixels.shape[:2], 2 * _SIDES[0], setting) | bare)

    def choose(self, windows: Sequence[Window]) -> Trial:
        """The lossy filter leaves some noise at any rate, which a fine source or a plain copy cannot afford."""
        trial = super().choose(windows)
        if "QUALITY" in self.options or (0 < trial.lost <= quality.WORTH_CODING and trial.worst <= 1):
            return trial
        return quality.choose(windows, [[LOSSLESS]], self.round_trip)

    def is_lossless(self, setting: Setting) -> bool:
        return LOSSLESS.items() <= ((setting or LOSSLESS) | self.options).items()

    def describe(self, setting: Setting) -> str:
        return "lossless JPEG 2000" if self.is_lossless(setting) else super().describe(setting)

    def write(self, layout: Layout, result: Path, setting: Setting) -> None:
        options = {"CODEC": "JP2", "WRITE_METADATA": "YES"} | self._options(self.shape, self._side, setting)
        gdal_copy.copy(layout.vrt, result, _DRIVER, options)
        if layout.mirrored and layout.whole_file:
            new, original = (containers.parts_of(file, is_png=False) for file in (result, layout.whole_file))
            kinds = (b"jp2c",) if _pixels_in(new) == _pixels_in(original) else (b"jp2c", b"jp2h")
            coded = {part.kind: part for part in new if part.kind in kinds}
            containers.assemble([coded.get(part.kind, part) for part in original], result)
        else:
            sidecars.write_mask(layout.vrt, result)
            if exif := layout.exif:
                with result.open("ab") as file:
                    file.write(struct.pack(">I4s16s", 24 + len(exif), b"uuid", b"JpgTiffExif->JP2") + exif)

    def _options(self, shape: tuple[int, ...], side: int, setting: Setting) -> Setting:
        rows, columns = (_tile_side(length, side) for length in shape)
        resolutions = min(_RESOLUTIONS, min(*shape, rows, columns).bit_length())
        tiling = {"BLOCKYSIZE": str(rows), "BLOCKXSIZE": str(columns), "RESOLUTIONS": str(resolutions)}
        return tiling | self._fixed | (setting or LOSSLESS) | self.options


def _pixels_in(boxes: list[containers.Part]) -> tuple[bytes, bool]:
    """The size and the bit depth that a file's header states, and whether its bands are luma and chroma."""
    header = next((box.head(256) for box in boxes if box.kind == b"jp2h"), b"")
    return header.partition(b"ihdr")[2][:11], bool(re.search(rb"colr\x01..\0\0\0\x12", header, re.DOTALL))


def _count(shape: tuple[int, int], side: int) -> int:
    return math.prod(math.ceil(length / side) for length in shape)


def _tile_side(length: int, side: int) -> int:
    """A side that leaves no sliver at the edge, whose share of the bytes would go on its headers."""
    return next(
        (each for each in range(side, 2 * side, 8) if length <= each or not 0 < length % each < side // 4), side
    )
