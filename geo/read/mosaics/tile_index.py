"""GDAL's tile indexes (GTI): the tiles that one lists, and an index like it of other tiles."""

import json
import math
import posixpath
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from oto_tf.geometry import Box

from ..access import gdal_name, is_virtual, open_bytes
from ..raster import Raster
from .regions import Region


class Index(NamedTuple):
    """The vector file of a GTI, and the settings that override those in its layer."""

    name: str
    settings: dict[str, str]

    @property
    def layer(self) -> str | None:
        return self.settings.get("LAYER") or self.settings.get("INDEXLAYER")


def index_of(raster: Raster) -> Index:
    name, given = raster.name.removeprefix("GTI:"), _plain_keys(dict(raster.options))
    if name.startswith("<"):
        root = ElementTree.fromstring(name)
    elif raster.name.startswith("GTI:") or name.lower().endswith((".gpkg", ".fgb", ".parquet")):
        return Index(name, given)
    else:
        with open_bytes(name) as file:
            root = ElementTree.parse(file).getroot()
    given = _plain_keys({element.tag: element.text or "" for element in root}) | given
    return Index(_beside(raster, given["INDEXDATASET"]), given)


def list_tiles(raster: Raster) -> list[Region]:
    """From the bottom layer up; none if the index cannot be read. There may be millions, so none is opened yet."""
    import pyogrio  # It is slow to import.
    from pyogrio.errors import DataLayerError, DataSourceError

    try:
        index = index_of(raster)
        given = _settings(index)
        tiles = pyogrio.read_dataframe(index.name, layer=index.layer, where=given.get("FILTER"), fid_as_index=True)
        tiles = tiles.sort_index().rename(columns=lambda name: name if name == "geometry" else name.lower())
        if field := given.get("SORTFIELD"):
            ascending = given.get("SORTFIELDASC", "YES").upper() not in ("NO", "FALSE", "OFF", "0")
            tiles = tiles.sort_values(field.lower(), ascending=ascending, kind="stable")
        names = tiles[given.get("LOCATIONFIELD", "location").lower()]
    except DataSourceError, DataLayerError, ElementTree.ParseError, KeyError, ValueError:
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


def place(raster: Raster, tile: Region) -> Region:
    """Opens a tile that was only listed, to find where its pixels go."""
    file = Raster.open(tile.name)
    (own, own_crs), (transform, crs) = file.georeferencing(), raster.georeferencing()
    move = ~transform @ own
    target = move.f, move.c, move.e * file.shape[0], move.a * file.shape[1]
    region = Region.placed(tile.name, (0, 0, *file.shape), target, _resampling(raster))
    if not region.copied or move.b or move.d or (crs and own_crs and crs != own_crs):
        density = file.extent.area / (tile.box.area or 1) if crs != own_crs else 1 / (abs(move.determinant) or 1)
        region = replace(region, copied=False, redirected=True, density=density)
    return region.showing(file, raster, tile.box)


def with_tiles(raster: Raster, tiles: list[Region]) -> Element:
    """The XML of a GTI with the same grid, bands and resampling, which lists only these tiles."""
    transform, crs = raster.georeferencing()
    features = []
    for tile in tiles:
        top, left, bottom, right = tile.box
        ring = (left, top), (right, top), (right, bottom), (left, bottom), (left, top)
        outline = {"type": "Polygon", "coordinates": [[transform @ point for point in ring]]}
        features.append({"type": "Feature", "properties": {"location": tile.name}, "geometry": outline})
    # GeoJSON is in degrees unless it says otherwise, and GDAL would warp the tiles to those.
    wkt = crs.to_wkt() if crs else 'LOCAL_CS["unknown"]'
    layer = {"type": "FeatureCollection", "crs": {"type": "name", "properties": {"name": wkt}}, "features": features}
    settings = {
        "IndexDataset": json.dumps(layer),
        "GeoTransform": ",".join(map(repr, transform.to_gdal())),
        "YSize": raster.shape[0],
        "XSize": raster.shape[1],
        "Resampling": _resampling(raster),
        "MaskBand": raster.has_mask,
    }
    root = Element("GDALTileIndexDataset")
    for tag, value in settings.items():
        SubElement(root, tag).text = str(value)
    for number, (colour, nodata) in enumerate(zip(raster.colours, raster.nodata, strict=True), 1):
        band = SubElement(root, "Band", band=str(number), dataType=raster.gdal_type)
        SubElement(band, "ColorInterp").text = colour.name.replace("grey", "gray")
        if nodata is not None:
            SubElement(band, "NoDataValue").text = repr(nodata)
    return root


@lru_cache(maxsize=16)
def _resampling(raster: Raster) -> str:
    return _settings(index_of(raster)).get("RESAMPLING", "nearest")


def _settings(index: Index) -> dict[str, str]:
    import pyogrio

    return _plain_keys(pyogrio.read_info(index.name, layer=index.layer)["layer_metadata"] or {}) | index.settings


def _plain_keys(settings: dict[str, str]) -> dict[str, str]:
    """A setting is SORT_FIELD as an option or as metadata, and SortField in XML."""
    return {key.upper().replace("_", ""): value for key, value in settings.items()}


def _beside(raster: Raster, name: str) -> str:
    """GDAL looks for a relative name beside the mosaic, and then in the working directory."""
    beside = posixpath.join(posixpath.dirname(raster.name.removeprefix("GTI:")), name)
    return gdal_name(beside if "://" not in name and (is_virtual(beside) or Path(beside).exists()) else name)
