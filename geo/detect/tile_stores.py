"""Where a file keeps each tile's JPEG stream: TIFF, NITF and MRF behind offsets, GeoPackage and MBTiles in SQLite."""

import io
import json
import posixpath
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, BinaryIO
from xml.etree import ElementTree

import numpy as np
from rasterio.io import DatasetReader

from ...geometry import Box, Point
from ..errors import SourceError
from ..read.access import is_remote, is_virtual, likely_faults, open_bytes, stored_file
from ..read.failures import faults_raised
from ..read.hooks.datasets import virtual_database
from ..read.hooks.reports import GDAL_ERRORS
from ..read.signatures import PNG_START
from . import jpeg_header, nitf
from .jpeg_header import JpegHeader, JpegHeaderError

_HALF_WORLD = 20037508.342789244
_USUAL_HEADER_BYTES, _PROBES_A_RUN = 1024, 2**15
# Listing the tiles of a database reads all of it.
_LARGEST_DOWNLOAD = 2**28
_JPEG, _WEBP = "FFD8", "5249"

Select = Callable[[str, str], list[list[Any]]]
"""From the columns and the rest of a query to its rows."""
Stream = tuple[Point, JpegHeader | JpegHeaderError]
"""A tile's row and column, and the header of one of its streams, or why that cannot be read."""


