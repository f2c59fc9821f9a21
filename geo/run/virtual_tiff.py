"""A GeoTIFF whose tiles are computed when their bytes are asked for. It is uncompressed, so every offset is known."""

import io
import struct
import threading
import uuid
import weakref
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from oto_tf.backend import after_fork
from oto_tf.geometry import Box, round_up

from ..read.metadata.tiff_directory import LONG, LONG8, SHORT, Field, Tiff
from ..read.raster import Raster

_CACHE_BYTES = 192 * 2**20
_SIDES, _LARGEST_TILE_BYTES = (512, 256, 128), 2**24
# GDAL reads up to this far past what it needs. So much padding keeps it from costing tiles of the next image.
_READ_AHEAD = 2**21
_KIND, _WIDTH, _HEIGHT, _BITS, _COMPRESSION, _PHOTOMETRIC, _SAMPLES = 254, 256, 257, 258, 259, 262, 277
_TILE_WIDTH, _TILE_HEIGHT, _OFFSETS, _SIZES = 322, 323, 324, 325
_STRIPS = (273, 278, 279)
_KEPT_IN_OVERVIEWS = (_BITS, _COMPRESSION, _PHOTOMETRIC, _SAMPLES, 284, 320, 338, 339, 42113)
_IS_OVERVIEW, _IS_MASK, _TRANSPARENCY_MASK = 1, 4, 4


class Level(NamedTuple):
    """The full resolution or an overview. The functions give a box's pixels, and its mask if the raster has one."""

    shape: tuple[int, int]
    pixels: Callable[[Box], np.ndarray]
    mask: Callable[[Box], np.ndarray]


