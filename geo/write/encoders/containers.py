"""Rearranging the chunks of a PNG and the boxes of a JP2, without holding their pixels in memory."""

import io
import struct
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

_PNG_SIGNATURE, _PIECE = 8, 2**22


class Part(NamedTuple):
    """A chunk or a box, with its header."""

    kind: bytes
    file: Path
    start: int
    stop: int

    def head(self, length: int) -> bytes:
        with self.file.open("rb") as file:
            file.seek(self.start)
            return file.read(min(length, self.stop - self.start))


def parts_of(path: Path, is_png: bool) -> list[Part]:
    """Neighbours of the same kind are one part if they hold pixels. A PNG's signature and trailer have no kind."""
    parts = [Part(b"", path, 0, _PNG_SIGNATURE if is_png else 0)]
    with path.open("rb") as file:
        end = file.seek(0, io.SEEK_END)
        while (start := parts[-1].stop) + 8 <= end and parts[-1].kind != b"IEND":
            file.seek(start)
            size, kind, long_size = struct.unpack(">I4sQ", file.read(16).ljust(16, b"\0"))
            size = size + 12 if is_png else {0: end - start, 1: long_size}.get(size, size)
            if not 8 <= size <= end - start:
                break
            parts.append(
                Part(kind, path, parts.pop().start if kind == parts[-1].kind == b"IDAT" else start, start + size)
            )
    return [*parts, Part(b"", path, parts[-1].stop, end)]


def png_chunk(kind: bytes, content: bytes) -> bytes:
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))


def assemble(parts: Iterable[Part | bytes], path: Path) -> None:
    """Replaces a file by these parts, some of which may be its own."""
    with (new := path.with_suffix(".new")).open("wb") as target:
        for part in parts:
            if isinstance(part, bytes):
                target.write(part)
                continue
            with part.file.open("rb") as file:
                file.seek(part.start)
                target.writelines(file.read(min(_PIECE, part.stop - at)) for at in range(part.start, part.stop, _PIECE))
    new.replace(path)
