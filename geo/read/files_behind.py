"""Every file that a source reads, through any wrapper. These are never replaced, and a change in one is noticed."""

import html
import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from xml.etree.ElementTree import ParseError

from ..errors import SourceError
from . import tile_lists
from .access import gdal_name, is_remote, is_virtual, open_bytes, open_raster
from .raster import Raster

# os.path is several times faster than pathlib, which counts in a mosaic.
# ruff: noqa: PTH100, PTH113, PTH118, PTH120, PTH122

# TIFF, JPEG, PNG and JPEG 2000 refer to no other file. They are not opened, since a mosaic may have a million.
_PICTURE_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+", b"\xff\xd8\xff", b"\x89PNG", b"\0\0\0\x0cjP", b"\xff\x4f")
_PICTURE_SUFFIXES = (".tif", ".tiff", ".jpg", ".jpeg", ".png", ".jp2")
_AFTER_NAME = (".aux.xml", ".aux", ".msk", ".ovr")
_AFTER_STEM = (".aux", ".imd", ".prj", ".rpb", ".rrd", ".tab", ".wld", "_rpc.txt")
_MRF_PARTS = (".idx", ".pjg", ".ppg", ".pjp", ".ptf", ".pzp", ".pzs", ".til", ".lrc", ".pq3")
# GDAL's own list leaves out what these formats name in their XML: subdatasets, masks, grids and data files.
_XML_DRIVERS = ("VRT", "MRF")
_XML_REFERENCE = re.compile(
    r'<(?:SourceFilename|SourceDataset|DataFile|IndexFile|DEMPath|\w+(?= key="[XY]_DATASET"| name="\w+_filename))'
    r"(?P<attributes>\s[^>]*)?>\s*(?P<name>[^<\s][^<]*?)\s*</",
    re.IGNORECASE,
)


def files_behind(source: str | os.PathLike[str], without: Collection[str] = ()) -> list[str]:
    """The files that hold a source: absolute paths, and GDAL's names for remote ones. Missing files are left out.

    Args:
        source: Any name that GDAL opens.
        without: Sources of a mosaic to leave out, with all that is behind them.
    """
    files: dict[str, None] = {}
    waiting = [gdal_name(source)]
    seen = {*waiting, *without}
    for name in waiting:
        stored = files_named(name)
        files |= dict.fromkeys([*stored, *(sidecar for file in stored for sidecar in _sidecars(file))])
        if not _is_leaf(name):
            found = [each for each in dict.fromkeys([*stored, *references(name)]) if each not in seen]
            seen.update(found)
            waiting += found
    return list(files)


def files_named(name: str, folder: str = "") -> list[str]:
    """The files in a name: itself, an archive that holds it, or the file in a subdataset's name.

    Each driver has a syntax of its own, so every piece between separators is tried, relative to `folder`.
    """
    if name.lstrip().startswith("<"):
        return []
    if os.path.isfile(path := os.path.join(folder, name)):
        return [os.path.abspath(path)]
    if is_remote(name) or name.startswith("/vsimem/"):
        return [name] if is_virtual(name) else []
    pieces = re.split(r'/vsi\w+[/?]|vrt://|["{}]', name)
    pieces += [part for piece in pieces for part in (*piece.split(":", 1), *re.split("[:,?&=]", piece))]
    paths = (path for piece in pieces if piece for path in (Path(folder, piece), *Path(folder, piece).parents))
    return list(dict.fromkeys(os.path.abspath(path) for path in paths if os.path.isfile(path)))


def references(name: str) -> list[str]:
    """The names that a raster refers to directly; none if it cannot be opened."""
    found: list[str] = []
    with suppress(SourceError, OSError, UnicodeError, KeyError, ParseError), open_raster(name) as dataset:
        found += dataset.files
        if dataset.driver in _XML_DRIVERS:
            found += _in_xml(_xml_of(name), name)
        if dataset.driver in ("GTI", "KMLSUPEROVERLAY"):
            found += _tiles(Raster.open(name))
        if dataset.driver == "MRF":
            found += [os.path.splitext(dataset.files[0])[0] + suffix for suffix in _MRF_PARTS]
        if dataset.driver == "Zarr" and not is_remote(name):
            found += [str(file) for file in Path(dataset.files[0]).parent.rglob("*") if file.is_file()]
    return [os.path.abspath(each) if os.path.isfile(each) else gdal_name(each) for each in dict.fromkeys(found)]


def _is_leaf(name: str) -> bool:
    """Whether a name surely refers to nothing but its sidecars."""
    if name.lower().endswith((*_AFTER_NAME, *_AFTER_STEM, ".hdr")):
        return True
    if is_virtual(name) and is_remote(name):
        return name.partition("?")[0].lower().endswith(_PICTURE_SUFFIXES)
    with suppress(OSError):
        if os.path.isfile(name):
            with open_bytes(name) as file:
                return file.read(8).startswith(_PICTURE_STARTS) or (Path(name).parent / ".zarray").exists()
    return False


def _sidecars(file: str) -> Iterator[str]:
    if is_virtual(file):
        return
    # SQLite's log holds a GeoPackage's latest edits. An empty one comes and goes with each reader.
    if os.access(log := f"{file}-wal", os.F_OK) and Path(log).stat().st_size:
        yield log
    stem, suffix = os.path.splitext(file)
    world_files = f"{suffix[:2]}{suffix[-1:]}w", f"{suffix}w"
    for start, ends in ((file, _AFTER_NAME), (stem, (*_AFTER_STEM, *world_files))):
        for end in ends:
            # Asking for access is the quickest way to learn that a file is absent.
            yield from (name for name in (start + end.lower(), start + end.upper()) if os.access(name, os.F_OK))


def _xml_of(name: str) -> str:
    """The XML in a name or in its file; empty if there is none."""
    if name.lstrip().startswith("<"):
        return name
    with suppress(SourceError, OSError), open_bytes(name) as file:
        if (start := file.read(256)).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"<"):
            return (start + file.read()).decode(errors="replace")
    return ""


def _in_xml(xml: str, wrapper: str) -> Iterator[str]:
    for attributes, name in dict.fromkeys(_XML_REFERENCE.findall(xml)):
        is_relative = not re.search("relativeToVRT=.0", attributes, re.IGNORECASE)
        yield from _resolved(html.unescape(name), wrapper if is_relative else "")


def _resolved(name: str, wrapper: str) -> list[str]:
    """A name that a wrapper holds. GDAL looks beside the wrapper, following a link, and then in the working folder."""
    if is_remote(name) or not wrapper or wrapper.lstrip().startswith("<"):
        return [name]
    if is_virtual(wrapper):
        return [os.path.join(os.path.dirname(wrapper), name)]
    beside = (files_named(name, os.path.dirname(each)) for each in (os.path.realpath(wrapper), wrapper))
    return next(filter(None, beside), [name])


def _tiles(raster: Raster) -> list[str]:
    if raster.driver != "GTI":
        return [region.name for region in tile_lists.of_overlay(raster)]
    return [tile_lists.index_of(raster)[0], *(region.name for region in tile_lists.of_tile_index(raster))]
