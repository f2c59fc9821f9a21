"""What a file holds that GDAL does not hand over: EXIF and other TIFF tags, and further images and layers."""

import io
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import BinaryIO

from PIL import Image

from ..access import is_virtual, no_warning, open_bytes, stored_file
from ..prj import has_unusable_prj
from ..raster import Raster
from .tiff_directory import ASCII, BYTE, MP_ENTRIES, SHORT, Directory, Field, Tiff

# These tags say how the pixels are stored, point into the file, or reach the result through GDAL.
_STORAGE = {*range(254, 267), 273, *range(277, 282), 284, *range(288, 294), 297, 301, *range(317, 348), 351}
_STORAGE |= {*range(400, 436), *range(512, 533), 559, *range(32995, 32999), 50674, 50740, 50908}
_THROUGH_GDAL = {700, 33550, 33920, 33922, 34264, 34675, 34735, 34736, 34737, 42112, 42113, 50844}
_PHOTOSHOP, _PHOTOSHOP_LAYERS = 34377, 37724
_NOT_COPIED = _STORAGE | _THROUGH_GDAL | {_PHOTOSHOP_LAYERS}
# libtiff reports an error for any other orientation or unit of resolution, though cameras write them.
_HIGHEST = {274: 8, 296: 3}
_EXIF_START, _JP2_EXIF_START, _PHOTOSHOP_START = b"Exif\0\0", b"JpgTiffExif->JP2", b"Photoshop 3.0\0"
_MP_PREVIEW = 1


@dataclass
class Embedded:
    """What a file holds beside its pixels.

    Attributes:
        tags: The TIFF tags that describe the picture, with the EXIF and GPS directories.
        others: What else is in the file, which no result can hold, as nouns.
        in_sidecars: The same for the files beside it.
    """

    tags: Directory = field(default_factory=dict)
    others: list[str] = field(default_factory=list)
    in_sidecars: list[str] = field(default_factory=list)

    @property
    def not_kept(self) -> list[str]:
        return [*self.in_sidecars, *self.others]


def embedded_in(raster: Raster) -> Embedded:
    found = Embedded()
    with raster.dataset() as dataset:
        if has_unusable_prj(dataset):
            found.in_sidecars.append("the .prj, which holds no WKT")
        if raster.stamp:
            found.in_sidecars += _catalogue_records(raster.name)
        if raster.driver not in _READERS:
            return found
        name = stored_file(dataset)
        offset = int(dataset.get_tag_item("IFD_OFFSET", "TIFF", bidx=1) or 0) if raster.driver == "GTiff" else 0
    try:
        with suppress(FileNotFoundError), open_bytes(name) as file:
            _READERS[raster.driver](found, file, offset)
    except ValueError, struct.error:
        found.others.append("damaged EXIF tags")
    return found


def vector_layers(raster: Raster) -> list[str]:
    """The vector layers of a GeoPackage that was named as a whole."""
    if raster.driver != "GPKG" or not (raster.stamp or is_virtual(raster.name)):
        return []
    import pyogrio

    # pyogrio does not open one that has none, and its warnings would quote a signed URL.
    with suppress(RuntimeError), no_warning(RuntimeWarning):
        return [name for name, _ in pyogrio.list_layers(raster.name)]
    return []


def _catalogue_records(file: str) -> list[str]:
    """The metadata that ArcGIS and QGIS keep beside a file, which GDAL does not read."""
    names = f"{file}.xml", f"{os.path.splitext(file)[0]}.qmd"  # noqa: PTH122
    return [f"the metadata in {os.path.basename(name)}" for name in names if os.path.isfile(name)]  # noqa: PTH113, PTH119


def _from_tiff(found: Embedded, file: BinaryIO, offset: int = 0) -> None:
    tiff = Tiff(file)
    tags, _ = tiff.directory(offset or tiff.first, lambda tag: tag not in _NOT_COPIED)
    if _PHOTOSHOP_LAYERS in tags:
        found.others.append("Photoshop layers")
    for tag, value in tags.items():
        if isinstance(value, Field) and (data := value.data) is not None:
            number = int.from_bytes(data, "little")
            if not value.length or (tag in _HIGHEST and not 1 <= number <= _HIGHEST[tag]):
                continue
            if tag in _HIGHEST:
                value = Field(SHORT, 1, number.to_bytes(2, "little"))
            elif value.kind == ASCII and not data.endswith(b"\0"):
                value = Field(ASCII, value.length + 1, data + b"\0")
        if tag not in _NOT_COPIED:
            found.tags.setdefault(tag, value)


