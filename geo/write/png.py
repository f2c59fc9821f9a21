"""The .png format, which is lossless."""

from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path

import numpy as np

from ..detect.mark import tags_in
from ..read.raster import Raster
from . import containers, gdal_copy, sidecars
from .containers import png_chunk
from .encoder import Encoder, gdal_round_trip
from .metadata import Layout
from .quality import Setting

_LARGEST_SIDE = 1_000_000  # libpng reads no more.
_DEFAULTS = {"ZLEVEL": "1"}  # On imagery, higher levels are much slower and hardly smaller.


class Png(Encoder):
    name = "PNG"

    def __init__(self, raster: Raster, shape: tuple[int, int], options: Mapping[str, object]) -> None:
        super().__init__(raster, shape, options)
        # A reader would take any second or fourth band for alpha.
        plain = len(raster.image_bands) in (1, 3) and raster.alpha_bands in ([], [raster.count - 1])
        self._require(plain and raster.dtype in ("uint8", "uint16"), "one or three bands and alpha, of 8 or 16 bits")
        self._require(max(shape) <= _LARGEST_SIDE, f"at most {_LARGEST_SIDE:,} px each way")

    def prepare(self, layout: Layout) -> list[str]:
        if self.options:
            gdal_copy.try_options("PNG", self.options, layout.vrt)
        return list(layout.not_kept)

    def round_trip(self, pixels: np.ndarray, setting: Setting) -> tuple[np.ndarray, int]:
        return gdal_round_trip(pixels, "PNG", _DEFAULTS | self.options)

    def write(self, layout: Layout, result: Path, setting: Setting) -> None:
        unmasked = deepcopy(layout.vrt)
        unmasked[:] = [child for child in unmasked if child.tag != "MaskBand"]
        gdal_copy.copy(unmasked, result, "PNG", _DEFAULTS | self.options)
        parts = containers.parts_of(result, is_png=True)
        added = [png_chunk(b"tEXt", f"{key}\0{value}".encode()) for key, value in tags_in(layout.mark).items()]
        if layout.mirrored and layout.whole_file:
            coded = {part.kind: part for part in parts if part.kind in (b"IHDR", b"IDAT")}
            original = containers.parts_of(layout.whole_file, is_png=True)
            parts = [coded.get(part.kind, part) for part in original if part.head(12)[4:] != b"tEXtOTO_"]
        else:
            added += [png_chunk(b"eXIf", layout.exif)] if layout.exif else []
            added += [png_chunk(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + layout.xmp)] if layout.xmp else []
            sidecars.write_georeferencing(layout.vrt, result, own=("ColorTable",))
            sidecars.write_mask(layout.vrt, result)
        containers.assemble([*parts[:2], *added, *parts[2:]], result)
