"""MBTiles files and GeoPackages. The result is a copy of the database in which only JPEG tiles have changed."""

import io
import json
import shutil
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal

from PIL import Image

from oto_tf.geometry import Box, Point

from ..errors import DestinationError, SourceError
from ..read.signatures import JPEG_START
from ..run import journal
from ..run.fingerprint import SOURCE_TAG, file_version
from ..run.progress import ProgressBar
from ..run.summary import Outcome
from ..write import destination
from ..write.running import Options, Report
from . import hashes
from .replacing import holds_other, is_finished
from .tiles import UNREADABLE, Tile, TileRestorer, digest, note_on, tags_in, tiles_a_chunk

SUFFIXES = (".mbtiles", ".gpkg")
LOGS = ("-wal", "-shm", "-journal")
_IS_JPEG = f"substr(tile_data, 1, {len(JPEG_START)}) = x'{JPEG_START.hex()}'"
_USUAL_SIDE = 256


def is_database(file: Path) -> bool:
    if file.suffix.lower() not in SUFFIXES or not file.is_file():
        return False
    with file.open("rb") as stream:
        return stream.read(16) == b"SQLite format 3\0"


@dataclass(frozen=True)
class _Level:
    file: Path
    table: str
    zoom: int

    @property
    def rows(self) -> str:
        return f"FROM {self.table} WHERE zoom_level = {self.zoom:d}"

    def read(self, box: Box) -> dict[Point, bytes]:
        # With the columns listed, the index finds each one's rows.
        columns = ", ".join(map(str, range(box.left, box.right)))
        inside = f"tile_column IN ({columns}) AND tile_row BETWEEN {box.top} AND {box.bottom - 1}"
        with _reading(self.file) as database:
            found = database.execute(f"SELECT tile_row, tile_column, tile_data {self.rows} AND {inside}")
            return {(row, column): data for row, column, data in found if isinstance(data, bytes)}

    def chunks(self, database: sqlite3.Connection, options: Options) -> list[Box]:
        """Those that hold a JPEG tile."""
        (first,), side = database.execute(f"SELECT tile_data {self.rows} AND {_IS_JPEG}").fetchone(), _USUAL_SIDE
        with suppress(*UNREADABLE):
            side = max(Image.open(io.BytesIO(first), formats=("JPEG",)).size)
        count = tiles_a_chunk(side, options)
        found = database.execute(f"SELECT tile_row, tile_column {self.rows} AND {_IS_JPEG}")
        corners = {(row - row % count, column - column % count) for row, column in found}
        return [Box(0, 0, count, count).moved(*corner) for corner in sorted(corners)]


def mirror_database(source: Path, target: Path, options: Options) -> Report | Literal["done before"]:
    started, restorer, source = time.perf_counter(), TileRestorer.of(options), source.absolute()
    version = file_version(source)
    restorer = replace(restorer, tags={**restorer.tags, SOURCE_TAG: version})
    if holds_other(target, source) and is_finished(target, _tags_of(target), restorer.tags, options):
        return "done before"
    with _reading(source) as database:
        tables = _tables(database)
        every = " UNION ALL ".join(f"SELECT tile_data FROM {table}" for table in tables) or "SELECT 0 tile_data WHERE 0"
        (others,) = database.execute(f"SELECT count(*) FROM ({every}) WHERE NOT {_IS_JPEG}").fetchone()
        repeated = f"SELECT digest(tile_data) FROM ({every}) WHERE {_IS_JPEG} GROUP BY 1 HAVING count(*) > 1"
        restorer = replace(restorer, repeated=frozenset(each for (each,) in database.execute(repeated)))
        zooms = "SELECT DISTINCT zoom_level FROM {} WHERE " + _IS_JPEG + " ORDER BY 1"
        levels = [_Level(source, table, zoom) for table in tables for (zoom,) in database.execute(zooms.format(table))]
        chunks = {level: level.chunks(database, options) for level in levels}
    with journal.locked(destination.check_file(target, overwrite=True)) as folder, _writing(target, folder):
        revision = [model.revision for model in restorer.models] if chunks else []
        state = {"source": {"": version}, "choice of settings": dict(restorer.tags), "chunk size": options["chunk"]}
        record = journal.Journal(folder, state | {"revision": revision}, options["resume"])
        record.recover(lambda *_: (folder / journal.TILES).exists())
        resumed = len(record.finished)
        with closing(sqlite3.connect(folder / journal.TILES, check_same_thread=False)) as results:
            pixels = _restore(restorer, chunks, results, record, options, target.name)
            groups = results.execute("SELECT outcome, count(*), sum(pixels) FROM tiles GROUP BY 1 ORDER BY 3 DESC")
            outcomes = [Outcome(*json.loads(group), *counts) for group, *counts in groups]
            _write(source, folder / "result", results, tables if any(each.model for each in outcomes) else [])
        for log in LOGS:  # Those of a file that is replaced would be applied to the new one.
            Path(f"{target}{log}").unlink(missing_ok=True)
        destination.publish(folder / "result", target, overwrite=True, with_sidecars=False)
        journal.discard(folder)
    if others or not outcomes:
        outcomes.append(Outcome(None, None, None, "it is not JPEG" if others else "it holds no tiles", others or 1, 0))
    note, seconds = f"{note_on(outcomes, options)} {record.note}".strip(), time.perf_counter() - started
    return Report(str(source), target, outcomes, pixels, resumed, note, seconds, sorted(record.engines))


