"""The files behind the mosaics that GDAL does not describe: satellite products and KML overlays.

Each function gives regions from the bottom layer up, or none if it cannot account for the whole mosaic.
"""

import os
import posixpath
import re
import zipfile
from collections.abc import Iterator
from pathlib import PurePosixPath
from xml.etree import ElementTree

from oto_tf.geometry import Box

from ...errors import SourceError
from ...limits import MAX_VRT_SOURCES
from ..access import is_remote, open_bytes
from ..raster import Raster
from .regions import Region

_IMAGES = (".jp2", ".j2k", ".tif", ".tiff", ".ntf", ".jpg")
_SIDES = ("west", "south", "east", "north")
_LARGEST_REMOTE_KMZ = 2**26


def of_product(raster: Raster) -> list[Region]:
    """The tiles of a DIMAP (Pléiades, SPOT) or a TIL (WorldView), which fill a grid of rows and columns."""
    with raster.dataset() as dataset:
        names = dataset.files
    with open_bytes(names[0]) as document:
        text = document.read().decode(errors="replace")
    listed = re.findall(r'<Data_File\s([^>]*)>\s*<DATA_FILE_PATH\s+href="([^"]*)"', text)
    labels = {posixpath.basename(href): " ".join(sorted(place.split(), reverse=True)) for place, href in listed}
    cells: dict[tuple[int, int], list[Raster]] = {}
    for name in dict.fromkeys(name for name in names if name.lower().endswith(_IMAGES)):
        base = posixpath.basename(name)
        places = re.findall(r'R(?:=")?(\d+)(?:" tile_)?C(?:=")?(\d+)', labels.get(base, base)) or [(1, 1)]
        cells.setdefault((int(places[-1][0]) - 1, int(places[-1][1]) - 1), []).append(Raster.open(name, in_mosaic=True))
    if (0, 0) not in cells:
        return []
    regions, (height, width) = [], cells[0, 0][0].shape
    for (row, column), files in cells.items():
        # Pléiades Neo splits a tile's bands between two files.
        first, offset = 0, (row * height, column * width)
        for file in files:
            bands = tuple((first + band, band) for band in range(file.count) if first + band in raster.image_bands)
            regions.append(Region(file.name, file.extent.moved(*offset) & raster.extent, offset, bands, opaque=True))
            first += file.count
    values = sum(region.box.area * len(region.bands) for region in regions)
    return regions if values == raster.extent.area * len(raster.image_bands) else []


def of_overlay(raster: Raster) -> list[Region]:
    """The finest images of a KML or KMZ."""
    try:
        if is_remote(raster.name) and not _is_small_kmz(raster.name):  # Its tree would take a request for each tile.
            return []
        overlays = list(_ground_overlays(_root_kml(raster.name)))
    except OSError, SourceError, ValueError, ElementTree.ParseError:
        return []
    regions, to_pixels = [], ~raster.georeferencing()[0]
    for name, depth, (west, south, east, north) in overlays:
        if depth == overlays[-1][1]:
            left, top, right, bottom = map(round, (*to_pixels @ (west, north), *to_pixels @ (east, south)))
            regions.append(Region(name, Box(top, left, bottom, right), located=False))
    return regions


def place_overlay(raster: Raster, tile: Region) -> Region:
    """Opens an image that was only listed, to find where its pixels go."""
    file, target = Raster.open(tile.name, in_mosaic=True), (*tile.box.corner, *tile.box.shape)
    return Region.placed(tile.name, (0, 0, *file.shape), target).showing(file, raster, tile.box)


def _is_small_kmz(name: str) -> bool:
    with open_bytes(name) as file:
        return name.lower().endswith(".kmz") and file.seek(0, os.SEEK_END) <= _LARGEST_REMOTE_KMZ


def _root_kml(name: str) -> str:
    if not name.lower().endswith(".kmz"):
        return name
    with open_bytes(name) as file, zipfile.ZipFile(file) as archive:
        return f"/vsizip/{name}/{next((each for each in archive.namelist() if each.endswith('.kml')), 'doc.kml')}"


def _ground_overlays(root: str) -> Iterator[tuple[str, int, tuple[float, ...]]]:
    """Each image with its depth in the tree of links, and its west, south, east and north. The deepest come last."""
    documents, seen = [(root, 0)], {root}
    for name, depth in documents:
        with open_bytes(name) as file:
            document = ElementTree.parse(file)
        for overlay in document.iterfind(".//{*}GroundOverlay"):
            bounds = tuple(float(overlay.findtext(f"{{*}}LatLonBox/{{*}}{side}", "")) for side in _SIDES)
            yield _linked(name, overlay), depth, bounds
        for link in document.iterfind(".//{*}NetworkLink"):
            if (target := _linked(name, link)) not in seen and len(seen) < MAX_VRT_SOURCES:
                seen.add(target)
                documents.append((target, depth + 1))


def _linked(document: str, element: ElementTree.Element) -> str:
    href = element.findtext(".//{*}href", "").strip()
    if not href or "://" in href:
        raise ValueError("the link leaves the overlay")
    folder = posixpath.dirname(document)
    for part in PurePosixPath(href).parts:  # normpath would merge the two slashes of /vsizip//folder.
        folder = posixpath.dirname(folder) if part == ".." else posixpath.join(folder, part)
    return folder
