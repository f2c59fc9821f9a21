"""Finding the rasters in a folder."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ...errors import NotARasterError, SourceError
from ..opening import open_raster
from .files_behind import references

# These count as rasters without being opened, so that a damaged one is reported and not skipped.
_RASTERS = {".bmp", ".j2k", ".jp2", ".jpeg", ".jpg", ".ntf", ".png", ".tif", ".tiff", ".vrt", ".webp"}
# GDAL would open these, but they are parts of another raster, tables or documents.
_SIDECARS = {".aux", ".csv", ".hdr", ".json", ".msk", ".ovr", ".pdf", ".prj", ".rrd", ".txt", ".xml"}


def find_rasters(path: str | os.PathLike[str]) -> list[Path]:
    """The rasters in a folder and the folders under it, sorted, without sidecars and hidden files.

    A path to a file gives that file. It is an error to find nothing.
    """
    root = Path(path)
    if root.is_file():
        return [root]
    if not root.is_dir():
        raise SourceError(f"There is no such file or folder. Received: {root}")
    try:
        rasters = sorted(_rasters_under(root, set()))
    except OSError as error:
        raise SourceError(f"The folder {error.filename} cannot be listed: {error.strerror}.") from None
    if not rasters:
        raise SourceError(f"The folder holds no image that GDAL can read. Received: {root}")
    return rasters


def name_within(file: Path, root: str | os.PathLike[str]) -> str:
    """The name to report for a file from `find_rasters(root)`."""
    return file.name if file == Path(root) else file.relative_to(root).as_posix()


def _rasters_under(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Follows links, but enters each folder once."""
    seen.add(folder.resolve())
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    rasters = [entry for entry in entries if not os.path.isdir(entry) and _is_raster(entry)]  # noqa: PTH112
    yield from _without_parts(rasters)
    for entry in filter(os.path.isdir, entries):
        if not os.access(entry, os.R_OK | os.X_OK):
            yield entry  # Reading it will report the error, without stopping the others.
        elif entry.resolve() not in seen:
            yield from _rasters_under(entry, seen)


def _without_parts(rasters: list[Path]) -> list[Path]:
    """Leaves out what opens as a raster but is part of another, such as the data file of an MRF."""
    unusual = {os.path.abspath(file): file for file in rasters if file.suffix.lower() not in _RASTERS}  # noqa: PTH100
    parts: set[Path] = set()
    for name, file in unusual.items() if len(unusual) > 1 else ():
        if file not in parts:
            parts.update(unusual[part] for part, _ in references(name) if part != name and part in unusual)
    return [file for file in rasters if file not in parts]


def _is_raster(file: Path) -> bool:
    suffix = file.suffix.lower()
    if not os.path.isfile(file):  # noqa: PTH113
        # A broken link is reported. Opening a named pipe would wait for ever.
        return suffix in _RASTERS and not os.path.exists(file)  # noqa: PTH110
    if suffix in _RASTERS | _SIDECARS:
        return suffix in _RASTERS
    try:
        with open_raster(file) as dataset:
            return bool(dataset.count or dataset.subdatasets)
    except NotARasterError:
        return False
    except Exception:
        # A driver recognises it but cannot open it. Reading it will report the error.
        return not _is_plain_text(file)


def _is_plain_text(file: Path) -> bool:
    """GDAL takes any table of numbers for a grid, until it finds that the points form none."""
    with suppress(OSError), file.open("rb") as stream:
        return bool(re.fullmatch(rb"[^\0-\x08<]+", stream.read(1024)))
    return False
