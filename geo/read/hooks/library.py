"""The C functions of the GDAL and the libtiff that rasterio uses."""

import ctypes
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from ctypes import c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import rasterio
import rasterio._base

from ...errors import SourceError

_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "CPLGetErrorHandlerUserData": (c_void_p,),
    "CPLGetThreadLocalConfigOption": (c_char_p, c_char_p, c_char_p),
    "CPLQuietErrorHandler": (None,),
    "CPLSetErrorHandlerEx": (c_void_p, c_void_p, c_void_p),
    "CPLSetThreadLocalConfigOption": (None, c_char_p, c_char_p),
    "CPLErrorReset": (None,),
    "CPLGetLastErrorMsg": (c_char_p,),
    "GDALGetMetadata": (ctypes.POINTER(c_char_p), c_void_p, c_char_p),
    "CPLParseXMLString": (c_void_p, c_char_p),
    "CPLDestroyXMLNode": (None, c_void_p),
    "GDALDeserializeTransformer": (c_int, c_void_p, c_void_p, c_void_p),
    "GDALUseTransformer": (c_int, c_void_p, c_int, c_int, c_void_p, c_void_p, c_void_p, c_void_p),
    "GDALDestroyTransformer": (None, c_void_p),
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


def _libraries() -> Iterator[Path]:
    """Where to look for symbols. Windows does not search an extension's dependencies, so the DLLs come next."""
    yield (extension := Path(rasterio._base.__file__))
    for folder in (extension.parent.with_name("rasterio.libs"), Path(sys.prefix, "Library", "bin")):  # Wheel, conda.
        yield from (path for path in sorted(folder.glob("*")) if re.match(r"(lib)?(gdal|tiff)\b.*(dll|so)", path.name))


@cache
def function(name: str) -> Any:
    """A C function of the GDAL or libtiff that rasterio uses, or None if it cannot be found."""
    for path in _libraries():
        if found := getattr(ctypes.CDLL(str(path)), name, None):
            found.restype, *arguments = _SIGNATURES[name]
            found.argtypes = arguments
            return found
    return None


def required(name: str) -> Any:
    if not (found := function(name)):
        raise SourceError("Warping needs rasterio's GDAL library, which was not found.")
    return found


@contextmanager
def thread_options(options: Mapping[str, str]) -> Iterator[None]:
    """Sets GDAL options for this thread. Other threads, including those that GDAL starts, do not see them.

    The fallback is `rasterio.Env`, which in the main thread sets them for the whole process.
    """
    get, put = function("CPLGetThreadLocalConfigOption"), function("CPLSetThreadLocalConfigOption")
    with ExitStack() as stack:
        for key, value in options.items() if put else ():
            stack.callback(put, key.encode(), get(key.encode(), None))
            put(key.encode(), value.encode())
        with rasterio.Env(**options) if not put else nullcontext() if rasterio.env.hasenv() else rasterio.Env():
            yield
