"""Every use of GDAL, rasterio, pyogrio and rioxarray that has no public interface.

pyproject.toml bounds the versions of these packages. Check this module before raising a bound.
"""

import ctypes
import io
import logging
import os
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from ctypes import c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import rasterio
import rasterio._base
import rasterio._env
import rasterio._err
import rasterio.shutil
from rasterio._err import CPLE_BaseError
from rasterio._path import _parse_path
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.errors import RasterioError
from rasterio.io import DatasetReader

from oto_tf.backend import process_lock

from ..errors import SourceError
from ..redaction import redact

GDAL_ERRORS = (RasterioError, CPLE_BaseError)
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "CPLGetErrorHandlerUserData": (c_void_p,),
    "CPLGetThreadLocalConfigOption": (c_char_p, c_char_p, c_char_p),
    "CPLQuietErrorHandler": (None,),
    "CPLSetErrorHandlerEx": (c_void_p, c_void_p, c_void_p),
    "CPLSetThreadLocalConfigOption": (None, c_char_p, c_char_p),
    "CPLErrorReset": (None,),
    "CPLGetLastErrorMsg": (c_char_p,),
    "GDALGetMetadata": (ctypes.POINTER(c_char_p), c_void_p, c_char_p),
    "GDALWarp": (c_void_p, c_char_p, c_void_p, c_int, c_void_p, c_void_p, c_void_p),
    "GDALWarpAppOptionsFree": (None, c_void_p),
    "GDALWarpAppOptionsNew": (c_void_p, c_void_p, c_void_p),
    "VSIAllocFilesystemPluginCallbacksStruct": (ctypes.POINTER(c_void_p),),
    "VSIInstallPluginHandler": (c_int, c_char_p, c_void_p),
    "GDALClose": (None, c_void_p),
    "GDALDatasetExecuteSQL": (c_void_p, c_void_p, c_char_p, c_void_p, c_char_p),
    "GDALDatasetReleaseResultSet": (None, c_void_p, c_void_p),
    "GDALOpenEx": (c_void_p, c_char_p, c_uint, c_void_p, c_void_p, c_void_p),
    "OGR_F_Destroy": (None, c_void_p),
    "OGR_F_GetFieldAsString": (c_char_p, c_void_p, c_int),
    "OGR_L_GetNextFeature": (c_void_p, c_void_p),
    "CSLDestroy": (None, c_void_p),
    "TIFFSetErrorHandler": (c_void_p, c_void_p),
    "VSICurlClearCache": (None,),
    "VSICurlPartialClearCache": (None, c_char_p),
    "VSIFCloseL": (c_int, c_void_p),
    "VSIFOpenL": (c_void_p, c_char_p, c_char_p),
    "VSIFReadL": (c_size_t, c_void_p, c_size_t, c_size_t, c_void_p),
    "VSIFSeekL": (c_int, c_void_p, c_uint64, c_int),
    "VSIFTellL": (c_uint64, c_void_p),
    "VSIGetFileMetadata": (ctypes.POINTER(c_char_p), c_char_p, c_char_p, c_void_p),
}
_OPEN_RASTER, _OPEN_VECTOR, _OPEN_VERBOSELY = 0x02, 0x04, 0x40
_NETWORK_DEBUG_KEYS = "VSICURL,S3,GS,AZURE,ADLS,OSS,SWIFT"
_ABOUT_GEOMETRY = re.compile(r"geom|coord|point|line|\bring|polygon|shape|shp|wk[bt]", re.IGNORECASE)
_ABOUT_A_REPAIR = re.compile("closed ring|Measured|winding order")


def _libraries() -> Iterator[Path]:
    """Where to look for symbols. Windows does not search an extension's dependencies, so the DLLs come next."""
    yield (extension := Path(rasterio._base.__file__))
    for folder in (extension.parent.with_name("rasterio.libs"), Path(sys.prefix, "Library", "bin")):  # Wheel, conda.
        yield from (path for path in sorted(folder.glob("*")) if re.match(r"(lib)?(gdal|tiff)\b.*(dll|so)", path.name))


@cache
def _function(name: str) -> Any:
    """A C function of the GDAL or libtiff that rasterio uses, or None if it cannot be found."""
    for path in _libraries():
        if function := getattr(ctypes.CDLL(str(path)), name, None):
            function.restype, *arguments = _SIGNATURES[name]
            function.argtypes = arguments
            return function
    return None


