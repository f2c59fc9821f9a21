"""Finding the rasters in a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

from ..errors import NotARasterError, SourceError
from .access import open_raster

# These count as rasters without being opened, so that a damaged one is reported and not skipped.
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
    rasters = sorted(_rasters_under(root, set()))
    if not rasters:
        raise SourceError(f"The folder holds no image that GDAL can read. Received: {root}")
    return rasters


def name_within(file: Path, root: str | os.PathLike[str]) -> str:
    """The name to report for a file from `find_rasters(root)`."""
    return file.name if file == Path(root) else file.relative_to(root).as_posix()


def _rasters_under(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Follows links, but enters each folder once."""
    seen.add(folder.resolve())
    try:
        entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    except OSError as error:
        raise SourceError(f"The folder {folder} cannot be listed: {error.strerror}.") from None
    for entry in entries:
        if not entry.is_dir():
            if _is_raster(entry):
                yield entry
        elif entry.resolve() not in seen:
            yield from _rasters_under(entry, seen)


def _is_raster(file: Path) -> bool:
    suffix = file.suffix.lower()
    if suffix in _RASTERS | _SIDECARS or not file.is_file():
        return suffix in _RASTERS
    try:
        with open_raster(file) as dataset:
            return bool(dataset.count or dataset.subdatasets)
    except NotARasterError:
        return False
    except SourceError:
        # A driver recognises it but cannot open it. Reading it will report the error.
        return True
