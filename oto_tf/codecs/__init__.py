"""Codec values: how an image was compressed. Nothing here imports Keras."""

import pkgutil
from typing import Any

from ..errors import ArgumentError
from .base import Codec
from .jpeg import JPEG
from .jpeg2000 import JPEG2000
from .spiht import SPIHT
from .unknown import Unknown

__all__ = ["JPEG", "JPEG2000", "SPIHT", "Codec", "Unknown", "parse"]

CODECS: dict[str, type[Codec]] = {codec.kind: codec for codec in (JPEG, JPEG2000, SPIHT, Unknown)}
"""The registry. Each kind also has `restorers/KIND.py` and `training/examples/KIND.py`, which `part_for` finds."""


def part_for(kind: str, package: str, suffix: str) -> Any:
    """A codec's class in a package, such as `JpegRestorer` in `restorers/jpeg.py`."""
    return pkgutil.resolve_name(f"{package}.{kind}:{kind.capitalize()}{suffix}")


def parse(spec: str | Codec) -> Codec:
    """Reads a SPEC: a codec's name, then an optional number and options.

    Example:
        >>> parse("jpeg:75,mode=444") == JPEG(quality=75, mode="444")
        True
    """
    if isinstance(spec, Codec):
        return spec
    head, *options = (part.strip() for part in str(spec).lower().split(","))
    kind, colon, level = (part.strip() for part in head.partition(":"))
    if kind not in CODECS:
        raise ArgumentError(f"A codec is one of {', '.join(CODECS)}, as in jpeg:75. Received: {spec!r}")
    try:
        pairs = {key.strip(): value.strip() for key, value in (option.split("=") for option in options)}
        return CODECS[kind].from_spec(float(level) if colon else None, pairs)
    except ArgumentError:
        raise
    except (ValueError, OverflowError):
        raise ArgumentError(f"A codec looks like jpeg:75 or jpeg:75,mode=444. Received: {spec!r}") from None
