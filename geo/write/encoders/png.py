"""The .png format, which is lossless. GDAL writes the header, but would compress the pixels on one core."""

import struct
import zlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from copy import deepcopy
from pathlib import Path

import numpy as np

from oto_tf.inference.restoration import threads_for

from ...detect.mark import tags_in
from ...errors import DestinationError
from ...read.raster import Raster
from .. import gdal_copy
from ..metadata import Layout
from ..quality import Setting
from . import containers, sidecars
from .base import Encoder
from .containers import png_chunk

_LARGEST_SIDE = 1_000_000  # libpng reads no more.
_STRIP_PIXELS, _AVERAGE_FILTER = 2**19, 3
_ZLIB_START, _EMPTY_LAST_BLOCK = b"\x78\x01", b"\x03\x00"


class Png(Encoder):
    name = "PNG"

    def __init__(self, raster: Raster, shape: tuple[int, int], options: Mapping[str, object]) -> None:
        super().__init__(raster, shape, options)
        # A reader would take any second or fourth band for alpha.
        plain = len(raster.image_bands) in (1, 3) and raster.alpha_bands in ([], [raster.count - 1])
        self._require(plain and raster.dtype in ("uint8", "uint16"), "one or three bands and alpha, of 8 or 16 bits")
        self._require(max(shape) <= _LARGEST_SIDE, f"at most {_LARGEST_SIDE:,} px each way")
        if self.options not in ({}, *({"ZLEVEL": str(level)} for level in range(10))):
            raise DestinationError(f"The only creation option of a .png is ZLEVEL, 0 to 9. Received: {self.options}")

    def round_trip(self, pixels: np.ndarray, setting: Setting) -> tuple[np.ndarray, int]:
        return pixels, len(self._deflated(_filtered(pixels, np.zeros_like(pixels[:1]))))

    def write(self, layout: Layout, result: Path, setting: Setting) -> None:
        added = [png_chunk(b"tEXt", f"{key}\0{value}".encode()) for key, value in tags_in(layout.mark).items()]
        corner = deepcopy(layout.vrt)
        corner.attrib = {"rasterXSize": "1", "rasterYSize": "1"}
        corner[:] = [child for child in corner if child.tag != "MaskBand"]
        gdal_copy.copy(corner, result, "PNG", {})
        parts = containers.parts_of(result, is_png=True)
        header = png_chunk(b"IHDR", struct.pack(">II", *self.shape[::-1]) + parts[1].head(21)[16:])
        if layout.mirrored and layout.whole_file:
            parts = containers.parts_of(layout.whole_file, is_png=True)
            parts = [part for part in parts if part.head(12)[4:] != b"tEXtOTO_"]
        else:
            added += [png_chunk(b"eXIf", layout.exif)] if layout.exif else []
            added += [png_chunk(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + layout.xmp)] if layout.xmp else []
            sidecars.write_georeferencing(layout.vrt, result, own=("ColorTable",))
            sidecars.write_mask(layout.vrt, result)

        def pieces() -> Iterator[containers.Part | bytes]:
            yield parts[0]
            yield from (header, *added)
            for part in parts[2:]:
                if part.kind == b"IDAT":
                    yield from (png_chunk(b"IDAT", each) for each in self._stream(strips))
                else:
                    yield part

        with closing(gdal_copy.strips(layout.vrt, max(_STRIP_PIXELS // self.shape[1], 1))) as strips:
            containers.assemble(pieces(), result)

    def _stream(self, strips: Iterator[np.ndarray]) -> Iterator[bytes]:
        """One zlib stream, whose strips are compressed side by side."""
        checksum, threads = zlib.adler32(b""), threads_for([])

        def filtered() -> Iterator[np.ndarray]:
            nonlocal checksum
            above = np.zeros((1, self.shape[1], self.raster.count), self.raster.dtype)
            for strip in strips:
                rows, above = _filtered(strip, above), strip[-1:]
                checksum = zlib.adler32(rows.data, checksum)
                yield rows

        yield _ZLIB_START
        with ThreadPoolExecutor(threads) as pool:
            yield from pool.map(self._deflated, filtered(), buffersize=threads + 1)
        yield _EMPTY_LAST_BLOCK + checksum.to_bytes(4)

    def _deflated(self, rows: np.ndarray) -> bytes:
        # Filtered imagery repeats little, so looking only for runs is both quicker and smaller.
        strategy = zlib.Z_DEFAULT_STRATEGY if self.options else zlib.Z_RLE
        stream = zlib.compressobj(int(self.options.get("ZLEVEL", 1)), wbits=-zlib.MAX_WBITS, strategy=strategy)
        return stream.compress(rows.data) + stream.flush(zlib.Z_SYNC_FLUSH)


def _filtered(pixels: np.ndarray, above: np.ndarray) -> np.ndarray:
    """Rows in which each byte is less the mean of those to its left and above it, after the filter's number."""
    stored = np.concatenate([above, pixels]).astype(pixels.dtype.newbyteorder(">"), order="C", copy=False)
    rows, step = stored.view("uint8").reshape(len(stored), -1), pixels[0, 0].nbytes
    sums = rows[:-1].astype("uint16")
    sums[:, step:] += rows[1:, :-step]
    result = np.full((len(pixels), 1 + rows.shape[1]), _AVERAGE_FILTER, "uint8")
    np.subtract(rows[1:], (sums >> 1).astype("uint8"), out=result[:, 1:])
    return result
