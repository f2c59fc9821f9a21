"""The MD5 hashes by which some MBTiles files name or vouch for their tiles. Martin's `mbtiles validate` checks them."""

import hashlib
import sqlite3
from collections.abc import Callable

_TOTAL = "name = 'agg_tiles_hash'"


def renew_tile_hashes(database: sqlite3.Connection, restored: Callable[[bytes], bytes]) -> None:
    """Gives tiles the hashes of their new bytes, while they still hold the old. An id that is no hash stays."""

    def renewed(stated: object, data: object) -> str | None:
        if not (isinstance(stated, str) and isinstance(data, bytes) and stated.lower() == _md5(data)):
            return None
        return _md5(restored(data)).upper() if stated.isupper() else _md5(restored(data))

    database.create_function("renewed", 2, renewed)
    if _has(database, "tiles_with_hash", "tile_hash", "tile_data"):
        database.execute("UPDATE tiles_with_hash SET tile_hash = coalesce(renewed(tile_hash, tile_data), tile_hash)")
    if _has(database, "images", "tile_id", "tile_data") and _has(database, "map", "tile_id"):
        database.execute("CREATE TEMP TABLE ids (old TEXT PRIMARY KEY, new)")
        database.execute("INSERT OR IGNORE INTO ids SELECT tile_id, renewed(tile_id, tile_data) FROM images")
        for table in ("images", "map"):  # Two tiles that have become the same are stored once.
            database.execute(f"UPDATE OR REPLACE {table} SET tile_id = new FROM ids WHERE tile_id = old AND new != old")


def renew_total_hash(database: sqlite3.Connection) -> None:
    if (
        _has(database, "metadata", "name", "value")
        and database.execute(f"SELECT 1 FROM metadata WHERE {_TOTAL}").fetchone()
    ):
        total, place = hashlib.md5(usedforsecurity=False), "zoom_level, tile_column, tile_row"
        for *numbers, data in database.execute(f"SELECT {place}, CAST(tile_data AS BLOB) FROM tiles ORDER BY {place}"):
            total.update("".join(map(str, numbers)).encode() + (data or b""))
        database.execute(f"UPDATE metadata SET value = ? WHERE {_TOTAL}", (total.hexdigest().upper(),))


def _md5(data: bytes) -> str:
    return hashlib.md5(data, usedforsecurity=False).hexdigest()


def _has(database: sqlite3.Connection, table: str, *columns: str) -> bool:
    """Whether a table, and not just a view, has these columns."""
    query = "SELECT c.name FROM sqlite_master m, pragma_table_info(m.name) c WHERE m.type = 'table' AND m.name = ?"
    return {name for (name,) in database.execute(query, (table,))}.issuperset(columns)
