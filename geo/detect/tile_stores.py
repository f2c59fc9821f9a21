"""The tiles of a GeoPackage or an MBTiles file, which are SQLite tables of whole images."""

import re
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from rasterio.io import DatasetReader

from oto_tf.geometry import Box, Point

_HALF_WORLD = 20037508.342789244
_SAMPLED_TILES = 32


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


def read_tile_store(dataset: DatasetReader) -> TileStore:
    part = re.fullmatch(r"GPKG:(.*):([^:]*)", dataset.name, re.DOTALL)
    path, (height, width) = Path(part[1] if part else dataset.name), dataset.block_shapes[0]
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
        if dataset.driver == "GPKG":
            table, zoom, west, north = database.execute(
                "SELECT table_name, zoom_level, min_x, max_y FROM gpkg_tile_matrix JOIN gpkg_tile_matrix_set "
                "USING (table_name) WHERE ?1 IS NULL OR table_name = ?1 ORDER BY abs(pixel_x_size - ?2) LIMIT 1",
                (part and part[2], dataset.res[0]),
            ).fetchone()
            row = "tile_row"
        else:
            table, zoom, west, north = "tiles", int(dataset.tags()["ZOOM_LEVEL"]), -_HALF_WORLD, _HALF_WORLD
            row = f"{2**zoom - 1} - tile_row"
        quoted = table.replace('"', '""')
        tiles = f'FROM "{quoted}" WHERE zoom_level = {int(zoom)}'
        listing = database.execute(f"SELECT tile_column, tile_row, {row}, substr(tile_data, 1, 2) {tiles}").fetchall()
        jpegs = [entry[:2] for entry in listing if entry[3] == b"\xff\xd8"]
        samples = [
            database.execute(f"SELECT tile_data {tiles} AND tile_column = ? AND tile_row = ?", place).fetchone()[0]
            for place in jpegs[:: 1 + len(jpegs) // _SAMPLED_TILES]
        ]
    left, top = (round(value) for value in ~dataset.transform @ (west, north))
    others = [entry for entry in listing if entry[3] != b"\xff\xd8"]
    boxes = tuple(Box(0, 0, height, width).moved(top + down * height, left + at * width) for at, _, down, _ in others)
    return TileStore((top, left), samples, boxes if samples else (), any(entry[3] == b"RI" for entry in others))
