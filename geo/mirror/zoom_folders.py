"""The folder of one zoom level in a z/x/y cache."""

import re
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from PIL import Image

from oto_tf.errors import OtoError
from oto_tf.geometry import Box, Point

from ..run.progress import ProgressBar
from ..run.summary import Group, Outcome
from ..write.destination import copy, replaced
from ..write.running import Options, Report
from .replacing import holds_other, is_finished
from .tiles import UNREADABLE, Tile, TileRestorer, note_on, tags_in, tiles_a_chunk

# The ending may hold a scale, as in "@2x.jpg", and some servers give tiles none.
_TILE = re.compile(r"(?:^|/)\d\d?/(0|[1-9]\d*)/(0|[1-9]\d*)((?:@[\d.]+x)?(?:\.[a-z]\w*)?)$", re.IGNORECASE | re.ASCII)
_LARGEST_TILE = 1024


@dataclass(frozen=True)
class ZoomFolder:
    """The square JPEG tiles of one size and one ending in the folder of a zoom level."""

    folder: Path
    ending: str
    side: int

    @classmethod
    def holding(cls, file: Path) -> tuple[ZoomFolder, Point] | None:
        """The level and the place of a file that is named and shaped like a tile."""
        if found := _TILE.search(file.as_posix()):
            with suppress(*UNREADABLE), Image.open(file, formats=("JPEG",)) as picture:
                if picture.width == picture.height <= _LARGEST_TILE:
                    return cls(file.parents[1], found[3], picture.width), (int(found[2]), int(found[1]))
        return None

    def name_of(self, place: Point) -> str:
        return f"{place[1]}/{place[0]}{self.ending}"

    def read(self, box: Box) -> dict[Point, bytes]:
        places = product(range(box.top, box.bottom), range(box.left, box.right))
        files = {place: self.folder / self.name_of(place) for place in places}
        return {place: file.read_bytes() for place, file in files.items() if self.holding(file) == (self, place)}


class ZoomReport(Report):
    """What was done to a level. Its outcomes count tiles, each of which is a file."""


class ZoomRun:
    """Gathers the tiles of a level that need work, and then restores them into `target`."""

    def __init__(self, level: ZoomFolder, target: Path, options: Options) -> None:
        self.level, self.target, self.options, self._restorer = level, target, options, TileRestorer.of(options)
        self._chunks: dict[Box, int] = {}
        self._count = tiles_a_chunk(level.side, options)

    def add(self, place: Point) -> bool:
        """Whether the tile needs work. One whose target is in the way is refused."""
        source, target = self._files(place)
        if holds_other(target, source):
            tags = tags_in(target.read_bytes()) if target.is_file() else None
            if is_finished(target, tags, self._restorer.tags_for(source.read_bytes()), self.options):
                return False
        chunk, bit = self._slot(place)
        self._chunks[chunk] = self._chunks.get(chunk, 0) | bit
        return True

    def run(self) -> ZoomReport | None:
        """None if no tile needs work."""
        if not self._chunks:
            return None
        groups, engines, lock, started = Counter[Group](), set[str](), threading.Lock(), time.perf_counter()
        area = self.level.side**2
        pixels = area * sum(bits.bit_count() for bits in self._chunks.values())

        def store(chunk: Box, tiles: list[Tile], used: list[str]) -> None:
            tiles = [tile for tile in tiles if self._chunks[chunk] & self._slot(tile.place)[1]]
            if len(tiles) < self._chunks[chunk].bit_count():
                raise OtoError(f"Tiles of {self.level.folder} have gone, or a worker cannot see them.")
            for tile in tiles:
                source, target = self._files(tile.place)
                if tile.data is None:
                    copy(source, target)
                else:
                    with replaced(target) as new:
                        new.write_bytes(tile.data)
            with lock:
                groups.update(tile.group for tile in tiles)
                engines.update(used)
            bar.advance(area * len(tiles))

        with closing(ProgressBar(f"zoom level {self.target.name}", pixels, self.options["progress"])) as bar:
            bar.start()
            self._restorer.run(self.level, sorted(self._chunks), self.options, store)
        outcomes = [Outcome(*group, count, count * area) for group, count in groups.most_common()]
        seconds, note = time.perf_counter() - started, note_on(outcomes, self.options)
        return ZoomReport(str(self.level.folder), self.target, outcomes, pixels, 0, note, seconds, sorted(engines))

    def _slot(self, place: Point) -> tuple[Box, int]:
        """A tile's chunk and its bit there. A level may have millions of tiles."""
        row, column, count = place[0] % self._count, place[1] % self._count, self._count
        return Box(0, 0, count, count).moved(place[0] - row, place[1] - column), 1 << (row * count + column)

    def _files(self, place: Point) -> tuple[Path, Path]:
        return self.level.folder / self.level.name_of(place), self.target / self.level.name_of(place)
