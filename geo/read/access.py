"""The names of sources, local or remote, the settings with which GDAL reads them, and their bytes."""

import io
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO

from rasterio.env import get_gdal_config
from rasterio.errors import NotGeoreferencedWarning
from rasterio.io import DatasetReader

from oto_tf.backend import forked, process_lock
from oto_tf.errors import ArgumentError

from ..errors import FileError, SourceError
from ..redaction import public_name, remember
from .failures import GDAL_RETRIES
from .hooks.library import thread_options
from .hooks.reports import secret_seen, secrets_hidden
from .hooks.vsi import VirtualFile, vsi_name

_SETTINGS = {
    # A progressive .jpg can only be decoded whole.
    "GDAL_ALLOW_LARGE_LIBJPEG_MEM_ALLOC": "YES",
    "GDAL_NUM_THREADS": "ALL_CPUS",
    "GDAL_HTTP_MAX_RETRY": str(GDAL_RETRIES),
    "GDAL_HTTP_RETRY_DELAY": "1",
    "GDAL_HTTP_CONNECTTIMEOUT": "30",
    "GDAL_HTTP_LOW_SPEED_TIME": "60",
    "GDAL_HTTP_LOW_SPEED_LIMIT": "1",
}
PICTURE_SUFFIXES = (".tif", ".tiff", ".jpg", ".jpeg", ".png", ".jp2")
_BUFFER = 2**13  # With Python's default, 128 KiB, each tile's header would fetch the tiles after it.
_PLAINLY_NOT_VRT = (".tif", ".tiff", ".jpg", ".jp2")
_PART = re.compile(r"\w{2,}:(?!//)")
REMOTE = re.compile(r"(https?|ftp)://|/vsi(curl|s3|gs|az|adls|oss|swift|hdfs|webhdfs)")
_CATCHING_WARNINGS = process_lock()


def gdal_name(source: object) -> str:
    """The name by which GDAL opens a path or URL, from any working directory."""
    if not isinstance(source, str | os.PathLike):
        raise ArgumentError(f"A source is one path or URL. Received: {type(source).__name__}")
    name = os.fspath(source)
    if remember(name):
        secret_seen.set()
    check_name(name)
    if os.path.lexists(name):
        return os.path.abspath(name)  # noqa: PTH100 - sidecars lie beside a link, not beside its target
    try:
        return vsi_name(name) if "://" in name else name
    except ValueError as error:
        raise SourceError(f"{name} is not a valid URL ({error}).") from None


def check_name(name: str) -> None:
    """Refuses the names that GDAL cannot take."""
    if not name:
        raise FileError("A file's name is empty.")
    if name.encode(errors="replace").decode() != name:
        raise SourceError(f"The name {name} is not UTF-8, which GDAL needs. Rename it.")


def is_virtual(name: str) -> bool:
    """Whether only GDAL can read this name's bytes: a URL, a bucket, an archive's member."""
    return name.startswith("/vsi")


def is_remote(name: str) -> bool:
    """Whether a name, or that of the archive or container that it lies in, is read over a network."""
    return bool(REMOTE.search(name))


def stored_file(dataset: DatasetReader) -> str:
    """The file that holds a dataset's bytes, whatever syntax named the part of it that is open."""
    if span := re.fullmatch(r"(?:JPEG|J2K)_SUBFILE:(?:Q\d+,)?(\d+),(\d+),(.*)", dataset.name, re.DOTALL):
        return f"/vsisubfile/{span[1]}_{span[2]},{span[3]}"
    return next(iter(dataset.files), dataset.name) if _PART.match(dataset.name) else dataset.name


def likely_faults(name: str) -> str:
    """The likely causes of a failed read, for an error message."""
    return "truncated, damaged or out of reach" if is_virtual(name) else "truncated or damaged"


def is_vrt(name: str) -> bool:
    """Whether a source is a VRT: by its name, or by its first bytes if it is a local file with an unusual one."""
    suffix = Path(public_name(name)).suffix.lower()
    if suffix in _PLAINLY_NOT_VRT or not os.path.isfile(name) or not os.access(name, os.R_OK):  # noqa: PTH113
        return suffix == ".vrt" or name.startswith(("<VRTDataset", "vrt://"))
    with Path(name).open("rb") as file:
        return b"<VRTDataset" in file.read(1024)


def pixels_only(name: str) -> dict[str, str]:
    """Settings for a file whose place is not needed. Finding its CRS and listing its folder are most of opening it."""
    if is_virtual(name) or Path(name).suffix.lower() not in _PLAINLY_NOT_VRT:
        return {}
    # GDAL still asks for sidecars by name, and reads nodata from the .aux.xml.
    return {"GDAL_GEOREF_SOURCES": "PAM", "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE"}


@contextmanager
def settings(*, one_thread: bool = False, **more: str) -> Iterator[None]:
    """Applies our GDAL settings in this thread, except those that the user has set."""
    wanted = {key: value for key, value in (_SETTINGS | more).items() if get_gdal_config(key, normalize=False) is None}
    if one_thread or forked.is_set():
        wanted["GDAL_NUM_THREADS"] = "1"
    with secrets_hidden(), thread_options(wanted):
        yield


@contextmanager
def no_warning(category: type[Warning]) -> Iterator[None]:
    """It locks, because threads share the warning filters."""
    with _CATCHING_WARNINGS, warnings.catch_warnings(action="ignore", category=category):
        yield


no_georeferencing_warning = partial(no_warning, NotGeoreferencedWarning)


def cause_of(error: BaseException) -> str:
    """GDAL's original error message, which rasterio chains behind a generic one."""
    while error.__cause__ is not None:
        error = error.__cause__
    return str(error).strip()


def open_bytes(source: str | os.PathLike[str]) -> BinaryIO:
    """A seekable binary file. Remote ones go through GDAL, so they share the raster's credentials and cache."""
    name = gdal_name(source)
    if not is_virtual(name):
        return Path(name).open("rb", _BUFFER)
    with settings():
        return io.BufferedReader(VirtualFile(name), _BUFFER)


def world_files(name: str) -> list[str]:
    """The names that a picture's world file may have."""
    stem, suffix = os.path.splitext(name)  # noqa: PTH122 - it may be a URL
    return [f"{stem}{suffix[:2]}{suffix[-1:]}w", f"{name}w", f"{stem}.wld"]
