"""Copying a VRT to a file, with one of GDAL's drivers or strip by strip."""

import threading
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from copy import deepcopy
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np
import rasterio.shutil

from ..errors import DestinationError
from ..read import handles
from ..read.access import cause_of, no_georeferencing_warning, settings
from ..read.hooks.reports import GDAL_ERRORS, option_warnings, write_errors_raised
from ..read.opening import open_raster
from . import gdal_xml
from .destination import sync

_CACHE = 64 * 2**20
_SYNC_SECONDS = 0.1
_QUICK_PIXELS = 2**20
# GDAL would compress the overviews in its temporary file only to decompress them again, which doubles the time.
_WRITING = {"COG_TMP_COMPRESSION": "NONE", "GTIFF_DIRECT_IO": "YES"}


def try_options(driver: str, options: Mapping[str, str], layout: Element, suffix: str = ".tif", side: int = 16) -> None:
    """Tries creation options on a tiny image, to find mistakes early."""
    tiny = deepcopy(layout)
    tiny.attrib = {"rasterXSize": str(side), "rasterYSize": str(side)}
    with rasterio.MemoryFile(ext=suffix) as file, option_warnings() as faults:
        try:
            with settings(), no_georeferencing_warning():
                rasterio.shutil.copy(gdal_xml.text_of(tiny), file.name, driver=driver, **options)
        except GDAL_ERRORS as error:
            faults.append(cause_of(error))
    if faults:
        raise DestinationError(f"The creation options cannot be used: {faults[0]}")


@contextmanager
def _as_file(root: Element) -> Iterator[str]:
    """The name of a VRT to copy from. A write that fails meanwhile raises OSError."""
    with (
        settings(one_thread=False, **_WRITING),
        handles.cache_of(_CACHE),
        rasterio.MemoryFile(gdal_xml.text_of(root).encode(), ext=".vrt") as vrt,
        write_errors_raised(),
    ):
        yield vrt.name


def strips(root: Element, rows: int) -> Generator[np.ndarray]:
    """A VRT's pixels from the top down, as (rows, width, bands)."""
    with _as_file(root) as name, open_raster(name) as source:
        for top in range(0, source.height, rows):
            pixels = np.empty((min(rows, source.height - top), source.width, source.count), source.dtypes[0])
            source.read(window=((top, top + len(pixels)), (0, source.width)), out=pixels.transpose(2, 0, 1))
            yield pixels


def copy(root: Element, target: Path, driver: str, options: Mapping[str, str]) -> None:
    run(root, target, lambda source: rasterio.shutil.copy(source, target, driver=driver, **options))


def run(root: Element, target: Path, write: Callable[[str], None]) -> None:
    """Calls `write` with the name of the VRT, so that Ctrl-C still works."""
    done: Future[None] = Future()

    def attempt() -> None:
        try:
            with _as_file(root) as source:
                write(source)
            done.set_result(None)
        except BaseException as error:
            done.set_exception(error)

    if int(root.attrib["rasterXSize"]) * int(root.attrib["rasterYSize"]) <= _QUICK_PIXELS:
        attempt()  # A new thread would spend longer on opening PROJ's database.
    else:
        # GDAL cannot be interrupted, so it works in a thread that Ctrl-C can leave behind.
        threading.Thread(target=attempt, daemon=True).start()
    # Syncing while GDAL compresses makes the last sync short.
    while not wait([done], _SYNC_SECONDS).done:
        with suppress(FileNotFoundError):
            sync(target)
    done.result()