def forget_last_error() -> None:
    """GDAL keeps each thread's last error, and rasterio raises it again from unrelated calls such as `colorinterp`."""
    if reset := _function("CPLErrorReset"):
        reset()


@contextmanager
def thread_options(options: Mapping[str, str]) -> Iterator[None]:
    """Sets GDAL options for this thread. Other threads, including those that GDAL starts, do not see them.

    The fallback is `rasterio.Env`, which in the main thread sets them for the whole process.
    """
    get, put = _function("CPLGetThreadLocalConfigOption"), _function("CPLSetThreadLocalConfigOption")
    with ExitStack() as stack:
        for key, value in options.items() if put else ():
            stack.callback(put, key.encode(), get(key.encode(), None))
            put(key.encode(), value.encode())
        with rasterio.Env(**options) if not put else nullcontext() if rasterio.env.hasenv() else rasterio.Env():
            yield


class _ProcessWide:
    """A change to the whole process. The first thread to enter makes it, and the last to leave undoes it."""

    def __init__(self, change: Callable[[ExitStack], None]) -> None:
        self._change, self._undo, self._users, self._lock = change, ExitStack(), 0, process_lock()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._change(self._undo)
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


@_ProcessWide
def _quiet_handler(undo: ExitStack) -> None:
    if set_handler := _function("CPLSetErrorHandlerEx"):
        data = _function("CPLGetErrorHandlerUserData")()
        undo.callback(set_handler, set_handler(_function("CPLQuietErrorHandler"), None), data)


secret_seen = threading.Event()
"""Set once this process has opened a URL that holds a secret."""


def secrets_hidden() -> AbstractContextManager[None]:
    """Stops GDAL's own threads, which bypass Python's logging, from printing a signed URL."""
    return _quiet_handler if secret_seen.is_set() else nullcontext()


def _redact_record(record: logging.LogRecord) -> bool:
    record.msg, record.args = redact(record.getMessage()), None
    return True


# GDAL's messages quote whole URLs, and reach Python through these loggers at any time.
for _logger in ("rasterio._env", "rasterio._err", "rasterio._base", "rasterio._io", "rasterio"):
    logging.getLogger(_logger).addFilter(_redact_record)


class Message(NamedTuple):
    """An error, a warning or a line of debugging from GDAL."""

    text: str
    is_error: bool


_heard: ContextVar[tuple[list[Message], ...]] = ContextVar("heard", default=())


class _Tap(logging.LoggerAdapter):
    """Stands in for a logger of rasterio's error handlers, so that we hear GDAL whatever the levels of logging are."""

    def log(self, level: int, msg: object, *args: object, **kwargs: Any) -> None:
        for heard in _heard.get() if args else ():
            text = args[-1].decode(errors="replace") if isinstance(args[-1], bytes) else str(args[-1])
            heard.append(Message(text, "signalled an error" in str(msg)))
        self.logger.log(level, msg, *args, **kwargs)


for _module in (rasterio._env, rasterio._err):
    _module.log = _Tap(logging.getLogger(_module.__name__))


@contextmanager
def messages(trace_requests: bool = False) -> Iterator[list[Message]]:
    """Collects what GDAL says in this thread; with `trace_requests`, the outcome of each request too.

    Trace no more than a read: while GDAL looks for sidecars, it prints its trace on standard error.
    """
    heard: list[Message] = []
    token = _heard.set((*_heard.get(), heard))
    try:
        with thread_options({"CPL_DEBUG": _NETWORK_DEBUG_KEYS}) if trace_requests else nullcontext():
            yield heard
    finally:
        _heard.reset(token)


def forget_downloads() -> bool:
    """Empties GDAL's cache of remote bytes, and returns whether that was possible."""
    if clear := _function("VSICurlClearCache"):
        clear()
    return clear is not None


def forget_download(name: str) -> None:
    """Makes GDAL ask again for one remote file, even if it has noted that there is none."""
    if clear := _function("VSICurlPartialClearCache"):
        clear(name.encode())


_failed_writes: list[None] = []


@ctypes.CFUNCTYPE(None, c_char_p, c_char_p, c_void_p)
def _on_tiff_error(module: bytes | None, message: bytes, arguments: int) -> None:
    if module in (b"_tiffWriteProc", b"_tiffSeekProc"):
        _failed_writes.append(None)


