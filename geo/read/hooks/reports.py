"""Hearing GDAL's and libtiff's errors and warnings, and keeping secrets out of them."""

import ctypes
import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from ctypes import c_char_p, c_void_p
from typing import Any, NamedTuple

import rasterio
import rasterio._env
import rasterio._err
from rasterio._err import CPLE_BaseError
from rasterio.errors import RasterioError

from oto_tf.backend import process_lock

from ...redaction import redact
from .library import function, thread_options

GDAL_ERRORS = (RasterioError, CPLE_BaseError)
_NETWORK_DEBUG_KEYS = "VSICURL,S3,GS,AZURE,ADLS,OSS,SWIFT"


def _reduce(error: CPLE_BaseError) -> tuple[Any, ...]:
    return type(error), error.args


# dask sends a worker's error with its causes through tblib, which would otherwise assign to the read-only `args`.
CPLE_BaseError.__reduce__ = _reduce


def forget_last_error() -> None:
    """GDAL keeps each thread's last error, and rasterio raises it again from unrelated calls such as `colorinterp`."""
    if reset := function("CPLErrorReset"):
        reset()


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
    if set_handler := function("CPLSetErrorHandlerEx"):
        data = function("CPLGetErrorHandlerUserData")()
        undo.callback(set_handler, set_handler(function("CPLQuietErrorHandler"), None), data)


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


_failed_writes: list[None] = []


@ctypes.CFUNCTYPE(None, c_char_p, c_char_p, c_void_p)
def _on_tiff_error(module: bytes | None, message: bytes, arguments: int) -> None:
    if module in (b"_tiffWriteProc", b"_tiffSeekProc"):
        _failed_writes.append(None)


@_ProcessWide
def _tiff_handler(undo: ExitStack) -> None:
    if set_handler := function("TIFFSetErrorHandler"):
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
