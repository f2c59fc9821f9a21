"""Opening rasters, local or remote, so that no sidecar or tile is lost on the way."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from rasterio.env import get_gdal_config
from rasterio.errors import RasterioIOError
from rasterio.io import DatasetReader

from ..errors import NotARasterError, SourceError
from ..redaction import public_name
from .access import (
    PICTURE_SUFFIXES,
    REMOTE,
    cause_of,
    gdal_name,
    is_remote,
    is_virtual,
    likely_faults,
    no_georeferencing_warning,
    open_bytes,
    settings,
    world_files,
)
from .failures import faults_raised, lost_metadata_raised, retried
from .hooks.datasets import open_dataset
from .hooks.reports import GDAL_ERRORS
from .hooks.vsi import forget_download

_LONGEST_SIDECAR = 2**20
_MASK_OR_PLACE = re.compile(rb"^(II|MM)|<GeoTransform>|<GCPList|^\s*[-+]?\d")
_NITF_WITH_QUERY = re.compile(r"/vsicurl/[^?]*\.(ni?tf|nsf|r0)\?", re.IGNORECASE)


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


def read_sidecar(name: str) -> bytes | None:
    """The start of a file that need not exist; None if it does not. A server that fails to say raises SourceError."""
    return retried(lambda: _fetch_sidecar(name), is_remote(name))


def _has_remote_sidecars(name: str) -> bool:
    """Whether a server may hold files beside this one that count."""
    wanted = get_gdal_config("GDAL_DISABLE_READDIR_ON_OPEN", normalize=False) != "EMPTY_DIR"
    return wanted and bool(REMOTE.match(name))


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
