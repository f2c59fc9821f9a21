"""Finding an image's compressed data inside a NITF 2.0, NITF 2.1 or NSIF file."""

import io
import re
import struct
from typing import BinaryIO

from ..read.signatures import JP2_START, JPEG_START

SIGNATURES = (b"NITF02.10", b"NSIF01.00", b"NITF02.00")
_HEADER_LENGTH_AT = 354
# In version 2.0, this downgrading code adds a field before the lengths.
_DOWNGRADE_AT, _BY_EVENT, _EVENT_LENGTH = 280, b"999998", 40
_STREAM_STARTS = (b"\xff", JP2_START)
_ABSENT, _PIECE = 0xFFFFFFFF, 2**20


def image_number(name: str) -> int:
    """The image's number in GDAL's name for a raster."""
    part = re.match(r"NITF_IM:(\d+):", name, re.IGNORECASE)
    return int(part[1]) if part else 0


def image_span(file: BinaryIO, image: int) -> tuple[int, int]:
    """Where an image's data starts and stops.

    Raises:
        ValueError: The header is damaged.
    """
    return _layout(file, image)[1:]


def first_stream(file: BinaryIO, image: int) -> int:
    """Where an image's first JPEG stream starts. Fill bytes may come before it."""
    file.seek(start := image_span(file, image)[0])
    return start + max(file.read(_PIECE).find(JPEG_START), 0)


def block_streams(file: BinaryIO, image: int, count: int) -> list[int | None]:
    """Where each of `count` blocks' JPEG streams starts; None for one that is masked or cannot be found."""
    table, start, stop = _layout(file, image)
    file.seek(table + 4)
    if table < start and (lengths := struct.unpack(">3H", file.read(6)))[0]:
        file.seek(-(-lengths[2] // 8), io.SEEK_CUR)
        offsets = (int.from_bytes(file.read(4)) for _ in range(count))
        return [None if offset == _ABSENT else start + offset for offset in offsets]
    found: list[int | None] = []
    for at in range(start, stop, _PIECE):
        file.seek(at)
        piece = file.read(min(_PIECE + len(JPEG_START) - 1, stop - at))
        found += [at + match.start() for match in re.finditer(JPEG_START, piece)]
    return (found + [None] * count)[:count]


def _layout(file: BinaryIO, image: int) -> tuple[int, int, int]:
    """The start of an image's table of masked blocks, if any, and its data's start and stop.

    The file header lists each subheader's and image's length, as digits.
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
    first = file.read(6)
    return start, start + (0 if first.startswith(_STREAM_STARTS) else int.from_bytes(first[:4])), min(stop, size)
