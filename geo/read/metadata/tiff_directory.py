"""A TIFF's directory of tags, as raw values. EXIF has the same structure."""

import io
import struct
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

import numpy as np

BYTE, ASCII, SHORT, LONG, LONG8 = 1, 2, 3, 4, 16
# For each type, the bytes of one number, and the numbers in one value. The types of pointers are left out.
_TYPES = {1: (1, 1), 2: (1, 1), 3: (2, 1), 4: (4, 1), 5: (4, 2), 6: (1, 1), 7: (1, 1), 8: (2, 1), 9: (4, 1)}
_TYPES |= {10: (4, 2), 11: (4, 1), 12: (8, 1), 16: (8, 1), 17: (8, 1), 129: (1, 1)}
# The EXIF and GPS directories hang from the main one, and the interoperability directory from EXIF's.
EXIF, _GPS, _INTEROPERABILITY = 34665, 34853, 40965
_CHILDREN = {None: (EXIF, _GPS), EXIF: (_INTEROPERABILITY,)}
MP_ENTRIES = 0xB002
"""In the index of a multi-picture JPEG, the tag that lists the pictures."""
_MAX_ENTRIES, _MAX_BYTES = 4096, 2**24


class Field(NamedTuple):
    """A tag's value.

    Attributes:
        kind: Its TIFF type.
        length: How many values it has.
        data: Its bytes, little-endian; None if they were not read.
        offset: Where they lie in the file; 0 if they fit in the directory.
    """

    kind: int
    length: int
    data: bytes | None
    offset: int = 0


type Directory = dict[int, Field | Directory]


class Tiff:
    """Reads the directories of a TIFF or BigTIFF. A damaged one raises ValueError or struct.error."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._size, self._budget = file, file.seek(0, io.SEEK_END), _MAX_BYTES
        if (header := self._bytes(0, 8))[:2] not in (b"II", b"MM"):
            raise ValueError("It is not a TIFF.")
        self._order, self.is_big = "<" if header.startswith(b"II") else ">", b"+" in header[2:4]
        self._count, self._word = "QQ" if self.is_big else "HI"
        self.first = self._unpack(self._word, 8 if self.is_big else 4)[0]

    def directory(self, offset: int, wanted: Callable[[int], bool], parent: int | None = None) -> tuple[Directory, int]:
        """The directory at an offset, and the offset of the next. Long values are read for `wanted` tags only."""
        word = struct.calcsize(self._word)
        (count,) = self._unpack(self._count, offset)
        if count > _MAX_ENTRIES:
            raise ValueError("A directory is too long.")
        entry = struct.Struct(f"{self._order}HH{self._word}{word}s")
        start = offset + struct.calcsize(self._count)
        fields: Directory = {}
        for tag, kind, length, value in entry.iter_unpack(self._bytes(start, count * entry.size)):
            (place,) = struct.unpack_from(self._order + ("I" if kind in (LONG, 13) else self._word), value)
            if tag in _CHILDREN.get(parent, ()):
                if 0 < place < self._size:
                    fields[tag] = self.directory(place, lambda _: True, tag)[0]
            elif kind in _TYPES:
                width, numbers = _TYPES[kind]
                size, (place,) = width * numbers * length, struct.unpack(self._order + self._word, value)
                if size <= word:
                    fields[tag] = Field(kind, length, self._little_endian(value[:size], width))
                elif place + size <= self._size:
                    data = self._little_endian(self._bytes(place, size), width) if wanted(tag) else None
                    fields[tag] = Field(kind, length, data, place)
        end = start + count * entry.size
        return fields, self._unpack(self._word, end)[0] if end + word <= self._size else 0

    def _little_endian(self, data: bytes, width: int) -> bytes:
        return np.frombuffer(data, f"{self._order}u{width}").astype(f"<u{width}").tobytes()

    def _unpack(self, code: str, offset: int) -> tuple[int, ...]:
        return struct.unpack(self._order + code, self._bytes(offset, struct.calcsize(code)))

    def _bytes(self, offset: int, size: int) -> bytes:
        self._budget -= size
        if self._budget < 0 or offset + size > self._size:
            raise ValueError("A value is too long, or lies past the end.")
        self._file.seek(offset)
        return self._file.read(size)


def serialise(fields: Directory, start: int, is_big: bool, following: int = 0) -> bytes:
    """A little-endian directory for the offset `start`, with its values. Unread ones stay where they are."""
    count, word = "QQ" if is_big else "HI"
    entry, size = struct.Struct(f"<HH{word}{struct.calcsize(word)}s"), struct.calcsize(word)
    end = start + struct.calcsize(count) + len(fields) * entry.size + size
    entries, values = bytearray(struct.pack(f"<{count}", len(fields))), bytearray()
    for tag, field in sorted(fields.items()):
        here = (end + len(values)).to_bytes(size, "little")
        if isinstance(field, dict):
            entries += entry.pack(tag, LONG8 if is_big else LONG, 1, here)
            values += serialise(field, end + len(values), is_big)
        elif field.data is None:
            entries += entry.pack(tag, field.kind, field.length, field.offset.to_bytes(size, "little"))
        elif len(field.data) <= size:
            entries += entry.pack(tag, field.kind, field.length, field.data)
        else:
            entries += entry.pack(tag, field.kind, field.length, here)
            values += field.data + bytes(len(field.data) % 2)
    return bytes(entries + following.to_bytes(size, "little") + values)