def _from_exif(found: Embedded, block: bytes) -> None:
    _from_tiff(found, io.BytesIO(block.removeprefix(_EXIF_START)))


def _from_jpeg(found: Embedded, file: BinaryIO, _: int) -> None:
    resources = b""
    file.seek(2)
    while len(header := file.read(4)) == 4 and header[0] == 0xFF and header[1] != 0xDA:
        if header[1] == 0xFF:  # A fill byte.
            file.seek(-3, io.SEEK_CUR)
            continue
        content = file.read(max(int.from_bytes(header[2:]) - 2, 0))
        if content.startswith(_EXIF_START):
            _from_exif(found, content)
        elif content.startswith(_PHOTOSHOP_START):
            resources += content.removeprefix(_PHOTOSHOP_START)
        elif content.startswith(b"MPF\0"):
            found.others += _further_images(_count_pictures(content[4:]))
    if resources:  # They hold the IPTC caption and credits.
        found.tags[_PHOTOSHOP] = Field(BYTE, len(resources), resources)


def _count_pictures(index: bytes) -> int:
    """The pictures in a multi-picture JPEG, without previews."""
    tiff = Tiff(io.BytesIO(index))
    entries = tiff.directory(tiff.first, lambda _: True)[0].get(MP_ENTRIES)
    data = entries.data if isinstance(entries, Field) and entries.data else b""
    kinds = struct.iter_unpack(f"{'<' if index.startswith(b'II') else '>'}I12x", data)
    return sum(kind >> 16 & 0xFF != _MP_PREVIEW for (kind,) in kinds)


def _from_png(found: Embedded, file: BinaryIO, _: int) -> None:
    for kind, size in _chunks(file, 8, ">I4s", lambda size: size + 4):
        if kind == b"eXIf":
            _from_exif(found, file.read(size))
        elif kind == b"acTL":
            found.others += _further_images(int.from_bytes(file.read(4)))


def _from_webp(found: Embedded, file: BinaryIO, _: int) -> None:
    for kind, size in _chunks(file, 12, "<4sI", lambda size: size + size % 2):
        if kind == b"EXIF":
            _from_exif(found, file.read(size))


def _from_jp2(found: Embedded, file: BinaryIO, _: int) -> None:
    if file.read(8)[4:] != b"jP  ":
        return
    for kind, size in _chunks(file, 0, ">I4s", lambda size: size - 8):
        if kind == b"uuid" and file.read(16) == _JP2_EXIF_START:
            _from_exif(found, file.read(size - 24))


def _from_gif(found: Embedded, file: BinaryIO, _: int) -> None:
    with suppress(OSError, Image.DecompressionBombError):
        found.others += _further_images(getattr(Image.open(file), "n_frames", 1))


def _chunks(file: BinaryIO, start: int, header: str, to_next: Callable[[int], int]) -> Iterator[tuple[bytes, int]]:
    """The type and stated size of each chunk or box, with the file placed at its content."""
    end = file.seek(0, io.SEEK_END)
    while start + 8 <= end:
        file.seek(start)
        kind, size = sorted(struct.unpack(header, file.read(8)), key=lambda part: isinstance(part, int))
        if not 0 <= to_next(size) <= end - start:
            return
        yield kind, size
        start += 8 + to_next(size)


def _further_images(count: int) -> list[str]:
    return [f"{count - 1} further image{'s' * (count > 2)}"] if count > 1 else []


_READERS: dict[str, Callable[[Embedded, BinaryIO, int], None]] = {
    "GTiff": _from_tiff,
    "JPEG": _from_jpeg,
    "PNG": _from_png,
    "WEBP": _from_webp,
    "JP2OpenJPEG": _from_jp2,
    "GIF": _from_gif,
}
