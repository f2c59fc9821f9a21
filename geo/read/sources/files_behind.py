"""Every file that a source reads, through any wrapper. These are never replaced, and a change in one is noticed."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote
from xml.etree.ElementTree import ParseError

from ...errors import FileError
from .. import handles
from ..access import PICTURE_SUFFIXES, gdal_name, is_remote, is_virtual, is_vrt, open_bytes, world_files
from ..handles import Options
from ..mosaics.finding import listed_in
from ..mosaics.regions import Region
from ..mosaics.tile_index import index_of
from ..raster import Raster, stamp_of
from ..signatures import J2K_START, JP2_START, JPEG_START, PNG_START, TIFF_STARTS
from ..silent_formats import MOSAIC_DRIVERS
from ..wrapper_xml import names_in, xml_of

# os.path is several times faster than pathlib, which counts in a mosaic.
# ruff: noqa: PTH100, PTH113, PTH118, PTH120, PTH122

# TIFF, JPEG, PNG and JPEG 2000 refer to no other file. They are not opened, since a mosaic may have a million.
_PICTURE_STARTS = (*TIFF_STARTS, JPEG_START, PNG_START, JP2_START, J2K_START)
_AFTER_NAME = (".aux.xml", ".aux", ".msk", ".ovr")
_AFTER_STEM = (".aux", ".imd", ".prj", ".rpb", ".rrd", ".tab", ".wld", "_rpc.txt")
_MRF_PARTS = (".idx", ".pjg", ".ppg", ".pjp", ".ptf", ".pzp", ".pzs", ".til", ".lrc", ".pq3")
_SHAPEFILE_PARTS = (".dbf", ".shx")
_OTHER_LEAVES = (".hdr", "-wal", ".tfw", ".jgw", ".pgw", ".j2w")
# Where a file's name may start and end inside a longer name.
_BEFORE_FILE, _AFTER_FILE = re.compile(r'^|/vsi\w+[/?]|://|[:,=&"{]'), re.compile(r'[:,?&"}/]|$')
_MOST_FIELDS = 32
_UNREADABLE = (FileError, OSError, ValueError, KeyError, ParseError)


def files_behind(source: str | os.PathLike[str], without: Collection[str] = ()) -> list[str]:
    """The files that hold a source: absolute paths, and GDAL's names for remote ones. Missing files are left out.

    Args:
        source: Any name that GDAL opens.
        without: Sources of a mosaic to leave out, with all that is behind them.
    """
    files: dict[str, None] = {}
    top = gdal_name(source)
    waiting: list[tuple[str, Options]] = [(top, ())]
    seen = set(waiting)
    for name, options in waiting:
        stored = files_named(name)
        stored += [sidecar for file in stored for sidecar in sidecars(file)]
        files |= dict.fromkeys(stored)
        # Only GDAL knows a remote picture's sidecars, and asking it about each tile of a mosaic would take too long.
        is_opened = (name == top and is_remote(name)) or not _is_leaf(name)
        for each in (*((file, ()) for file in stored), *(references(name, options) if is_opened else ())):
            if each not in seen and each[0] not in without:
                seen.add(each)
                waiting.append(each)
    return list(files)


def files_named(name: str, folder: str = "") -> list[str]:
    """The files in a name: itself, an archive that holds it, or the file in a subdataset's name.

    Each driver has a syntax of its own, so every stretch between two separators is tried, relative to `folder`.
    """
    if name.lstrip().startswith("<"):
        return []
    if os.path.isfile(path := os.path.join(folder, name)):
        return [os.path.abspath(path)]
    if is_remote(name) or name.startswith("/vsimem/"):
        return [name] if is_virtual(name) else []
    tails = [name[start.end() :] for start in _BEFORE_FILE.finditer(name)][:_MOST_FIELDS]
    pieces = {tail[: end.start()]: None for tail in tails for end in _AFTER_FILE.finditer(tail)}
    paths = dict.fromkeys(os.path.join(folder, form) for piece in pieces for form in (piece, unquote(piece)))
    return list(dict.fromkeys(os.path.abspath(path) for path in paths if os.path.isfile(path)))


def references(name: str, options: Options = ()) -> list[tuple[str, Options]]:
    """The names that a file refers to directly, with their open options. What cannot be read refers to nothing."""
    xml = xml_of(name)
    found = [each for inner, is_relative in names_in(xml) for each in _resolved(inner, name if is_relative else "")]
    regions: list[Region] = []
    with suppress(*_UNREADABLE):
        with handles.borrow(name, stamp_of(name), options=options) as dataset:
            driver, files = dataset.driver, dataset.files
        found += files
        if driver == "MRF":
            found += [os.path.splitext(files[0])[0] + suffix for suffix in _MRF_PARTS]
        if driver == "Zarr" and not is_remote(name):
            found += [str(file) for file in Path(files[0]).parent.rglob("*") if file.is_file()]
        # The names in a VRT's XML are all that it has, unless they come with options.
        if driver in MOSAIC_DRIVERS and (not xml or "<OpenOptions" in xml):
            mosaic = Raster.open(name, options=options)
            found += [index_of(mosaic).name] if driver == "GTI" else []
            regions = [region for region in listed_in(mosaic) if region.name not in ("", mosaic.name)]
    found += [region.name for region in regions]
    with_options = [(region.name, region.options) for region in regions if region.options]
    return [*((each, ()) for each in _usable(found)), *with_options]


def _usable(names: list[str]) -> Iterator[str]:
    for name in dict.fromkeys(names):
        with suppress(FileError):
            yield os.path.abspath(name) if os.path.isfile(name) else gdal_name(name)


def _is_leaf(name: str) -> bool:
    """Whether a name surely refers to nothing but its sidecars."""
    if name.lower().endswith((*_AFTER_NAME, *_AFTER_STEM, *_SHAPEFILE_PARTS, *_OTHER_LEAVES)):
        return not is_vrt(name)  # Masks and overviews can be VRTs.
    if is_virtual(name) and is_remote(name):
        return name.partition("?")[0].lower().endswith(PICTURE_SUFFIXES)
    with suppress(OSError):
        if os.path.isfile(name):
            with open_bytes(name) as file:
                return file.read(8).startswith(_PICTURE_STARTS) or (Path(name).parent / ".zarray").exists()
    return False


def sidecars(file: str) -> Iterator[str]:
    if is_virtual(file):
        return
    # SQLite's log holds a GeoPackage's latest edits. An empty one comes and goes with each reader.
    if os.access(log := f"{file}-wal", os.F_OK) and Path(log).stat().st_size:
        yield log
    stem, suffix = os.path.splitext(file)
    own = _SHAPEFILE_PARTS if suffix.lower() == ".shp" else [name.removeprefix(stem) for name in world_files(file)]
    for start, ends in ((file, _AFTER_NAME), (stem, dict.fromkeys((*_AFTER_STEM, *own)))):
        for end in ends:
            # Asking for access is the quickest way to learn that a file is absent.
            yield from (name for name in (start + end.lower(), start + end.upper()) if os.access(name, os.F_OK))


def _resolved(name: str, wrapper: str) -> list[str]:
    """A name that a wrapper holds. GDAL looks beside the wrapper, following a link, and then in the working folder."""
    if is_remote(name) or not wrapper or wrapper.lstrip().startswith("<"):
        return [name]
    if is_virtual(wrapper):
        return [os.path.join(os.path.dirname(wrapper), name)]
    beside = (files_named(name, os.path.dirname(each)) for each in (os.path.realpath(wrapper), wrapper))
    return next(filter(None, beside), [name])