@_ProcessWide
def _tiff_handler(undo: ExitStack) -> None:
    if set_handler := _function("TIFFSetErrorHandler"):
        undo.callback(set_handler, set_handler(_on_tiff_error))


@contextmanager
def write_errors_raised() -> Iterator[None]:
    """Raises OSError after a failed TIFF write. libtiff only prints it, and GDAL may close the file without error."""
    before = len(_failed_writes)
    try:
        with _tiff_handler:
            yield
    finally:
        if len(_failed_writes) > before:
            raise OSError("a write failed: no space left, or a limit on the file's size")


@contextmanager
def option_warnings() -> Iterator[list[str]]:
    """Captures GDAL's warnings, in this thread, about creation options that it does not know."""
    captured: list[str] = []
    thread, logger = threading.get_ident(), logging.getLogger("rasterio._env")

    def capture(record: logging.LogRecord) -> bool:
        text = record.getMessage()
        if record.thread == thread and record.levelno >= logging.WARNING and "option" in text:
            captured.append(text.split(" in ", 1)[-1])
            return False
        return True

    logger.addFilter(capture)
    try:
        yield captured
    finally:
        logger.removeFilter(capture)


def reports_dropped_geometry(warning: str) -> bool:
    """Whether a warning from pyogrio is about a geometry that GDAL dropped. Nothing else tells it from a null one."""
    return bool(_ABOUT_GEOMETRY.search(warning)) and not _ABOUT_A_REPAIR.search(warning)


def is_plain_rioxarray_read(data: Any) -> bool:
    """Whether a dask array is rioxarray's reading of a file and no more. A wrong False costs time only."""
    return data.name.startswith("open_rasterio-") and set(data.dask.layers) == {data.name, f"original-{data.name}"}


def _text(error: UnicodeDecodeError) -> str:
    return error.object.decode(errors="backslashreplace")


class _Reader(DatasetReader):
    """A dataset whose text need not be UTF-8. Other bytes are given as escapes, such as \\xfc."""

    def read_crs(self) -> CRS | None:
        try:
            return super().read_crs()
        except UnicodeDecodeError as error:
            return CRS.from_wkt(_text(error))

    def get_gcps(self) -> tuple[list[GroundControlPoint], CRS | None]:
        try:
            return super().get_gcps()
        except UnicodeDecodeError:
            with rasterio.open(self._as_vrt()) as copy:
                return copy.gcps

    def tags(self, bidx: int = 0, ns: str | None = None) -> dict[str, str]:
        try:
            return super().tags(bidx, ns)
        except UnicodeDecodeError as error:  # Only an XML domain raises, and it is one text.
            return {str(ns): _text(error)}

    @property
    def descriptions(self) -> tuple[str | None, ...]:
        return self._of_bands("descriptions", "Description")

    @property
    def units(self) -> tuple[str | None, ...]:
        return self._of_bands("units", "UnitType")

    def _of_bands(self, attribute: str, element: str) -> tuple[str | None, ...]:
        try:
            return getattr(super(), attribute)
        except UnicodeDecodeError:
            return tuple(band.findtext(element) for band in ElementTree.XML(self._as_vrt()).findall("VRTRasterBand"))

    def _as_vrt(self) -> str:
        with rasterio.MemoryFile(ext=".vrt") as file:
            rasterio.shutil.copy(self, file.name, driver="VRT")
            return bytes(file.getbuffer()).decode(errors="backslashreplace")


@rasterio.env.ensure_env_with_credentials
def open_dataset(name: str, **options: str) -> DatasetReader:
    """As `rasterio.open`, which raises on a CRS, a band's name or XML that is not UTF-8."""
    return _Reader(_parse_path(name), sharing=False, **options)


@contextmanager
def virtual_database(name: str) -> Iterator[Callable[[str], list[str]]]:
    """Opens an SQLite file that only GDAL can reach. Gives a function from a query to its one column of text."""
    if not _function("GDALOpenEx"):
        raise SourceError(f"{name} cannot be read in place, as rasterio's GDAL library was not found. Copy it.")
    if not (
        database := _function("GDALOpenEx")(f"SQLITE:{name}".encode(), _OPEN_VECTOR | _OPEN_VERBOSELY, *[None] * 3)
    ):
        raise SourceError(f"{name} cannot be opened as a database.")

    def query(sql: str) -> list[str]:
        rows = []
        if layer := _function("GDALDatasetExecuteSQL")(database, sql.encode(), None, None):
            while feature := _function("OGR_L_GetNextFeature")(layer):
                rows.append(_function("OGR_F_GetFieldAsString")(feature, 0).decode(errors="replace"))
                _function("OGR_F_Destroy")(feature)
            _function("GDALDatasetReleaseResultSet")(database, layer)
        return rows

    try:
        yield query
    finally:
        _function("GDALClose")(database)


