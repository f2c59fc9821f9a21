"""Encoding JPEG with full chroma, and putting it among the segments of another stream (ITU-T T.81, annex B).

GDAL always subsamples chroma and takes no tables, so Pillow encodes.
"""

import io
import re
import struct
from collections.abc import Iterable, Iterator
from functools import partial
from mmap import mmap
from typing import BinaryIO

import numpy as np
from PIL import Image

from oto_tf.codecs.jpeg_tables import standard_tables
from oto_tf.codecs.transforms import ZIGZAG

from ...detect import jpeg_header, mark
from ..quality import Setting
from . import jpeg_pointers

START, END = b"\xff\xd8", b"\xff\xd9"
STRIP_MULTIPLE = 64
"""Restart markers count to 8, so strips of a multiple of 8 rows of blocks can be joined."""
# One step for all coefficients gives the least error for its size.
LADDER = [{"STEP": f"{step:.2g}"} for step in np.geomspace(32, 1, 31)]
_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd8\xff]")
_METADATA = {*range(0xE0, 0xF0), 0xFE}
_FRAME, _SCAN, _LAST_RESTART = 0xC0, 0xDA, b"\xff\xd7"
_ADOBE, _ADOBE_TRANSFORM, _MULTI_PICTURE, _EXIF = b"Adobe", 15, b"MPF\0", b"Exif\0\0"
_PIECE, _PREVIEW_HEADER = 2**22, 40
Bytes = bytes | mmap


def encode(pixels: np.ndarray, setting: Setting) -> bytes:
    """A whole stream, from (height, width, 1 or 3)."""
    plain = _save(pixels, setting)
    # Pillow's buffer for optimised codes holds a byte for each pixel.
    return _save(pixels, setting, optimize=True) if len(plain) < pixels[..., 0].size else plain


def round_trip(pixels: np.ndarray, setting: Setting) -> tuple[np.ndarray, int]:
    data = _save(pixels, setting)
    return np.atleast_3d(np.asarray(Image.open(io.BytesIO(data)))), len(data)


def encode_strips(strips: Iterable[np.ndarray], height: int, setting: Setting) -> Iterator[bytes]:
    """The pieces of one stream, of which the first holds the header. Only one strip is in memory."""
    for number, strip in enumerate(strips):
        data = bytearray(_save(strip, setting, restart_marker_rows=1))
        spans = {data[start + 1]: (start, stop) for start, stop in _segments(bytes(data))}
        struct.pack_into(">H", data, spans[_FRAME][0] + 5, height)
        yield _LAST_RESTART + data[spans[_SCAN][1] : -2] if number else bytes(data[:-2])
    yield END


def segment(marker: int, content: bytes) -> bytes:
    return struct.pack(">BBH", 0xFF, marker, len(content) + 2) + content


def rewrap(source: Bytes, coded: Iterable[bytes] | None, text: str, target: BinaryIO) -> None:
    """Writes the source's metadata and trailer around another stream's pixels, or its own, and adds our mark."""
    spans = list(_segments(source))
    end = spans[-1][1] if source[spans[-1][0] : spans[-1][1]] == END else len(source)
    pieces = iter(coded or ())
    first = source if coded is None else next(pieces)
    tables = jpeg_header.parse(io.BytesIO(first) if isinstance(first, bytes) else first).tables  # type: ignore[arg-type]
    target.write(START)
    pointing = []
    for start, stop in spans:
        part = bytearray(source[start:stop])
        if part[1] in _METADATA and not part.startswith(mark.SIGNATURE, 4):
            if coded is not None and part.startswith(_ADOBE, 4) and len(part) > _ADOBE_TRANSFORM:
                part[_ADOBE_TRANSFORM] = len(tables) == 3  # The new stream is YCbCr, whatever the old one was.
            for name in (_MULTI_PICTURE, _EXIF):
                if part.startswith(name, 4):
                    skipped = 4 + len(name)
                    pointing.append((name, start + skipped, target.tell() + skipped, part[skipped:]))
            target.write(part)
    target.write(segment(mark.JPEG_MARKER, mark.jpeg_signature(tables) + text.encode()))
    position = len(START)
    for start, stop in spans if coded is None else _segments(first):
        if first[start + 1] in _METADATA:
            _copy(first, position, start, target)
            position = stop
    _copy(first, position, end if coded is None else len(first), target)
    target.writelines(pieces)
    growth = target.tell() - end
    _copy(source, end, len(source), target)
    if len(source) >= end + 4 and int.from_bytes(source[-4:], "little") == end:  # GDAL's mask ends with its offset.
        target.seek(-4, io.SEEK_CUR)
        target.write((end + growth).to_bytes(4, "little"))
    for name, old, new, content in pointing:
        shift = growth - (new - old)
        if name == _MULTI_PICTURE:
            jpeg_pointers.move_pictures(content, growth, shift)
        else:
            jpeg_pointers.move_previews(content, shift, partial(_starts_preview, source, end, old))
        target.seek(new)
        target.write(content)


def _starts_preview(source: Bytes, end: int, base: int, offset: int) -> bool:
    """Some makers put a header before a preview, or change its first byte."""
    return base + offset >= end and b"\xd8\xff" in source[base + offset : base + offset + _PREVIEW_HEADER]


def _segments(data: Bytes) -> Iterator[tuple[int, int]]:
    """Where each segment starts and stops, up to the end of the first picture."""
    position = len(START)
    while found := _MARKER.search(data, position):
        start, is_end = found.start(), found[0] == END
        position = start + 2 + (0 if is_end else int.from_bytes(data[start + 2 : start + 4]))
        yield start, position
        if is_end:
            return


def _copy(data: Bytes, start: int, stop: int, target: BinaryIO) -> None:
    target.writelines(data[at : min(at + _PIECE, stop)] for at in range(start, stop, _PIECE))


def _save(pixels: np.ndarray, setting: Setting, **options: object) -> bytes:
    if "QUALITY" in setting:
        tables = [list(table) for table in standard_tables(int(setting["QUALITY"]))]
    else:
        steps = np.empty(64, int)
        steps[ZIGZAG] = float(setting["STEP"]) + np.arange(64) / 64  # A fraction coarsens the highest frequencies.
        tables = [steps.tolist()]
    stream, is_grey = io.BytesIO(), pixels.shape[2] == 1
    picture = Image.fromarray(pixels[..., 0] if is_grey else pixels)
    picture.save(stream, "JPEG", qtables=tables[:1] if is_grey else tables, subsampling=0, **options)
    return stream.getvalue()
