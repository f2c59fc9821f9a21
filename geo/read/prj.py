"""The .prj beside a world file. GIS programs read it, but GDAL's drivers for pictures do not."""

import codecs
import os
import re
from contextlib import suppress

from rasterio.crs import CRS
from rasterio.io import DatasetReader

from ..redaction import public_name
from .access import stored_file
from .opening import read_sidecar

# GDAL would take other text for a file or URL to open.
_CODE_OR_PROJ = re.compile(r"(EPSG|ESRI):\d+$|\+proj=", re.IGNORECASE)


def crs_of(dataset: DatasetReader) -> CRS | None:
    """A dataset's own CRS, or else that of its .prj, if it has a transform for that to apply to."""
    if (text := _prj_of(dataset)) is not None:
        with suppress(ValueError):
            crs = CRS.from_string(text) if _CODE_OR_PROJ.match(text) else CRS.from_wkt(text)
            # ESRI's dialect has no codes, and other programs know a CRS best by its code.
            return CRS.from_epsg(code) if (code := crs.to_epsg(confidence_threshold=100)) else crs
    return dataset.crs


def has_unusable_prj(dataset: DatasetReader) -> bool:
    return _prj_of(dataset) is not None and not crs_of(dataset)


def _prj_of(dataset: DatasetReader) -> str | None:
    if dataset.crs or dataset.transform.is_identity or public_name(file := stored_file(dataset)) != file:
        return None
    stem = os.path.splitext(file)[0]  # noqa: PTH122 - it may be a URL
    for name in (f"{stem}.prj", f"{stem}.PRJ", f"{file}.prj"):
        if (prj := read_sidecar(name)) is not None:
            is_utf16 = prj.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            return prj.decode("utf-16" if is_utf16 else "utf-8-sig", "backslashreplace").strip()
    return None
