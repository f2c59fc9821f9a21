"""Finding the rasters in a folder."""

import os
from pathlib import Path

from .access import open_raster
from .errors import SourceError

# These count without being opened, so that a damaged one is reported by its reader and not passed over.
_RASTERS = {".bmp", ".j2k", ".jp2", ".jpeg", ".jpg", ".ntf", ".png", ".tif", ".tiff", ".vrt", ".webp"}
# GDAL would open these, but they are parts of another raster, tables or documents.
_SIDECARS = {".aux", ".csv", ".hdr", ".json", ".msk", ".ovr", ".pdf", ".rrd", ".txt", ".xml"}


def find_rasters(path: str | os.PathLike[str]) -> list[Path]:
    """The rasters in a folder and the folders under it, sorted, without sidecars and hidden files.

    A path to a file gives that file. It is an error to find nothing.
    """
    root = Path(path)
    if root.is_file():
        return [root]
    if not root.is_dir():
        raise SourceError(f"There is no such file or folder. Received: {root}")
    visible = (file for file in root.rglob("*") if not any(p.startswith(".") for p in file.relative_to(root).parts))
    rasters = sorted(file for file in visible if file.is_file() and _is_raster(file))
    if not rasters:
        raise SourceError(f"The folder holds no image that GDAL can read. Received: {root}")
    return rasters


def _is_raster(file: Path) -> bool:
    suffix = file.suffix.lower()
    if suffix in _RASTERS | _SIDECARS:
        return suffix in _RASTERS
    try:
        with open_raster(file) as raster:
            return raster.count > 0
    except SourceError:
        return False
