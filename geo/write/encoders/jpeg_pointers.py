"""Pointers from a JPEG's segments to pictures after its end, which move when the image changes its length."""

import io
import re
import struct
from collections.abc import Callable
from contextlib import suppress

from ...read.metadata.tiff_directory import EXIF, MP_ENTRIES, Field, Tiff

_MAKER_NOTE = 0x927C
# In a directory's entry, the type and the count that precede an offset: one LONG, or any number of UNDEFINED bytes.
_BEFORE_AN_OFFSET = {
    "<I": re.compile(rb"(?<=\x04\x00\x01\x00\x00\x00|\x07\x00....)(?=....)", re.DOTALL),
    ">I": re.compile(rb"(?<=\x00\x04\x00\x00\x00\x01|\x00\x07....)(?=....)", re.DOTALL),
}


def move_pictures(index: bytearray, growth: int, shift: int) -> None:
    """Mends a multi-picture index (CIPA DC-007) whose first picture has grown, so that the others lie further off."""
    with suppress(ValueError, struct.error):  # A damaged one stays as it is.
        tiff = Tiff(io.BytesIO(index))
        entries = tiff.directory(tiff.first, lambda _: False)[0].get(MP_ENTRIES)
        layout = "<II" if index.startswith(b"II") else ">II"
        for at in range(entries.offset, entries.offset + entries.length, 16) if isinstance(entries, Field) else ():
            size, offset = struct.unpack_from(layout, index, at + 4)
            struct.pack_into(layout, index, at + 4, *((size, offset + shift) if offset else (size + growth, 0)))


def move_previews(exif: bytearray, shift: int, is_preview: Callable[[int], bool]) -> None:
    """Mends a maker note's offsets at which `is_preview` finds one. They count from the EXIF's start, or the note's.

    Each maker has a layout of its own, but the entries look alike.
    """
    with suppress(ValueError, struct.error):
        tiff = Tiff(io.BytesIO(exif))
        tags = tiff.directory(tiff.first, lambda _: False)[0].get(EXIF)
        if not isinstance(tags, dict) or not isinstance(note := tags.get(_MAKER_NOTE), Field):
            return
        for layout, pattern in _BEFORE_AN_OFFSET.items():
            for found in pattern.finditer(note.data or b""):
                (offset,) = struct.unpack_from(layout, exif, at := note.offset + found.start())
                if is_preview(offset) or is_preview(note.offset + offset):
                    struct.pack_into(layout, exif, at, offset + shift)
