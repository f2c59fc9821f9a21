"""Adding the tags that GDAL cannot write, such as EXIF and GPS, to a COG without breaking its layout.

A COG's first directory must stay at the start of the file. So GDAL is given a filler among its own metadata, which it
stores right behind that directory, and the directory then grows into the filler's place.
"""

import re
from pathlib import Path

from ...read.metadata.tiff_directory import ASCII, Directory, Field, Tiff, serialise

_GDAL_METADATA, _FILLER = 42112, "OTO_FILLER"
_FILLER_ITEM = re.compile(rf' *<Item name="{_FILLER}">x*</Item>\n?'.encode())
_TILE_ARRAYS = (324, 325)
_FOR_ALIGNMENT = 256


def filler_for(tags: Directory) -> dict[str, str]:
    """The metadata item that makes room for these tags."""
    return {_FILLER: "x" * (len(serialise(tags, 0, is_big=True)) + _FOR_ALIGNMENT)} if tags else {}


def add(path: Path, tags: Directory) -> None:
    """Replaces the filler by the tags that the file lacks. If the user has turned metadata off, there is none."""
    with path.open("r+b") as file:
        tiff = Tiff(file)
        own, following = tiff.directory(tiff.first, lambda tag: tag not in _TILE_ARRAYS)
        metadata = own.get(_GDAL_METADATA)
        if not isinstance(metadata, Field) or not metadata.data or not _FILLER_ITEM.search(metadata.data):
            return
        end, text = metadata.offset + metadata.length, _FILLER_ITEM.sub(b"", metadata.data)
        for tag, value in own.items():
            if isinstance(value, Field) and value.offset >= end:
                own[tag] = value._replace(data=None)
        own[_GDAL_METADATA] = Field(ASCII, len(text), text)
        file.seek(tiff.first)
        file.write(serialise(tags | own, tiff.first, tiff.is_big, following).ljust(end - tiff.first, b"\0"))
