"""libjpeg's quantisation tables."""

import io
from functools import cache

from PIL import Image

Table = tuple[int, ...]


@cache
def standard_tables(quality: int) -> tuple[Table, Table]:
    """libjpeg's luma and chroma tables for a quality, in row-major order."""
    stream = io.BytesIO()
    Image.new("RGB", (8, 8)).save(stream, "JPEG", quality=quality)
    tables = Image.open(stream).quantization  # type: ignore[attr-defined]
    return tuple(tables[0]), tuple(tables[1])


@cache
def libjpeg9_quality(tables: tuple[Table, Table]) -> int | None:
    """IJG libjpeg 9 uses the standard tables, except that chroma's first step is luma's."""
    # GDAL may let coarse steps pass 255, where the standard ones stop.
    clipped = tuple(tuple(min(step, 255) for step in table) for table in tables)
    qualities = ((quality, *standard_tables(quality)) for quality in range(100, 0, -1))
    return next(
        (q for q, luma, chroma in qualities if clipped in ((luma, chroma), (luma, (luma[0], *chroma[1:])))), None
    )
