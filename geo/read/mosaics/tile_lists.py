"""The files behind the mosaics that GDAL does not describe: tile indexes, satellite products and KML overlays.

Each function gives regions from the bottom layer up, or none if it cannot account for the whole mosaic.
"""

import math
import posixpath
import re
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

from oto_tf.geometry import Box

from ...errors import SourceError
from ...limits import MAX_VRT_SOURCES
from ..access import gdal_name, is_remote, is_virtual, open_bytes
from ..raster import Raster
from .regions import Region

_IMAGES = (".jp2", ".j2k", ".tif", ".tiff", ".ntf", ".jpg")
_SIDES = ("west", "south", "east", "north")


def of_tile_index(raster: Raster) -> list[Region]:
    """The tiles of a GTI. There may be millions, so they are not opened yet."""
    import pyogrio  # It is slow to import.
    from pyogrio.errors import DataLayerError, DataSourceError

    try:
        index, given = index_of(raster)
        layer = given.get("LAYER") or given.get("INDEXLAYER")
        given = _plain_keys(pyogrio.read_info(index, layer=layer)["layer_metadata"] or {}) | given
        tiles = pyogrio.read_dataframe(index, layer=layer, where=given.get("FILTER"), fid_as_index=True).sort_index()
        tiles = tiles.rename(columns=lambda name: name if name == "geometry" else name.lower())
        if field := given.get("SORTFIELD"):
            ascending = given.get("SORTFIELDASC", "YES").upper() not in ("NO", "FALSE", "OFF", "0")
            tiles = tiles.sort_values(field.lower(), ascending=ascending, kind="stable")
        names = tiles[given.get("LOCATIONFIELD", "location").lower()]
    except (DataSourceError, DataLayerError, ElementTree.ParseError, KeyError, ValueError):
        return []
    transform, crs = raster.georeferencing()
    outlines = tiles.geometry.to_crs(crs) if crs and tiles.crs else tiles.geometry
    regions = []
    for name, bounds in zip(names, outlines.affine_transform((~transform).to_shapely()).bounds.to_numpy(), strict=True):
        if isinstance(name, str) and math.isfinite(bounds.sum()):
            left, top, right, bottom = map(round, bounds)
            box = Box(top, left, bottom, right).grown(1) & raster.extent
            regions.append(Region(_beside(raster, name), box, located=False))
    return regions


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
    if is_remote(raster.name):  # Its tree would take a request for each tile.
        return []
    try:
        overlays = list(_ground_overlays(_root_kml(raster.name)))
    except (OSError, SourceError, ValueError, ElementTree.ParseError):
        return []
    regions, to_pixels = [], ~raster.georeferencing()[0]
    for name, depth, (west, south, east, north) in overlays:
        if depth == overlays[-1][1]:
            left, top, right, bottom = map(round, (*to_pixels @ (west, north), *to_pixels @ (east, south)))
            regions.append(Region(name, Box(top, left, bottom, right), located=False))
    return regions


def place(raster: Raster, tile: Region) -> Region:
    """Opens a tile that was only listed, to find where its pixels go."""
    if raster.driver == "KMLSUPEROVERLAY":
        file, target = Raster.open(tile.name, in_mosaic=True), (*tile.box.corner, *tile.box.shape)
        region = Region.placed(tile.name, (0, 0, *file.shape), target)
    else:
        file = Raster.open(tile.name)
        (own, own_crs), (transform, crs) = file.georeferencing(), raster.georeferencing()
        move = ~transform @ own
        with raster.dataset() as dataset:
            resampling = dataset.options.get("RESAMPLING") or dataset.tags().get("RESAMPLING", "near")
        target = move.f, move.c, move.e * file.shape[0], move.a * file.shape[1]
        region = Region.placed(tile.name, (0, 0, *file.shape), target, resampling)
        if move.b or move.d or (crs and own_crs and crs != own_crs):
            region = replace(region, copied=False)
    # A grey tile shows in each colour.
    bands = tuple((band, band if len(file.image_bands) > 1 else 0) for band in raster.image_bands)
    box = region.box & tile.box if region.copied else tile.box
    return replace(region, box=box & raster.extent, bands=tuple(pair for pair in bands if pair[1] < file.count))


def _plain_keys(settings: dict[str, str]) -> dict[str, str]:
    """A GTI's setting is SORT_FIELD as an option or as metadata, and SortField in XML."""
    return {key.upper().replace("_", ""): value for key, value in settings.items()}


def index_of(raster: Raster) -> tuple[str, dict[str, str]]:
    """The vector file of a GTI, and the settings that override those in its layer."""
    name, given = raster.name.removeprefix("GTI:"), _plain_keys(dict(raster.options))
    if name.startswith("<"):
        root = ElementTree.fromstring(name)
    elif raster.name.startswith("GTI:") or name.lower().endswith((".gpkg", ".fgb", ".parquet")):
        return name, given
    else:
        with open_bytes(name) as file:
            root = ElementTree.parse(file).getroot()
    given = _plain_keys({element.tag: element.text or "" for element in root}) | given
    return _beside(raster, given["INDEXDATASET"]), given


def _beside(raster: Raster, name: str) -> str:
    """GDAL looks for a relative name beside the mosaic, and then in the working directory."""
    beside = posixpath.join(posixpath.dirname(raster.name.removeprefix("GTI:")), name)
    return gdal_name(beside if "://" not in name and (is_virtual(beside) or Path(beside).exists()) else name)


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
