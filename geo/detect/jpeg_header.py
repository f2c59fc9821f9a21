"""Reads the tables and the sampling of a JPEG stream (ITU-T T.81, annex B). Pillow cannot open 12-bit ones."""

import io
import struct
from dataclasses import dataclass
from functools import lru_cache
from typing import BinaryIO

import numpy as np

from oto_tf.codecs.transforms import ZIGZAG
from oto_tf.errors import OtoError

from . import mark

_SOI, _EOI, _SOS, _DQT, _JFIF, _ADOBE = 0xD8, 0xD9, 0xDA, 0xDB, 0xE0, 0xEE
_DCT_FRAMES, _LOSSLESS_FRAMES = {0xC0, 0xC1, 0xC2, 0xC9, 0xCA}, {0xC3, 0xCB, 0xF7}
_NO_LENGTH = {0x00, 0x01, _SOI, _EOI, *range(0xD0, 0xD8)}
_MAX_STEPS = 100_000


class JpegHeaderError(OtoError):
    """A JPEG header is damaged, or does not hold its tables."""


@dataclass(frozen=True)
class JpegHeader:
    """What a stream says before its first scan.

    Attributes:
        tables: Each component's 64 steps, in row-major order; none if the stream is lossless.
        sampling: Each component's (across, down) sampling factors.
        bits: The sample precision.
        ycbcr: Whether a decoder takes three components for luma and chroma.
        mark: Our mark, if we wrote the stream.
    """

    tables: tuple[tuple[int, ...], ...]
    sampling: tuple[tuple[int, int], ...]
    bits: int
    ycbcr: bool
    mark: str = ""


def parse(stream: BinaryIO, shared_tables: bytes = b"") -> JpegHeader:
    """Reads the header that starts at the stream's position. `shared_tables` is a TIFF's tables-only stream."""
    found: dict[int, bytes] = {}
    tables: dict[int, tuple[int, ...]] = {}
    for part in (io.BytesIO(shared_tables), stream) if shared_tables else (stream,):
        for marker, content in _segments(part):
            if marker == _DQT:
                tables |= _tables(content)
            else:
                found[marker] = content
    kind = next(iter(found.keys() & (_DCT_FRAMES | _LOSSLESS_FRAMES)), None)
    if kind is None or len(frame := found[kind]) < 9 or len(frame) != 6 + 3 * frame[5]:
        raise JpegHeaderError("it has no frame header")
    names, factors, selectors = frame[6::3], frame[7::3], frame[8::3]
    if kind in _DCT_FRAMES and not tables.keys() >= set(selectors):
        raise JpegHeaderError("it does not hold its quantisation tables")
    # The order in which libjpeg weighs the evidence.
    if found.get(_JFIF, b"").startswith(b"JFIF"):
        ycbcr = True
    elif (adobe := found.get(_ADOBE, b"")).startswith(b"Adobe") and len(adobe) >= 12:
        ycbcr = adobe[11] != 0
    else:
        ycbcr = names != b"RGB"
    used = tuple(tables[selector] for selector in selectors) if kind in _DCT_FRAMES else ()
    own = mark.after(mark.jpeg_signature(used), found[mark.JPEG_MARKER]) if mark.JPEG_MARKER in found else ""
    return JpegHeader(used, tuple(divmod(factor, 16) for factor in factors), frame[0], ycbcr and len(names) == 3, own)


def up_to_scan(stream: BinaryIO) -> bytes:
    """The bytes of the header that starts at the stream's position, for other streams to take their tables from."""
    start = stream.tell()
    _segments(stream)
    length = stream.tell() - start
    stream.seek(start)
    return stream.read(length)


def _segments(stream: BinaryIO) -> list[tuple[int, bytes]]:
    """The segments before the first scan. One that holds a thumbnail is passed over whole, tables and all."""
    if stream.read(2) != b"\xff\xd8":
        raise JpegHeaderError("it does not start as a JPEG stream")
    segments: list[tuple[int, bytes]] = []
    previous = 0
    for _ in range(_MAX_STEPS):
        if not (byte := stream.read(1)):
            break
        marker, after_ff, previous = byte[0], previous == 0xFF, byte[0]
        # Decoders skip stray bytes and padding between segments.
        if not after_ff or marker == 0xFF:
            continue
        if marker in (_SOS, _EOI):
            return segments
        if marker not in _NO_LENGTH:
            segments.append((marker, stream.read(max(int.from_bytes(stream.read(2)) - 2, 0))))
    raise JpegHeaderError("its header is cut short")


@lru_cache(maxsize=64)
def _tables(content: bytes) -> dict[int, tuple[int, ...]]:
    tables = {}
    while content:
        wide, index = divmod(content[0], 16)
        layout = struct.Struct(">64H" if wide else "64B")
        if len(content) <= layout.size:
            raise JpegHeaderError("a quantisation table is cut short")
        steps = np.empty(64, int)
        steps[ZIGZAG] = layout.unpack_from(content, 1)
        tables[index], content = tuple(np.maximum(steps, 1).tolist()), content[1 + layout.size :]
    return tables
