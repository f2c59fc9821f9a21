"""Opening sources, local or remote, as rasters and as bytes."""

import io
import os
import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from rasterio.env import get_gdal_config
from rasterio.errors import NotGeoreferencedWarning, RasterioIOError
from rasterio.io import DatasetReader

from oto_tf.backend import forked, process_lock
from oto_tf.errors import ArgumentError

from ..errors import FileError, NotARasterError, SourceError
from ..redaction import public_name, remember
from .failures import GDAL_RETRIES, faults_raised, lost_metadata_raised, retried
from .hooks.datasets import open_dataset
from .hooks.library import thread_options
from .hooks.reports import GDAL_ERRORS, secret_seen, secrets_hidden
from .hooks.vsi import VirtualFile, forget_download, vsi_name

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
_LONGEST_SIDECAR = 2**20
_BUFFER = 2**13  # With Python's default, 128 KiB, each tile's header would fetch the tiles after it.
_PLAINLY_NOT_VRT = (".tif", ".tiff", ".jpg", ".jp2")
_MASK_OR_PLACE = re.compile(rb"^(II|MM)|<GeoTransform>|<GCPList|^\s*[-+]?\d")
_NITF_WITH_QUERY = re.compile(r"/vsicurl/[^?]*\.(ni?tf|nsf|r0)\?", re.IGNORECASE)
_PART = re.compile(r"\w{2,}:(?!//)")
_REMOTE = re.compile(r"(https?|ftp)://|/vsi(curl|s3|gs|az|adls|oss|swift|hdfs|webhdfs)")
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
    return bool(_REMOTE.search(name))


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


def open_raster(source: str | os.PathLike[str], options: Mapping[str, str] | None = None) -> DatasetReader:
    """Opens a raster for reading, with GDAL's open options, or says in one line why it cannot."""
    name = gdal_name(source)
    if not _has_remote_sidecars(name):
        return _open(source, name, options)
    if "?" in name:
        return _unless_sidecars_are_lost(_open(source, name, options), name)
    # GDAL takes a sidecar that did not arrive for one that does not exist. Those that we fetch first, it has cached.
    try:
        for suffix in (".aux.xml", ".msk"):
            _fetch_sidecar(name + suffix)
    except SourceError:
        _open(source, name, options).close()  # If the raster itself is out of reach, that is the clearer error.
        forget_download(name)  # That covers the names which start with this one.
        raise
    dataset = _open(source, name, options)
    if dataset.transform.is_identity and any(_fetch_sidecar(file, afresh=True) for file in world_files(name)):
        dataset.close()
        return _open(source, name, options)
    return dataset


def _unless_sidecars_are_lost(dataset: DatasetReader, name: str) -> DatasetReader:
    """GDAL reads no sidecar of a URL with a query. One that holds the mask or the only georeferencing is needed."""
    path, _, query = name.partition("?")
    if not path.lower().endswith(PICTURE_SUFFIXES) or dataset.tags(ns="IMAGE_STRUCTURE").get("LAYOUT") == "COG":
        return dataset
    is_placed = not dataset.transform.is_identity or dataset.gcps[0] or dataset.rpcs
    for sidecar in (f"{path}.msk", *(() if is_placed else (f"{path}.aux.xml", *world_files(path)))):
        with suppress(SourceError):  # A signature is usually for one file alone.
            if _MASK_OR_PLACE.search(_fetch_sidecar(f"{sidecar}?{query}") or b""):
                break
    else:
        return dataset
    dataset.close()
    raise SourceError(
        f"{public_name(name)} needs {Path(sidecar).name}, which GDAL cannot read for a URL with a query. "
        "Leave out the query, or download both."
    )


def _open(source: str | os.PathLike[str], name: str, options: Mapping[str, str] | None) -> DatasetReader:
    try:
        # A TIFF that is opened with threads reads a failed request as zeros.
        with (
            settings(one_thread=is_virtual(name) or is_remote(name), **_remote_settings(name)),
            no_georeferencing_warning(),
            lost_metadata_raised(name),
        ):
            return open_dataset(name, **options or {})
    except GDAL_ERRORS as error:
        cause = cause_of(error)
    if not is_virtual(name) and "No such file" in cause:
        raise SourceError(f"{source} does not exist.")
    if Path(name).is_dir():
        raise NotARasterError(f"{source} is a folder, not a raster. Name one of its files.")
    if "not recognized as" in cause:
        raise NotARasterError(f"{source} is not a raster that GDAL can read{', or is out of reach' * is_remote(name)}.")
    raise SourceError(f"{source} cannot be opened; it may be {likely_faults(name)} ({cause})")


def _remote_settings(name: str) -> dict[str, str]:
    if not is_remote(name):
        return {}
    # As it opens an MBTiles URL, GDAL cuts one download short. SQLite would keep the missing pages, as zeros.
    uncached = {"OGR_SQLITE_PRAGMA": "cache_size=0"}
    # It adds the suffixes of a NITF's overviews to the query, and opens them without end if the server ignores that.
    return uncached | ({"CPL_VSIL_CURL_ALLOWED_FILENAME": name} if _NITF_WITH_QUERY.match(name) else {})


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


def read_sidecar(name: str) -> bytes | None:
    """The start of a file that need not exist; None if it does not. A server that fails to say raises SourceError."""
    return retried(lambda: _fetch_sidecar(name), is_remote(name))


def _has_remote_sidecars(name: str) -> bool:
    """Whether a server may hold files beside this one that count."""
    wanted = get_gdal_config("GDAL_DISABLE_READDIR_ON_OPEN", normalize=False) != "EMPTY_DIR"
    return wanted and bool(_REMOTE.match(name))


def _fetch_sidecar(name: str, afresh: bool = False) -> bytes | None:
    if afresh:
        forget_download(name)
    try:
        with settings(), faults_raised(is_remote(name)), suppress(SourceError, OSError), open_bytes(name) as file:
            return file.read(_LONGEST_SIDECAR)
    except RasterioIOError as error:
        forget_download(name)
        raise SourceError(f"The sidecar {name} is out of reach, and may exist ({error}).") from None
    return None