@dataclass(frozen=True)
class TileStore(ABC):
    """The tiles behind a raster. It holds no open file.

    Attributes:
        name: The file that holds their bytes.
        shape: A tile's height and width.
        origin: The corner of the tile in row 0 and column 0, in the raster's pixels.
    """

    name: str
    shape: tuple[int, int]
    origin: Point

    @abstractmethod
    def headers(self, dataset: DatasetReader, places: Sequence[Point]) -> Iterator[Stream]:
        """The headers of these tiles: none for one that is absent or not JPEG, several if its bands lie apart."""

    @abstractmethod
    def spread(self, dataset: DatasetReader, count: int) -> list[Point]:
        """About this many JPEG tiles, from all over."""

    def box_of(self, place: Point) -> Box:
        return Box.of_shape(self.shape).moved(place[0] * self.shape[0], place[1] * self.shape[1]).moved(*self.origin)

    def places_in(self, box: Box) -> list[Point]:
        (top, left, bottom, right), (height, width) = box.moved(-self.origin[0], -self.origin[1]), self.shape
        return list(product(range(top // height, -(-bottom // height)), range(left // width, -(-right // width))))

    def _grid(self, dataset: DatasetReader) -> tuple[int, int]:
        return -(-dataset.height // self.shape[0]), -(-dataset.width // self.shape[1])


@dataclass(frozen=True)
class Tiff(TileStore):
    """A TIFF's tiles or strips.

    Attributes:
        tables: The stream of tables that they share, and may override.
        ycbcr: The photometric tag, which decides the colour space whatever a stream's own markers say.
    """

    tables: bytes
    ycbcr: bool

    @classmethod
    def of(cls, dataset: DatasetReader, name: str, ycbcr: bool) -> Tiff:
        # GDAL shows a single tall strip as many of one row.
        shape = dataset.shape if dataset.block_shapes[0][0] == 1 else dataset.block_shapes[0]
        return cls(name, shape, (0, 0), bytes.fromhex(dataset.get_tag_item("JPEGTABLES", "TIFF", bidx=1) or ""), ycbcr)

    def headers(self, dataset: DatasetReader, places: Sequence[Point]) -> Iterator[Stream]:
        with open_bytes(self.name) as file:
            for band, place in product(range(1, _planes(dataset) + 1), places):
                if offset := self._offset(dataset, place, band):
                    file.seek(offset)
                    if not file.read(2):
                        faults = likely_faults(dataset.name)
                        raise SourceError(f"{dataset.name} lacks a tile's bytes; it may be {faults}.")
                    file.seek(offset)
                    header = _parsed(file, self.tables)
                    yield place, replace(header, ycbcr=self.ycbcr) if isinstance(header, JpegHeader) else header

    def spread(self, dataset: DatasetReader, count: int) -> list[Point]:
        """The first stored tile in each of a few equal runs. A sparse file leaves some out."""
        (down, across), found = self._grid(dataset), []
        run = -(-down * across // count)
        for start in range(0, down * across, run):
            probes = (
                divmod(i, across) for i in range(start, min(start + run, down * across), 1 + run // _PROBES_A_RUN)
            )
            if place := next((probe for probe in probes if self._offset(dataset, probe, 1)), None):
                found.append(place)
        return found

    @staticmethod
    def _offset(dataset: DatasetReader, place: Point, band: int) -> int:
        return int(dataset.get_tag_item(f"BLOCK_OFFSET_{place[1]}_{place[0]}", "TIFF", bidx=band) or 0)


@dataclass(frozen=True)
class Nitf(TileStore):
    """The blocks of a NITF's image. Those that hold no tables use the first one's.

    Attributes:
        image: Its number in the file.
        blocks: How many blocks it has.
    """

    image: int
    blocks: int

    @classmethod
    def of(cls, dataset: DatasetReader) -> Nitf:
        store = cls(stored_file(dataset), dataset.block_shapes[0], (0, 0), nitf.image_number(dataset.name), 0)
        if store.shape[0] == 1:  # GDAL shows a single block row by row.
            store = replace(store, shape=dataset.shape)
        return replace(store, blocks=int(np.prod(store._grid(dataset))))

    def headers(self, dataset: DatasetReader, places: Sequence[Point]) -> Iterator[Stream]:
        across = self._grid(dataset)[1]
        with open_bytes(self.name) as file:
            try:
                first = nitf.first_stream(file, self.image)
            except ValueError as error:
                raise JpegHeaderError(f"its NITF header does not say where: {error}") from None
            file.seek(first)
            shared = jpeg_header.up_to_scan(file)
            for row, column in places:
                if (offset := self._offsets[row * across + column] if row or column else first) is not None:
                    file.seek(offset)
                    yield (row, column), _parsed(file, shared)

    def spread(self, dataset: DatasetReader, count: int) -> list[Point]:
        """Only the first, as finding the others reads the whole image."""
        return [(0, 0)]

    @cached_property
    def _offsets(self) -> list[int | None]:
        with open_bytes(self.name) as file:
            return nitf.block_streams(file, self.image, self.blocks)


@dataclass(frozen=True)
class Mrf(TileStore):
    """An MRF's tiles. `index` is the file that lists each one's offset and size."""

    index: str

    @classmethod
    def of(cls, dataset: DatasetReader) -> Mrf | None:
        """None if its files are not laid out in the plain way."""
        name, mixed = stored_file(dataset), dataset.tags(ns="IMAGE_STRUCTURE")["COMPRESSION"] == "JPNG"
        with suppress(OSError, ValueError, ElementTree.ParseError):
            with open_bytes(name) as file:
                root = ElementTree.parse(file)
            index, data = (
                posixpath.join(posixpath.dirname(name), root.findtext(f"Raster/{tag}") or Path(name).stem + suffix)
                for tag, suffix in (("IndexFile", ".idx"), ("DataFile", ".pjp" if mixed else ".pjg"))
            )
            with open_bytes(index), open_bytes(data):
                return cls(data, dataset.block_shapes[0], (0, 0), index)
        return None

    def headers(self, dataset: DatasetReader, places: Sequence[Point]) -> Iterator[Stream]:
        for place, file in self._streams(dataset, places):
            yield place, _parsed(file)

    def spread(self, dataset: DatasetReader, count: int) -> list[Point]:
        (down, across), planes = self._grid(dataset), _planes(dataset)
        with open_bytes(self.index) as file:
            stored = np.flatnonzero(np.frombuffer(file.read(16 * planes * down * across), ">u8")[1 :: 2 * planes])
        places = [divmod(tile, across) for tile in _spread(stored, _PROBES_A_RUN).tolist()]
        if dataset.tags(ns="IMAGE_STRUCTURE")["COMPRESSION"] == "JPNG":
            places = [place for place, _ in self._streams(dataset, places)]
        return _spread(places, count)

    def _streams(self, dataset: DatasetReader, places: Iterable[Point]) -> Iterator[tuple[Point, BinaryIO]]:
        across, planes = self._grid(dataset)[1], _planes(dataset)
        with open_bytes(self.index) as index, open_bytes(self.name) as file:
            for (row, column), plane in product(places, range(planes)):
                index.seek(16 * ((row * across + column) * planes + plane))
                offset, size = (int.from_bytes(index.read(8)) for _ in range(2))
                file.seek(offset)
                if size and file.read(4) != PNG_START:
                    file.seek(offset)
                    yield (row, column), file


@dataclass(frozen=True)
class Database(TileStore):
    """The tiles of a GeoPackage or an MBTiles file.

    Attributes:
        tiles: The clause that selects those of the raster's zoom level.
        last_row: The number of the top row, where rows are counted from the south.
    """

    tiles: str
    last_row: int | None

    @classmethod
    def of(cls, dataset: DatasetReader) -> Database | None:
        """None if it is remote and too large to list."""
        name, last_row = stored_file(dataset), None
        if name.lower().endswith(".gpkg.zip"):
            name = f"/vsizip/{{{name}}}"
        if is_remote(name):
            with open_bytes(name) as file:
                if file.seek(0, io.SEEK_END) > _LARGEST_DOWNLOAD:
                    return None
        if dataset.driver == "GPKG":
            with _database(name) as select:
                table, zoom, west, north = _tile_matrix(dataset, select)
        else:
            table, zoom, west, north = "tiles", int(dataset.tags()["ZOOM_LEVEL"]), -_HALF_WORLD, _HALF_WORLD
            last_row = 2**zoom - 1
        left, top = (round(value) for value in ~dataset.transform @ (west, north))
        quoted = table.replace('"', '""')
        return cls(
            name, dataset.block_shapes[0], (top, left), f'FROM "{quoted}" WHERE zoom_level = {int(zoom)}', last_row
        )

    def headers(self, dataset: DatasetReader, places: Sequence[Point]) -> Iterator[Stream]:
        with _database(self.name) as select:
            for row, column in places:
                tile = f"{self.tiles} AND tile_column = {column:d} AND tile_row = {self._flipped(row):d} LIMIT 1"
                for (start,) in select(f"hex(substr(tile_data, 1, {_USUAL_HEADER_BYTES}))", tile):
                    if start.startswith(_JPEG):
                        header = _parsed(io.BytesIO(bytes.fromhex(start)))
                        if isinstance(header, JpegHeaderError):
                            header = _parsed(io.BytesIO(bytes.fromhex(select("hex(tile_data)", tile)[0][0])))
                        yield (row, column), header

    def spread(self, dataset: DatasetReader, count: int) -> list[Point]:
        return _spread([(self._flipped(row), column) for row, column in self._starting(_JPEG)], count)

    def has_webp(self) -> bool:
        return bool(self._starting(_WEBP, "LIMIT 1"))

    def _starting(self, signature: str, limit: str = "") -> list[list[int]]:
        with _database(self.name) as select:
            return select(
                "tile_row, tile_column", f"{self.tiles} AND hex(substr(tile_data, 1, 2)) = '{signature}' {limit}"
            )

    def _flipped(self, row: int) -> int:
        return row if self.last_row is None else self.last_row - row


def _parsed(stream: BinaryIO, shared_tables: bytes = b"") -> JpegHeader | JpegHeaderError:
    try:
        return jpeg_header.parse(stream, shared_tables)
    except JpegHeaderError as error:
        return error


def _planes(dataset: DatasetReader) -> int:
    return 1 if dataset.tags(ns="IMAGE_STRUCTURE").get("INTERLEAVE") == "PIXEL" else dataset.count


def _spread(tiles: Any, count: int) -> Any:
    return tiles[:: 1 + len(tiles) // count]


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
            with virtual_database(name) as query:

                def select(columns: str, rest: str) -> list[list[Any]]:
                    with faults_raised(is_remote(name)):
                        return list(map(json.loads, query(f"SELECT json_array({columns}) {rest}")))

                yield select
        else:
            with closing(sqlite3.connect(f"{Path(name).resolve().as_uri()}?mode=ro", uri=True)) as database:
                yield lambda columns, rest: database.execute(f"SELECT {columns} {rest}").fetchall()
    except (sqlite3.Error, *GDAL_ERRORS) as error:
        raise SourceError(f"The tiles of {name} cannot be listed; it may be {likely_faults(name)} ({error})") from None
