"""The mark on our own results, which holds their OTO_ tags.

Tags survive a later compression, after which a result is worth restoring again. So a lossy result's mark is tied to
its coding: to the tables of a JPEG stream, to the codestream of a JPEG 2000, and in a TIFF to the codec that it names.
"""

import zlib
from collections.abc import Mapping

MODEL_TAG, CODING_TAG = "OTO_MODEL", "OTO_CODING"
ALREADY_RESTORED = "it is already restored"
SIGNATURE = b"oto-tf "
JPEG_MARKER = 0xE9
"""APP9. Programs show a comment to their users, and pass over this."""


def text_of(tags: Mapping[str, str]) -> str:
    return "|".join(f"{key}={value}" for key, value in tags.items() if key.startswith("OTO_"))


def tags_in(text: str) -> dict[str, str]:
    return dict(item.split("=", 1) for item in text.split("|") if "=" in item)


def jpeg_signature(tables: tuple[tuple[int, ...], ...]) -> bytes:
    return b"%s%08x " % (SIGNATURE, zlib.crc32(repr(tables).encode()))


def after(signature: bytes, content: bytes) -> str:
    """The mark in a segment's content; empty if it holds none."""
    return content[len(signature) :].decode(errors="replace") if content.startswith(signature) else ""
