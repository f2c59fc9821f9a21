"""libjpeg's quantisation tables."""

import io
from functools import cache

import numpy as np
from PIL import Image

Table = tuple[int, ...]


@cache
def standard_tables(quality: int) -> tuple[Table, Table]:
    """libjpeg's luma and chroma tables for a quality, in row-major order."""
    percent = 5000 // quality if quality < 50 else 200 - 2 * quality
    luma, chroma = np.clip((_unscaled_tables() * percent + 50) // 100, 1, 255).tolist()
    return tuple(luma), tuple(chroma)


@cache
def _unscaled_tables() -> np.ndarray:
    stream = io.BytesIO()
    Image.new("RGB", (8, 8)).save(stream, "JPEG", quality=50)
    return np.array(list(Image.open(stream).quantization.values()))  # type: ignore[attr-defined]


@cache
def libjpeg9_quality(tables: tuple[Table, Table]) -> int | None:
    """IJG libjpeg 9 uses the standard tables, except that chroma's first step is luma's."""
    # GDAL may let coarse steps pass 255, where the standard ones stop.
    clipped = tuple(tuple(min(step, 255) for step in table) for table in tables)
    qualities = ((quality, *standard_tables(quality)) for quality in range(100, 0, -1))
    return next(
        (q for q, luma, chroma in qualities if clipped in ((luma, chroma), (luma, (luma[0], *chroma[1:])))), None
    )
