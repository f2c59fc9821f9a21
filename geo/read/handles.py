"""Keeping sources open between chunks, and GDAL's cache of their decoded blocks bounded."""

import atexit
import os
import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from rasterio.env import get_gdal_config, set_gdal_config
from rasterio.io import DatasetReader

from oto_tf.backend import after_fork, process_lock

from .access import gdal_name, is_remote, pixels_only, settings
from .hooks.reports import forget_last_error
from .opening import open_raster

Options = tuple[tuple[str, str], ...]
"""GDAL's open options."""
_MAX_OPEN = 64
# GDAL's own threads see neither our settings nor our error handler, so they get no format that can name other files.
# With threads, GDAL 3.10 also reads wrong pixels from a VRT whose sources lie between whole pixels.
_THREADED_DRIVERS = ("GTiff", "JP2OpenJPEG", "NITF", "JPEGXL", "AVIF")


@dataclass
class _Handle:
    settings: dict[str, str]
    lock: threading.Lock = field(default_factory=threading.Lock)
    dataset: DatasetReader | None = None


_handles: OrderedDict[tuple[str, Hashable, bool, Options], _Handle] = OrderedDict()
_cache_needs: list[int] = []
_own_cache_size: list[int] = []
_inherited: list[_Handle] = []
_lock = process_lock()


@after_fork
def _leave_to_parent() -> None:
    """An inherited dataset shares its place in the file, or its socket, and may be mid-read. Even closing is unsafe."""
    _inherited.extend(_handles.values())
    _handles.clear()


@contextmanager
def borrow(name: str, stamp: Hashable, in_mosaic: bool = False, options: Options = ()) -> Iterator[DatasetReader]:
    """The process's one open dataset for this version of a file, for one thread at a time.

    With one handle, a block that two chunks share is decoded once, and a .jpg is decoded from the top only once.
    GDAL spreads each read over the cores. A file that is opened as part of a mosaic has no georeferencing.
    """
    key = name, stamp, in_mosaic, options
    with _lock:
        if key not in _handles:
            # On a worker this is the first sight of the name, and gdal_name notes any secret in it.
            gdal_name(name)
            _handles[key] = _Handle(pixels_only(name) if in_mosaic else {})
        handle = _handles[key]
        _handles.move_to_end(key)
        if len(_handles) > _MAX_OPEN:
            # The dataset closes when its last reference is dropped.
            _handles.popitem(last=False)
    with handle.lock:
        forget_last_error()
        if handle.dataset is None:
            with settings(one_thread=False, **handle.settings):
                handle.dataset = open_raster(name, dict(options))
        driver = handle.dataset.driver
        # Of the remote formats only JPEG 2000 gains from threads. `Raster.read` keeps their requests in this one.
        threaded = driver == "JP2OpenJPEG" or (driver in _THREADED_DRIVERS and not is_remote(name))
        with settings(one_thread=not threaded, **handle.settings):
            try:
                yield handle.dataset
            except BaseException:
                # A decoder that has failed may return zeros afterwards, with no error.
                handle.dataset.close()
                handle.dataset = None
                raise


@atexit.register  # A dataset that closes while Python is being taken apart prints an empty error.
def forget_all() -> None:
    """Closes every file that is not being read, and frees its cached blocks."""
    with _lock:
        _handles.clear()


def forget(name: str) -> None:
    """As `forget_all`, for one file."""
    with _lock:
        for key in [key for key in _handles if key[0] == name]:
            del _handles[key]


@contextmanager
def session(cache_size: int) -> Iterator[None]:
    """A task that must see files as they are now, and that leaves none open."""
    forget_all()
    try:
        with cache_of(cache_size):
            yield
    finally:
        forget_all()


@contextmanager
def cache_of(size: int) -> Iterator[None]:
    """Limits GDAL's block cache, by default 5% of the memory, to the largest size that any thread now asks for."""
    if "GDAL_CACHEMAX" in os.environ:
        yield
        return
    with _lock:
        if not _cache_needs:
            _own_cache_size[:] = [get_gdal_config("GDAL_CACHEMAX")]
        _cache_needs.append(size)
        set_gdal_config("GDAL_CACHEMAX", max(_cache_needs))
    try:
        yield
    finally:
        with _lock:
            _cache_needs.remove(size)
            set_gdal_config("GDAL_CACHEMAX", max(_cache_needs or _own_cache_size))
