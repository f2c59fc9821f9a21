"""The .prj beside a world file. GIS programs read it, but GDAL's drivers for pictures do not."""

import os
from contextlib import suppress

from rasterio.crs import CRS
from rasterio.io import DatasetReader

from ..errors import SourceError
from .access import open_bytes

_LONGEST = 2**16


def crs_of(dataset: DatasetReader) -> CRS | None:
    """A dataset's own CRS, or else that of its .prj, if it has a transform for that to apply to."""
    if dataset.crs or dataset.transform.is_identity or not dataset.files or "?" in dataset.files[0]:
        return dataset.crs
    stem = os.path.splitext(dataset.files[0])[0]  # noqa: PTH122 - it may be a URL
    for name in (f"{stem}.prj", f"{stem}.PRJ"):
        with suppress(SourceError, OSError, ValueError), open_bytes(name) as file:
            crs = CRS.from_wkt(file.read(_LONGEST).removeprefix(b"\xef\xbb\xbf").decode("latin-1").strip())
            # ESRI's dialect has no codes, and other programs know a CRS best by its code.
            return CRS.from_epsg(code) if (code := crs.to_epsg(confidence_threshold=100)) else crs
    return None
