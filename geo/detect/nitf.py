"""Finding an image's compressed data inside a NITF 2.0, NITF 2.1 or NSIF file."""

import io
import re
from typing import BinaryIO

SIGNATURES = (b"NITF02.10", b"NSIF01.00", b"NITF02.00")
_HEADER_LENGTH_AT = 354
# In version 2.0, this downgrading code adds a field before the lengths.
_DOWNGRADE_AT, _BY_EVENT, _EVENT_LENGTH = 280, b"999998", 40
_STREAM_STARTS = (b"\xff", b"\x00\x00\x00\x0cjP")


def image_number(name: str) -> int:
    """The image's number in GDAL's name for a raster."""
    part = re.match(r"NITF_IM:(\d+):", name, re.IGNORECASE)
    return int(part[1]) if part else 0


def image_span(file: BinaryIO, image: int) -> tuple[int, int]:
    """Where an image's data starts and stops. The file header lists each subheader's and image's length, as digits.

    Raises:
        ValueError: The header is damaged.
    """
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    header = file.read(_HEADER_LENGTH_AT + _EVENT_LENGTH + 9 + 16 * (image + 1))
    has_event = header.startswith(b"NITF02.00") and header.startswith(_BY_EVENT, _DOWNGRADE_AT)
    fields = header[_HEADER_LENGTH_AT + _EVENT_LENGTH * has_event :]
    stop, count = int(fields[:6]), int(fields[6:9])
    if image >= count:
        raise ValueError(f"the NITF has {count} images")
    for at in range(9, 9 + 16 * (image + 1), 16):
        start = stop + int(fields[at : at + 6])
        stop = start + int(fields[at + 6 : at + 16])
    if not 0 <= start < size:
        raise ValueError("the image lies outside the NITF")
    file.seek(start)
    if not (first := file.read(6)).startswith(_STREAM_STARTS):  # A table of masked blocks, which gives its length.
        start += int.from_bytes(first[:4])
    return start, min(stop, size)
