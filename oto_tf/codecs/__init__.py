"""Codec values: how an image was compressed. Nothing here imports Keras."""

from ..errors import ArgumentError
from .base import Codec
from .jpeg import JPEG
from .jpeg2000 import JPEG2000
from .spiht import SPIHT
from .unknown import Unknown

__all__ = ["JPEG", "JPEG2000", "SPIHT", "Codec", "Unknown", "parse"]

_CODECS: dict[str, type[Codec]] = {codec.kind: codec for codec in (JPEG, JPEG2000, SPIHT, Unknown)}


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
    if kind not in _CODECS:
        raise ArgumentError(f"A codec is one of {', '.join(_CODECS)}, as in jpeg:75. Received: {spec!r}")
    try:
        pairs = {key.strip(): value.strip() for key, value in (option.split("=") for option in options)}
        return _CODECS[kind].from_spec(float(level) if colon else None, pairs)
    except ArgumentError:
        raise
    except (ValueError, OverflowError):
        raise ArgumentError(f"A codec looks like jpeg:75 or jpeg:75,mode=444. Received: {spec!r}") from None