class _Cache:
    """The tiles that were used last, of all files in the process. Threads that want the same tile compute it once."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._tiles: OrderedDict[tuple[str, int], tuple[int, Future[bytes]]] = OrderedDict()
        self._bytes, self._lock = 0, threading.Lock()
        self.closed: list[str] = []

    def __contains__(self, key: tuple[str, int]) -> bool:
        return key in self._tiles

    def get(self, key: tuple[str, int], size: int, compute: Callable[[], bytes]) -> bytes:
        with self._lock:
            while self.closed:  # A finaliser may run in a thread that holds the lock, so it only leaves the name.
                name = self.closed.pop()
                self._bytes -= sum(self._tiles.pop(old)[0] for old in list(self._tiles) if old[0] == name)
            if is_new := key not in self._tiles:
                self._tiles[key] = size, Future()
                self._bytes += size
            self._tiles.move_to_end(key)
            tile = self._tiles[key][1]
            while self._bytes > _CACHE_BYTES:
                self._bytes -= self._tiles.popitem(last=False)[1][0]
        if is_new:
            try:
                tile.set_result(compute())
            except BaseException as error:
                with self._lock:  # The next request tries again.
                    self._bytes -= self._tiles.pop(key, (0,))[0]
                tile.set_exception(error)
        return tile.result()


_cache = _Cache()
after_fork(_cache.clear)


@dataclass(eq=False)
class Image:
    """One directory of the TIFF. Its table of tiles lies at `table`, and the tiles follow each other from `start`."""

    shape: tuple[int, int]
    side: int
    tile_bytes: int
    tags: dict[int, Field]
    read: Callable[[Box], np.ndarray]
    table: int = 0
    start: int = 0

    def __post_init__(self) -> None:
        self._across = -(-self.shape[1] // self.side)
        self.count, self._name = -(-self.shape[0] // self.side) * self._across, uuid.uuid4().hex
        weakref.finalize(self, _cache.closed.append, self._name)

    @property
    def end(self) -> int:
        return self.start + self.count * self.tile_bytes

    def tiles_in(self, start: int, stop: int) -> range:
        """The numbers of the tiles that a range of the file's bytes touches."""
        first, last = (start - self.start) // self.tile_bytes, -((self.start - stop) // self.tile_bytes)
        return range(max(first, 0), min(last, self.count))

    def is_cached(self, number: int) -> bool:
        return (self._name, number) in _cache

    def tile(self, number: int) -> bytes:
        return _cache.get((self._name, number), self.tile_bytes, partial(self._compute, number))

    def _compute(self, number: int) -> bytes:
        row, column = divmod(number, self._across)
        box = Box(0, 0, self.side, self.side).moved(row * self.side, column * self.side) & Box.of_shape(self.shape)
        values = self.read(box)
        if box.area < self.side**2:
            values = np.pad(values, [*((0, self.side - length) for length in box.shape), (0, 0)][: values.ndim])
        return (np.packbits(values) if values.dtype == bool else values).tobytes()

    def tables(self, start: int, stop: int) -> Iterator[tuple[int, bytes]]:
        """What a range holds of the tiles' offsets and of their sizes, which for a vast raster take too much memory."""
        for at, first, step in ((self.table, self.start, self.tile_bytes), (self.sizes, self.tile_bytes, 0)):
            low, high = max((start - at) // 8, 0), min(-((at - stop) // 8), self.count)
            if low < high:
                yield at + 8 * low, (first + step * np.arange(low, high)).astype("<u8").tobytes()

    @property
    def sizes(self) -> int:
        return self.table + 8 * self.count


class VirtualTiff:
    """A little-endian BigTIFF: its directories, the tables of tiles, and each image's tiles.

    Args:
        raster: Gives the bands, and whether there is a mask.
        template: A small uncompressed TIFF, interleaved by pixel, whose tags this one takes.
        levels: The full resolution, and then any overviews.
    """

    def __init__(self, raster: Raster, template: bytes, levels: Sequence[Level]) -> None:
        tiff = Tiff(io.BytesIO(template))
        found = tiff.directory(tiff.first, lambda _: True)[0]
        tags = {tag: value for tag, value in found.items() if isinstance(value, Field) and tag not in _STRIPS}
        side = next((side for side in _SIDES if side**2 * raster.pixel_bytes <= _LARGEST_TILE_BYTES), _SIDES[-1])
        self.images: list[Image] = []
        for number, level in enumerate(levels):
            kind = _IS_OVERVIEW if number else 0
            own = {tag: value for tag, value in tags.items() if not number or tag in _KEPT_IN_OVERVIEWS}
            size = side**2 * raster.pixel_bytes
            self.images.append(Image(level.shape, side, size, own | {_KIND: _long(kind)}, level.pixels))
            if raster.has_mask:
                values = {_BITS: 1, _COMPRESSION: 1, _PHOTOMETRIC: _TRANSPARENCY_MASK, _SAMPLES: 1}
                own = {tag: Field(SHORT, 1, struct.pack("<H", value)) for tag, value in values.items()}
                own[_KIND] = _long(kind | _IS_MASK)
                self.images.append(Image(level.shape, side, side**2 // 8, own, level.mask))
        # The header's length does not depend on the offsets in it.
        position = round_up(len(self._header()), 8)
        for image in self.images:
            image.table, position = position, position + 16 * image.count
        for image in self.images:
            image.start = round_up(position + _READ_AHEAD, 2**16)
            position = image.end
        self.size, self._start = position, self._header()

    def read(self, start: int, stop: int) -> bytearray:
        """A range of the file's bytes. It raises what a tile's computation does."""
        data = bytearray(max(min(stop, self.size) - start, 0))
        for at, piece in self._pieces(start, stop):
            part = memoryview(piece)[max(start - at, 0) : max(stop - at, 0)]
            data[max(at - start, 0) : max(at - start, 0) + len(part)] = part
        return data

    def _pieces(self, start: int, stop: int) -> Iterator[tuple[int, bytes]]:
        yield 0, self._start
        for image in self.images:
            yield from image.tables(start, stop)
            for number in image.tiles_in(start, stop):
                yield image.start + number * image.tile_bytes, image.tile(number)

    def _header(self) -> bytes:
        header = bytearray(struct.pack("<2sHHHQ", b"II", 43, 8, 0, 16))
        for image in self.images:
            sides = {_HEIGHT: image.shape[0], _WIDTH: image.shape[1], _TILE_HEIGHT: image.side, _TILE_WIDTH: image.side}
            tags = image.tags | {tag: _long(value) for tag, value in sides.items()}
            # An entry holds a single value itself, and points to several.
            places = (image.start, image.tile_bytes) if image.count == 1 else (image.table, image.sizes)
            for tag, place in zip((_OFFSETS, _SIZES), places, strict=True):
                tags[tag] = Field(LONG8, image.count, struct.pack("<Q", place))
            after, values = len(header) + 16 + 20 * len(tags), bytearray()
            header += struct.pack("<Q", len(tags))
            for tag, (kind, length, data, _) in sorted(tags.items()):
                if data is not None and len(data) > 8:
                    values, data = values + data + bytes(len(data) % 2), struct.pack("<Q", after + len(values))
                header += struct.pack("<HHQ8s", tag, kind, length, data)
            header += struct.pack("<Q", 0 if image is self.images[-1] else after + len(values)) + values
        return bytes(header)


def _long(value: int) -> Field:
    return Field(LONG, 1, struct.pack("<I", value))
