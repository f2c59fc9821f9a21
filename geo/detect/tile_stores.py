"""Formats that store each tile as a whole image: GeoPackage and MBTiles in SQLite tables, and MRF behind an index."""

import io
import json
import posixpath
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
from rasterio.io import DatasetReader

from ...geometry import Box, Point
from ..errors import SourceError
from ..read import gdal_hooks
from ..read.access import is_remote, is_virtual, likely_faults, open_bytes, stored_file
from ..read.failures import faults_raised

_HALF_WORLD = 20037508.342789244
_SAMPLED_TILES, _HEADER_BYTES = 32, 2**16
# Listing the tiles of a database reads all of it.
_LARGEST_DOWNLOAD = 2**28
_JPEG, _WEBP = "FFD8", "5249"

Select = Callable[[str, str], list[list[Any]]]
"""From the columns and the rest of a query to its rows."""


@dataclass(frozen=True)
class TileStore:
    """The tiles behind a raster.

    Attributes:
        origin: The corner of one tile, in the raster's pixels.
        jpeg_samples: Some of its JPEG tiles, spread evenly.
        other_tiles: Where its tiles of other formats are, if it has JPEG ones too.
        has_webp: Whether one of those is WebP.
    """

    origin: Point
    jpeg_samples: list[bytes]
    other_tiles: tuple[Box, ...]
    has_webp: bool


def read_database(dataset: DatasetReader) -> TileStore | None:
    """The tiles of a GeoPackage or an MBTiles file; None if it is remote and too large to list."""
    name, (height, width) = stored_file(dataset), dataset.block_shapes[0]
    if name.lower().endswith(".gpkg.zip"):
        name = f"/vsizip/{{{name}}}"
    if is_remote(name):
        with open_bytes(name) as file:
            if file.seek(0, io.SEEK_END) > _LARGEST_DOWNLOAD:
                return None
    with _database(name) as select:
        if dataset.driver == "GPKG":
            (table, zoom, west, north), row = _tile_matrix(dataset, select), "tile_row"
        else:
            table, zoom, west, north = "tiles", int(dataset.tags()["ZOOM_LEVEL"]), -_HALF_WORLD, _HALF_WORLD
            row = f"{2**zoom - 1} - tile_row"
        quoted = table.replace('"', '""')
        tiles = f'FROM "{quoted}" WHERE zoom_level = {int(zoom)}'
        listing = select(f"tile_column, tile_row, {row}, hex(substr(tile_data, 1, 2))", tiles)
        jpegs = [f"{tiles} AND tile_column = {x:d} AND tile_row = {y:d}" for x, y, _, kind in listing if kind == _JPEG]
        samples = [bytes.fromhex(select("hex(tile_data)", tile)[0][0]) for tile in _spread(jpegs)]
    left, top = (round(value) for value in ~dataset.transform @ (west, north))
    others = [entry for entry in listing if entry[3] != _JPEG]
    boxes = tuple(Box(0, 0, height, width).moved(top + down * height, left + at * width) for at, _, down, _ in others)
    return TileStore((top, left), samples, boxes if samples else (), any(entry[3] == _WEBP for entry in others))


def read_mrf(dataset: DatasetReader) -> TileStore | None:
    """The tiles of an MRF; None if its files are not laid out in the plain way."""
    name, (height, width) = stored_file(dataset), dataset.block_shapes[0]
    mixed = dataset.tags(ns="IMAGE_STRUCTURE")["COMPRESSION"] == "JPNG"
    down, across = -(-dataset.height // height), -(-dataset.width // width)
    try:
        with open_bytes(name) as file:
            root = ElementTree.parse(file)
        index, data = (
            posixpath.join(posixpath.dirname(name), root.findtext(f"Raster/{tag}") or Path(name).stem + suffix)
            for tag, suffix in (("IndexFile", ".idx"), ("DataFile", ".pjp" if mixed else ".pjg"))
        )
        planes = 1 if dataset.tags(ns="IMAGE_STRUCTURE").get("INTERLEAVE") == "PIXEL" else dataset.count
        with open_bytes(index) as file:
            offsets, sizes = np.frombuffer(file.read(16 * planes * down * across), ">u8").reshape(-1, 2).T
        with open_bytes(data) as file:

            def start(tile: int, length: int) -> bytes:
                file.seek(int(offsets[tile]))
                return file.read(min(int(sizes[tile]), length))

            stored = np.flatnonzero(sizes)
            others = [tile for tile in stored.tolist() if start(tile, 4) == b"\x89PNG"] if mixed else []
            samples = [start(tile, _HEADER_BYTES) for tile in _spread(np.setdiff1d(stored, others))]
    except (OSError, ValueError, ElementTree.ParseError):
        return None
    places = (divmod(int(tile) // planes, across) for tile in others)
    boxes = tuple(Box(0, 0, height, width).moved(row * height, column * width) for row, column in places)
    return TileStore((0, 0), samples, boxes if samples else (), False)


def _spread(tiles: Any) -> Any:
    return tiles[:: 1 + len(tiles) // _SAMPLED_TILES]


def _tile_matrix(dataset: DatasetReader, select: Select) -> list[Any]:
    """The table, zoom level, west and north of a GeoPackage's raster. A name or an option picks among several."""
    matrices = select(
        "table_name, zoom_level, min_x, max_y",
        "FROM gpkg_tile_matrix JOIN gpkg_tile_matrix_set USING (table_name) "
        f"ORDER BY abs(pixel_x_size - {float(dataset.res[0])!r})",
    )
    named = f":{dataset.options.get('TABLE', dataset.name)}".replace('"', "").lower()
    return next((matrix for matrix in matrices if named.endswith(f":{matrix[0].lower()}")), matrices[0])


@contextmanager
def _database(name: str) -> Iterator[Select]:
    try:
        if is_virtual(name):
            with gdal_hooks.virtual_database(name) as query:

                def select(columns: str, rest: str) -> list[list[Any]]:
                    with faults_raised(is_remote(name)):
                        return list(map(json.loads, query(f"SELECT json_array({columns}) {rest}")))

                yield select
        else:
            with closing(sqlite3.connect(f"{Path(name).resolve().as_uri()}?mode=ro", uri=True)) as database:
                yield lambda columns, rest: database.execute(f"SELECT {columns} {rest}").fetchall()
    except (sqlite3.Error, *gdal_hooks.GDAL_ERRORS) as error:
        raise SourceError(f"The tiles of {name} cannot be listed; it may be {likely_faults(name)} ({error})") from None
