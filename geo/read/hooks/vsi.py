"""GDAL's virtual file systems: their names, their bytes, and the cache of what they download."""

import ctypes
import io
import os
from collections.abc import Iterable
from ctypes import c_void_p
from itertools import takewhile
from typing import Any

from rasterio._path import _parse_path

from oto_tf.backend import process_lock

from ...errors import SourceError
from .library import function, required

_file_systems: set[bytes] = set()
_installing = process_lock()


def install_file_system(prefix: bytes, callbacks: Iterable[tuple[int, Any]]) -> None:
    """Installs C functions, by their places in GDAL's structure, once. rasterio's openers serve only one thread."""
    with _installing:
        if prefix not in _file_systems:
            structure = required("VSIAllocFilesystemPluginCallbacksStruct")()
            for place, callback in callbacks:
                structure[place] = ctypes.cast(callback, c_void_p)
            function("VSIInstallPluginHandler")(prefix, structure)
            _file_systems.add(prefix)


def vsi_name(url: str) -> str:
    """GDAL's name for a URL, such as /vsis3/bucket/key for s3://bucket/key."""
    return str(_parse_path(url).as_vsi())


def http_headers(name: str) -> dict[str, str]:
    """The headers with which a server answers for a /vsi name, by their names in lower case."""
    headers: dict[str, str] = {}
    if items := function("VSIGetFileMetadata")(name.encode(), b"HEADERS", None):
        for item in takewhile(bool, items):
            key, _, value = item.decode(errors="replace").partition("=")
            headers[key.lower()] = value
        function("CSLDestroy")(items)
    return headers


class VirtualFile(io.RawIOBase):
    """The bytes of a /vsi name. rasterio's openers only give Python's files to GDAL, and not the reverse."""

    handle = None

    def __init__(self, name: str) -> None:
        if not function("VSIFOpenL"):
            raise SourceError(f"{name} cannot be read in place, as rasterio's GDAL library was not found. Copy it.")
        self.name, self.handle = name, function("VSIFOpenL")(name.encode(), b"rb")
        if not self.handle:
            raise SourceError(f"{name} cannot be opened.")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = function("VSIFReadL")((ctypes.c_char * len(buffer)).from_buffer(buffer), 1, len(buffer), self.handle)
        if count < len(buffer):
            position, size = self.tell(), self.seek(0, os.SEEK_END)
            if self.seek(position) < size:
                raise SourceError(f"{self.name} cannot be read past byte {position:,}; it may be out of reach.")
        return count

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        # GDAL's offsets are unsigned, so only an absolute one can go backwards.
        function("VSIFSeekL")(self.handle, 0, whence)
        position = function("VSIFTellL")(self.handle) + offset
        function("VSIFSeekL")(self.handle, position, os.SEEK_SET)
        return position

    def close(self) -> None:
        if self.handle and not self.closed:
            function("VSIFCloseL")(self.handle)
        super().close()


def forget_downloads() -> bool:
    """Empties GDAL's cache of remote bytes, and returns whether that was possible."""
    if clear := function("VSICurlClearCache"):
        clear()
    return clear is not None


# That also closes this thread's connections, which a child would share. Closing them there would disturb the parent.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=forget_downloads)


def forget_download(name: str) -> None:
    """Makes GDAL ask again for one remote file, even if it has noted that there is none."""
    if clear := function("VSICurlPartialClearCache"):
        clear(name.encode())
