"""Which rasters must have their requests traced, because their driver takes a failed one for blank pixels."""

import posixpath
from collections.abc import Iterator
from contextlib import suppress

from rasterio.io import DatasetReader

from ..errors import FileError
from ..redaction import public_name
from .access import PICTURE_SUFFIXES, is_remote
from .opening import open_raster
from .wrapper_xml import names_in, xml_of

MOSAIC_DRIVERS = ("VRT", "STACIT", "GTI", "DIMAP", "TIL", "KMLSUPEROVERLAY")
_DRIVERS_THAT_REPORT = ("GTiff", "JP2OpenJPEG", "JPEG", "PNG", "NITF", *MOSAIC_DRIVERS)


def hides_failed_requests(name: str, dataset: DatasetReader) -> bool:
    """Whether a raster is remote and in such a format, as a GeoPackage is, or is a VRT that shows one."""
    if dataset.driver == "VRT":
        return any(map(_is_silent, _unusual_remote_sources(name, xml_of(name) or _description(dataset))))
    return is_remote(name) and dataset.driver not in _DRIVERS_THAT_REPORT


def _description(dataset: DatasetReader) -> str:
    return dataset.tags(ns="xml:VRT").get("xml:VRT", "")


def _is_silent(name: str) -> bool:
    with suppress(FileError), open_raster(name) as dataset:
        return dataset.driver not in _DRIVERS_THAT_REPORT
    return True


def _unusual_remote_sources(vrt: str, xml: str) -> Iterator[str]:
    """The remote sources, at any depth, that are not named like pictures. One stands for all with its suffix."""
    waiting, seen = [(vrt, xml)], {vrt}
    for wrapper, text in waiting:
        for name, is_relative in names_in(text or xml_of(wrapper)):
            if name.lower().endswith(PICTURE_SUFFIXES):
                continue
            beside = is_relative and not is_remote(name) and not wrapper.startswith("<")
            name = posixpath.join(posixpath.dirname(wrapper), name) if beside else name
            suffix = posixpath.splitext(public_name(name))[1].lower()
            key = suffix if is_remote(name) else posixpath.normpath(name)
            if key not in seen and suffix not in PICTURE_SUFFIXES:
                seen.add(key)
                if suffix == ".vrt":
                    waiting.append((name, ""))
                elif is_remote(name):
                    yield name