def _required(name: str) -> Any:
    if not (function := _function(name)):
        raise SourceError("Warping needs rasterio's GDAL library, which was not found.")
    return function


@rasterio.env.ensure_env_with_credentials
def warp_to_vrt(name: str, arguments: list[str]) -> str:
    """The XML that gdalwarp writes, or ValueError. rasterio's own warps choose another grid, and other options."""

    def made(value: int | None) -> int:
        if not value:
            raise ValueError(_function("CPLGetLastErrorMsg")().decode(errors="replace"))
        return value

    _required("CPLErrorReset")()
    with ExitStack() as stack:
        words = (c_char_p * (len(arguments) + 1))(*(argument.encode() for argument in arguments))
        stack.callback(
            _function("GDALWarpAppOptionsFree"), options := made(_function("GDALWarpAppOptionsNew")(words, None))
        )
        source = made(_function("GDALOpenEx")(name.encode(), _OPEN_RASTER | _OPEN_VERBOSELY, *[None] * 3))
        stack.callback(_function("GDALClose"), source)
        result = made(_function("GDALWarp")(b"", None, 1, (c_void_p * 1)(source), options, None))
        stack.callback(_function("GDALClose"), result)
        return str(_function("GDALGetMetadata")(result, b"xml:VRT")[0].decode(errors="backslashreplace"))


_file_systems: set[bytes] = set()
_installing = process_lock()


def install_file_system(prefix: bytes, callbacks: Iterable[tuple[int, Any]]) -> None:
    """Installs C functions, by their places in GDAL's structure, once. rasterio's openers serve only one thread."""
    with _installing:
        if prefix not in _file_systems:
            structure = _required("VSIAllocFilesystemPluginCallbacksStruct")()
            for place, function in callbacks:
                structure[place] = ctypes.cast(function, c_void_p)
            _function("VSIInstallPluginHandler")(prefix, structure)
            _file_systems.add(prefix)


def vsi_name(url: str) -> str:
    """GDAL's name for a URL, such as /vsis3/bucket/key for s3://bucket/key."""
    return str(_parse_path(url).as_vsi())


def http_headers(name: str) -> dict[str, str]:
    """The headers with which a server answers for a /vsi name, by their names in lower case."""
    headers: dict[str, str] = {}
    if items := _function("VSIGetFileMetadata")(name.encode(), b"HEADERS", None):
        for item in takewhile(bool, items):
            key, _, value = item.decode(errors="replace").partition("=")
            headers[key.lower()] = value
        _function("CSLDestroy")(items)
    return headers


class VirtualFile(io.RawIOBase):
    """The bytes of a /vsi name. rasterio's openers only give Python's files to GDAL, and not the reverse."""

    handle = None

    def __init__(self, name: str) -> None:
        if not _function("VSIFOpenL"):
            raise SourceError(f"{name} cannot be read in place, as rasterio's GDAL library was not found. Copy it.")
        self.name, self.handle = name, _function("VSIFOpenL")(name.encode(), b"rb")
        if not self.handle:
            raise SourceError(f"{name} cannot be opened.")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = _function("VSIFReadL")((ctypes.c_char * len(buffer)).from_buffer(buffer), 1, len(buffer), self.handle)
        if count < len(buffer):
            position, size = self.tell(), self.seek(0, os.SEEK_END)
            if self.seek(position) < size:
                raise SourceError(f"{self.name} cannot be read past byte {position:,}; it may be out of reach.")
        return count

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        # GDAL's offsets are unsigned, so only an absolute one can go backwards.
        _function("VSIFSeekL")(self.handle, 0, whence)
        position = _function("VSIFTellL")(self.handle) + offset
        _function("VSIFSeekL")(self.handle, position, os.SEEK_SET)
        return position

    def close(self) -> None:
        if self.handle and not self.closed:
            _function("VSIFCloseL")(self.handle)
        super().close()
