"""Damage that makes a .jpg's decoder finish early. GDAL stops at the last row, so libjpeg never reports it."""

import mmap
import re
from functools import lru_cache
from pathlib import Path

from ..errors import SourceError
from ..read.access import settings
from ..read.failures import corrupt_jpeg_allowed
from ..read.hooks.reports import GDAL_ERRORS
from ..read.opening import open_raster
from ..read.raster import Raster
from . import jpeg_header

_MARKER = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_END_OF_IMAGE = b"\xff\xd9"
# Some cameras pad the data, with zeros or with a few other bytes.
_HARMLESS_BYTES = 16
_HAS_AN_EIGHTH = 1024
_ONLY_THE_STREAM = {"GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE", "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR"}


@lru_cache(maxsize=64)
def check_no_leftovers(raster: Raster) -> None:
    """Refuses a local .jpg whose last row can be decoded without its last bytes."""
    if not Path(raster.name).is_file() or corrupt_jpeg_allowed() or not (end := _end_of_only_scan(raster.name)):
        return
    name = f"/vsisubfile/0_{end - _HARMLESS_BYTES},{raster.name}"
    # At an eighth of the size, little but the entropy coding is decoded.
    options = {"OVERVIEW_LEVEL": "2"} if max(raster.shape) >= _HAS_AN_EIGHTH else {}
    try:
        with settings(one_thread=True, **_ONLY_THE_STREAM), open_raster(name, options) as cut:
            cut.read(1, window=((cut.height - 1, cut.height), (0, 1)))
    except (SourceError, *GDAL_ERRORS):
        return
    raise SourceError(f"{raster.label} is damaged (Corrupt JPEG data: extraneous bytes after the last block)")


def _end_of_only_scan(name: str) -> int | None:
    """Where the data ends. None if there are several scans, all of which libjpeg reads to their ends."""
    with Path(name).open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            jpeg_header.parse(file)
        except jpeg_header.JpegHeaderError:
            return None
        if not (marker := _MARKER.search(data, file.tell())) or marker[0] != _END_OF_IMAGE:
            return None
        end = marker.start()
        while data[end - 1] in (0x00, 0xFF):
            end -= 1
        return end
