"""Giving GDAL a file whose bytes a Python function computes, in the thread that reads them and without a socket."""

import ctypes
import itertools
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import CFUNCTYPE, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from dataclasses import dataclass, field
from typing import Protocol

from .vsi import install_file_system

_PREFIX = b"/vsioto/"


class Computed(Protocol):
    size: int

    def read(self, start: int, stop: int) -> bytearray: ...


@dataclass
class _File:
    content: Computed
    errors: list[BaseException] = field(default_factory=list)


@dataclass
class _Cursor:
    file: _File
    position: int = 0
    at_end: bool = False


_files: dict[bytes, _File] = {}
_cursors: dict[int, _Cursor] = {}
_handles = itertools.count(1)


@contextmanager
def computed_file(content: Computed) -> Iterator[str]:
    """The file's name. An error in computing it is raised on leaving, whatever GDAL made of the short read."""
    install_file_system(_PREFIX, _CALLBACKS)
    name = f"{uuid.uuid4().hex}.tif".encode()
    file = _files[name] = _File(content)
    try:
        yield (_PREFIX + name).decode()
    finally:
        del _files[name]
        if file.errors:
            raise file.errors[0] from None


@CFUNCTYPE(c_void_p, c_void_p, c_char_p, c_char_p)
def _open(_: int, name: bytes, mode: bytes) -> int | None:
    if (file := _files.get(name)) is None or mode.strip(b"rb"):
        return None
    _cursors[handle := next(_handles)] = _Cursor(file)
    return handle


@CFUNCTYPE(c_uint64, c_void_p)
def _tell(handle: int) -> int:
    return _cursors[handle].position


@CFUNCTYPE(c_int, c_void_p, c_uint64, c_int)
def _seek(handle: int, offset: int, whence: int) -> int:
    cursor = _cursors[handle]
    start = {os.SEEK_SET: 0, os.SEEK_CUR: cursor.position, os.SEEK_END: cursor.file.content.size}[whence]
    cursor.position, cursor.at_end = start + offset, False
    return 0


@CFUNCTYPE(c_size_t, c_void_p, c_void_p, c_size_t, c_size_t)
def _read(handle: int, buffer: int, size: int, count: int) -> int:
    cursor = _cursors[handle]
    try:
        if cursor.file.errors or not size:
            return 0
        data = cursor.file.content.read(cursor.position, cursor.position + size * count)
        ctypes.memmove(buffer, (ctypes.c_char * len(data)).from_buffer(data), len(data))
    except BaseException as error:  # Nothing, not even Ctrl-C, can be raised through C.
        cursor.file.errors.append(error)
        return 0
    cursor.position, cursor.at_end = cursor.position + len(data), len(data) < size * count
    return len(data) // size


@CFUNCTYPE(c_int, c_void_p)
def _eof(handle: int) -> int:
    return _cursors[handle].at_end


@CFUNCTYPE(c_int, c_void_p)
def _close(handle: int) -> int:
    del _cursors[handle]
    return 0


# By their places in VSIFilesystemPluginCallbacksStruct.
_CALLBACKS = ((7, _open), (8, _tell), (9, _seek), (10, _read), (13, _eof), (17, _close))
