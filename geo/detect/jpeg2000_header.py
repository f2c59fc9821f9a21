"""Reads the main header of a JPEG 2000 codestream (ITU-T T.800, annexes A and I), bare, in a JP2 or in a NITF."""

import io
import struct
from dataclasses import dataclass
from typing import BinaryIO

from rasterio.io import DatasetReader

from oto_tf.codecs import JPEG2000
from oto_tf.errors import OtoError
from oto_tf.geometry import Box

from ..read.access import open_bytes, stored_file
from . import mark, nitf

_START = b"\xff\x4f\xff\x51"  # SOC, then SIZ
_COD, _COM, _SOT = 0xFF52, 0xFF64, 0xFF90
_JP2_SIGNATURE = b"\x00\x00\x00\x0cjP  "
_MAX_PARTS = 10_000  # Boxes or marker segments before the one that we want. Real files have a handful.


class HeaderError(OtoError):
    """A JPEG 2000 header cannot be read."""


@dataclass(frozen=True)
class Codestream:
    """What a main header says. Pairs are (rows, columns).

    Attributes:
        shape: The size of the image.
        offset: Where it starts on the canvas. The wavelet grid starts at the canvas's corner, whatever the tiles.
        tile: The first tile, in the image's pixels. The others repeat it.
        bits: The depth of each component.
        subsampled: Whether a component has fewer samples than the image has pixels.
        levels: Wavelet levels.
        reversible: Whether the filter is the 5/3.
        colour_transform: Whether components 1 to 3 are coded as luma and chroma.
        length: The codestream's size in bytes.
        mark: Our mark, if we wrote it.
    """

    shape: tuple[int, int]
    offset: tuple[int, int]
    tile: Box
    bits: tuple[int, ...]
    subsampled: bool
    levels: int
    reversible: bool
    colour_transform: bool
    length: int
    mark: str = ""

    @property
    def bits_per_sample(self) -> float:
        return 8 * self.length / (self.shape[0] * self.shape[1] * len(self.bits))

    @property
    def codec(self) -> JPEG2000:
        """The codec, not yet measured."""
        ratio = sum(self.bits) / len(self.bits) / self.bits_per_sample
        return JPEG2000(
            max(1.0, float(f"{ratio:.3g}")),
            reversible=self.reversible,
            levels=self.levels,
            # GDAL turns subsampled luma and chroma into RGB, though the codestream has no transform of its own.
            colour_transform=None if self.subsampled or len(self.bits) < 3 else self.colour_transform,
            bits=None if max(self.bits) in (8, 16, 32) else max(self.bits),
        )

    @property
    def origin(self) -> tuple[int, int]:
        """The first pixel that lies on the codec's grid."""
        grid = self.codec.grid
        return -self.offset[0] % grid, -self.offset[1] % grid


def read_header(dataset: DatasetReader) -> Codestream | None:
    """The header behind an open raster, or None if that is not JPEG 2000."""
    in_nitf = dataset.driver == "NITF" and dataset.tags().get("NITF_IC") in ("C8", "M8")
    if not in_nitf and not dataset.driver.startswith("JP2"):
        return None
    with open_bytes(stored_file(dataset)) as file:
        return parse(file, nitf.image_number(dataset.name))


def parse(file: BinaryIO, image: int = 0) -> Codestream:
    """Reads the header from a seekable file. `image` picks one of a NITF's images.

    Raises:
        HeaderError: The file is cut short, or is not JPEG 2000.
    """
    start, stop = 0, file.seek(0, io.SEEK_END)
    try:
        if _read(file, 0, 9) in nitf.SIGNATURES:
            start, stop = nitf.image_span(file, image)
        if _read(file, start, 8) == _JP2_SIGNATURE:
            start, stop = _codestream_box(file, start, stop)
        return _main_header(file, start, stop)
    except (struct.error, ValueError) as error:
        raise HeaderError(f"The JPEG 2000 header is damaged or cut short: {error}") from None


def _read(file: BinaryIO, position: int, length: int) -> bytes:
    file.seek(position)
    return file.read(length)


def _codestream_box(file: BinaryIO, start: int, stop: int) -> tuple[int, int]:
    for _ in range(_MAX_PARTS):
        length, name, long_length = struct.unpack(">I4sQ", _read(file, start, 16))
        content = start + (16 if length == 1 else 8)
        end = min(stop, start + {0: stop, 1: long_length}.get(length, length))
        if name == b"jp2c":
            return content, end
        if not content <= end < stop:
            break
        start = end
    raise ValueError("there is no codestream box")


def _main_header(file: BinaryIO, start: int, stop: int) -> Codestream:
    if stop <= start or _read(file, start, 4) != _START:
        raise ValueError("the codestream does not start with its size")
    length, right, bottom, left, top, width, height, x, y, count = struct.unpack(">H2x8IH", file.read(38))
    components = list(struct.iter_unpack("BBB", file.read(3 * count)))
    bits = tuple((depth & 0x7F) + 1 for depth, _, _ in components)
    if right <= left or bottom <= top or not width * height or not 0 < count == len(bits) or max(bits) > 38:
        raise ValueError("its size or depth is impossible")

    position = start + 4 + length
    for _ in range(_MAX_PARTS):
        marker, length = struct.unpack(">HH", _read(file, position, 4))
        if marker in (_COD, _SOT):
            break
        position += 2 + length
    if marker != _COD:
        raise ValueError("it has no coding style")
    colour_transform, levels, transform = struct.unpack(">4xBB3xB", file.read(10))
    if levels > 32:
        raise ValueError(f"it claims {levels} wavelet levels")
    return Codestream(
        shape=(bottom - top, right - left),
        offset=(top, left),
        tile=Box(0, 0, height, width).moved(y - top, x - left),
        bits=bits,
        subsampled=any((across, down) != (1, 1) for _, across, down in components),
        levels=levels,
        reversible=transform == 1,
        colour_transform=colour_transform == 1,
        length=stop - start,
        mark=_mark(file, position),
    )


def _mark(file: BinaryIO, position: int) -> str:
    """Our mark, from the first comment in the rest of the main header."""
    for _ in range(_MAX_PARTS):
        marker, length = struct.unpack(">HH", _read(file, position, 4).ljust(4, b"\0"))
        if marker in (_COM, _SOT) or length < 2:
            break
        position += 2 + length
    comment = file.read(length - 2)[2:] if marker == _COM and length > 2 else b""
    # rasterio writes it in capitals.
    tags = mark.tags_in(mark.after(mark.SIGNATURE.upper(), comment))
    return mark.text_of({key: value.lower() for key, value in tags.items()})
