"""Opening sources, local or remote, as rasters and as bytes."""

import ctypes
import io
import logging
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

import rasterio
import rasterio._base
from rasterio._err import CPLE_BaseError
from rasterio._path import _parse_path
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader

from oto_tf.errors import ArgumentError

from ..errors import FileError, NotARasterError, SourceError
from ..redaction import public_name, redact, remember

GDAL_ERRORS = (RasterioError, CPLE_BaseError)
_SETTINGS = {
    # A progressive .jpg can only be decoded whole.
    "GDAL_ALLOW_LARGE_LIBJPEG_MEM_ALLOC": "YES",
    "GDAL_NUM_THREADS": "ALL_CPUS",
    "GDAL_HTTP_MAX_RETRY": "3",
    "GDAL_HTTP_RETRY_DELAY": "1",
    "GDAL_HTTP_CONNECTTIMEOUT": "30",
    "GDAL_HTTP_LOW_SPEED_TIME": "60",
    "GDAL_HTTP_LOW_SPEED_LIMIT": "1",
}
_PLAINLY_NOT_VRT = (".tif", ".tiff", ".jpg", ".jp2")
_CATCHING_WARNINGS = threading.Lock()


def _without_secrets(record: logging.LogRecord) -> bool:
    record.msg, record.args = redact(record.getMessage()), None
    return True


# GDAL's own messages, which quote URLs whole, reach Python through these.
for _logger in ("rasterio._env", "rasterio._err", "rasterio._base", "rasterio._io", "rasterio"):
    logging.getLogger(_logger).addFilter(_without_secrets)


def gdal_name(source: str | os.PathLike[str]) -> str:
    """The name by which GDAL opens a path or URL, from any working directory."""
    if not isinstance(source, str | os.PathLike):
        raise ArgumentError(f"A source is one path or URL. Received: {type(source).__name__}")
    name = os.fspath(source)
    remember(name)
    check_name(name)
    if os.path.lexists(name):
        return os.path.abspath(name)  # noqa: PTH100 - sidecars lie beside a link, not beside its target
    return str(_parse_path(name).as_vsi()) if "://" in name else name


def check_name(name: str) -> None:
    """Refuses the names that GDAL cannot take."""
    if not name:
        raise FileError("A file's name is empty.")
    if name.encode(errors="replace").decode() != name:
        raise SourceError(f"The name {name} is not UTF-8, which GDAL needs. Rename it.")


def is_virtual(name: str) -> bool:
    """Whether only GDAL can read this name's bytes: a URL, a bucket, an archive's member."""
    return name.startswith("/vsi")


def likely_faults(name: str) -> str:
    """What a source may be if it cannot be read."""
    return "truncated, damaged or out of reach" if is_virtual(name) else "truncated or damaged"


def is_vrt(name: str) -> bool:
    """Whether a source is a VRT: by its name, or by its first bytes if it is a local file with an unusual one."""
    suffix = Path(public_name(name)).suffix.lower()
    if suffix in _PLAINLY_NOT_VRT or not os.path.isfile(name) or not os.access(name, os.R_OK):  # noqa: PTH113
        return suffix == ".vrt" or name.startswith(("<VRTDataset", "vrt://"))
    with Path(name).open("rb") as file:
        return b"<VRTDataset" in file.read(1024)


def pixels_only(name: str) -> dict[str, str]:
    """Settings for a file whose place a VRT gives. Finding its CRS and listing its folder are most of opening it."""
    if is_virtual(name) or Path(name).suffix.lower() not in _PLAINLY_NOT_VRT:
        return {}
    # GDAL still asks for sidecars by name, and reads nodata from the .aux.xml.
    return {"GDAL_GEOREF_SOURCES": "PAM", "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE"}