def _restore(
    restorer: TileRestorer,
    chunks: dict[_Level, list[Box]],
    results: sqlite3.Connection,
    record: journal.Journal,
    options: Options,
    name: str,
) -> int:
    """Stores each new tile under the digest of its source, and returns how many pixels were processed."""
    results.execute("CREATE TABLE IF NOT EXISTS tiles (digest PRIMARY KEY, outcome, pixels, data)")
    lock, first, done = threading.Lock(), 0, Counter[str]()
    left: dict[_Level, dict[Box, int]] = {}
    for level, boxes in chunks.items():
        left[level] = {box: index for index, box in enumerate(boxes, first) if index not in record.finished}
        first += len(boxes)

    def store(indexes: dict[Box, int], box: Box, tiles: list[Tile], engines: list[str]) -> None:
        rows = [(tile.digest, json.dumps(tile.group), tile.pixels, tile.data) for tile in tiles]
        with lock:
            with results:
                results.executemany("INSERT OR REPLACE INTO tiles VALUES (?, ?, ?, ?)", rows)
            record.add(indexes[box], "stored", engines)
            done["pixels"] += sum(tile.pixels for tile in tiles)
        bar.advance(box.area * _USUAL_SIDE**2)

    total = sum(box.area for boxes in left.values() for box in boxes) * _USUAL_SIDE**2
    with closing(ProgressBar(name, total, options["progress"])) as bar:
        bar.start()
        for level, indexes in left.items():
            restorer.run(level, list(indexes), options, partial(store, indexes))
    return done["pixels"]


def _write(source: Path, result: Path, results: sqlite3.Connection, tables: list[str]) -> None:
    """Copies the database, and replaces the tiles of these tables wherever they are stored."""

    def restored(data: bytes) -> bytes:
        found = results.execute("SELECT data FROM tiles WHERE digest = ?", (digest(data),)).fetchone()
        return found[0] if found and found[0] else data

    if not tables and not _has_logs(source):
        shutil.copyfile(source, result)
        return
    with _connected(source) as original, closing(sqlite3.connect(result)) as copy:
        original.backup(copy)
        copy.create_function("restored", 1, restored)
        (mode,) = copy.execute("PRAGMA journal_mode").fetchone()
        copy.execute("PRAGMA journal_mode = OFF")
        hashes.renew_tile_hashes(copy, restored)
        # A view shows tiles that another table stores once.
        stored = "SELECT m.name FROM sqlite_master m, pragma_table_info(m.name) c WHERE m.type = 'table' "
        stored += "AND m.sql NOT LIKE 'CREATE VIRTUAL%' AND m.sql LIKE '%tile_data%' AND c.name = 'tile_data'"
        for (name,) in copy.execute(stored).fetchall() if tables else ():
            copy.execute(f"UPDATE {_quoted(name)} SET tile_data = restored(tile_data) WHERE {_IS_JPEG}")
        hashes.renew_total_hash(copy)
        copy.commit()
        copy.execute(f"PRAGMA journal_mode = {mode}")


def _tables(database: sqlite3.Connection) -> list[str]:
    """The quoted names of the tables or views of tiles."""
    names = {name.lower() for (name,) in database.execute("SELECT name FROM sqlite_master")}
    if "gpkg_contents" not in names:
        return ["tiles"] if "tiles" in names else []
    listed = database.execute("SELECT table_name FROM gpkg_contents WHERE data_type = 'tiles'")
    return [_quoted(name) for (name,) in listed if name.lower() in names]


def _tags_of(file: Path) -> dict[str, str] | None:
    """Those of the first tile that has our mark, as `is_finished` takes them."""
    tags = None
    with suppress(SourceError), _reading(file) as database:
        for table in _tables(database):
            for (data,) in database.execute(f"SELECT tile_data FROM {table} WHERE {_IS_JPEG}"):
                if tags := tags_in(data) or {}:
                    return tags
    return tags


def _quoted(name: str) -> str:
    return '"{}"'.format(name.replace('"', '""'))


def _has_logs(file: Path) -> bool:
    return any(Path(f"{file.resolve()}{log}").exists() for log in LOGS)


def _connected(file: Path) -> closing[sqlite3.Connection]:
    # Reading a database that is in WAL mode would leave two logs beside it.
    return closing(sqlite3.connect(f"{file.resolve().as_uri()}?mode=ro&immutable={not _has_logs(file):d}", uri=True))


@contextmanager
def _reading(file: Path) -> Iterator[sqlite3.Connection]:
    try:
        with _connected(file) as database:
            database.create_function("digest", 1, digest)
            yield database
    except sqlite3.Error as error:
        raise SourceError(f"The tiles of {file} cannot be read; it may be truncated or damaged ({error})") from None


@contextmanager
def _writing(target: Path, folder: Path) -> Iterator[None]:
    with journal.kept_on_failure(folder):
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise DestinationError(f"Cannot write {target} ({error}).") from error