@contextmanager
def settings(*, one_thread: bool = False, **more: str) -> Iterator[None]:
    """GDAL's settings for reading, except those that the user has made. They hold in this thread alone.

    `rasterio.Env` would set them for the whole process, where they would change how other threads open files.
    """
    gdal = gdal_library()
    wanted = {key.encode(): value.encode() for key, value in (_SETTINGS | more).items()}
    wanted = {key: value for key, value in wanted.items() if gdal.CPLGetConfigOption(key, None) is None}
    if one_thread:
        wanted[b"GDAL_NUM_THREADS"] = b"1"
    before = {key: gdal.CPLGetThreadLocalConfigOption(key, None) for key in wanted}
    try:
        for key, value in wanted.items():
            gdal.CPLSetThreadLocalConfigOption(key, value)
        with nullcontext() if rasterio.env.hasenv() else rasterio.Env():
            yield
    finally:
        for key, value in before.items():
            gdal.CPLSetThreadLocalConfigOption(key, value)


@contextmanager
def no_georeferencing_warning() -> Iterator[None]:
    """A plain picture is an ordinary source here. Python's warning filters are shared by all threads."""
    with _CATCHING_WARNINGS, warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        yield


def cause_of(error: BaseException) -> str:
    """The first thing that went wrong in GDAL; rasterio's own message only points to it."""
    while error.__cause__ is not None:
        error = error.__cause__
    return str(error).strip()


def open_raster(source: str | os.PathLike[str], **options: Any) -> DatasetReader:
    """Opens a raster for reading, or says in one line why it cannot."""
    name = gdal_name(source)
    if remember(name):
        # GDAL's own threads have no logger: they would print the URL, secret and all.
        gdal_library().CPLSetErrorHandler(gdal_library().CPLQuietErrorHandler)
    try:
        # A TIFF that is opened with threads takes a failed request for bytes of zero.
        with settings(one_thread=is_virtual(name)), no_georeferencing_warning():
            return rasterio.open(name, **options)
    except GDAL_ERRORS as error:
        cause = cause_of(error)
    if not is_virtual(name) and "No such file" in cause:
        raise SourceError(f"{source} does not exist.")
    if Path(name).is_dir():
        raise NotARasterError(f"{source} is a folder, not a raster. Only the oto restore command takes a folder.")
    if "not recognized as" in cause:
        raise NotARasterError(f"{source} is not a raster that GDAL can read.")
    raise SourceError(f"{source} cannot be opened; it may be {likely_faults(name)} ({cause})")


def open_bytes(source: str | os.PathLike[str]) -> BinaryIO:
    """A seekable binary file. Remote ones go through GDAL, so they share the raster's credentials and cache."""
    name = gdal_name(source)
    return io.BufferedReader(_VirtualFile(name)) if is_virtual(name) else Path(name).open("rb")


@cache
def gdal_library() -> ctypes.CDLL:
    """The GDAL that rasterio is linked to. rasterio wraps neither its file functions nor its threads' settings."""
    library = ctypes.CDLL(rasterio._base.__file__)
    handle, size, text = ctypes.c_void_p, ctypes.c_uint64, ctypes.c_char_p
    for name, result, arguments in (
        ("CPLGetConfigOption", text, [text, text]),
        ("CPLGetThreadLocalConfigOption", text, [text, text]),
        ("CPLSetThreadLocalConfigOption", None, [text, text]),
        ("VSIFOpenL", handle, [text, text]),
        ("VSIFReadL", ctypes.c_size_t, [handle, ctypes.c_size_t, ctypes.c_size_t, handle]),
        ("VSIFSeekL", ctypes.c_int, [handle, size, ctypes.c_int]),
        ("VSIFTellL", size, [handle]),
        ("VSIFCloseL", ctypes.c_int, [handle]),
    ):
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


class _VirtualFile(io.RawIOBase):
    def __init__(self, name: str) -> None:
        with settings():
            self.handle = gdal_library().VSIFOpenL(name.encode(), b"rb")
        if not self.handle:
            raise SourceError(f"{name} cannot be opened.")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return int(
            gdal_library().VSIFReadL((ctypes.c_char * len(buffer)).from_buffer(buffer), 1, len(buffer), self.handle)
        )

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        # GDAL's offsets have no sign, so only absolute ones can go backwards.
        gdal_library().VSIFSeekL(self.handle, 0, whence)
        position = gdal_library().VSIFTellL(self.handle) + offset
        gdal_library().VSIFSeekL(self.handle, position, os.SEEK_SET)
        return int(position)

    def close(self) -> None:
        if self.handle and not self.closed:
            gdal_library().VSIFCloseL(self.handle)
        super().close()
