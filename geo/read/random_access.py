"""Random access to a .jpg or .png, whose decoder restarts from the top on every backward read."""

import tempfile
import threading
from dataclasses import dataclass
from functools import lru_cache
from weakref import WeakKeyDictionary

import numpy as np

from oto_tf.backend import after_fork, process_lock
from oto_tf.geometry import Box

from .raster import Block, Raster

# Anything smaller stays in GDAL's block cache.
_SMALLEST_BYTES = 32 * 2**20
_ROWS = 256
_OPENING = process_lock()


def with_random_access(raster: Raster) -> Raster:
    """The raster, such that reading it takes linear time whatever the order of the boxes."""
    if not raster.is_stream or raster.extent.area * raster.pixel_bytes < _SMALLEST_BYTES:
        return raster
    return _RandomAccessRaster(**vars(raster))


@dataclass(frozen=True, repr=False)
class _RandomAccessRaster(Raster):
    @property
    def sequential(self) -> bool:
        return False

    def cache_for(self, rows: int) -> int:
        return Raster(**vars(self)).cache_for(_ROWS)

    def read(self, box: Box) -> Block:
        with _OPENING:
            key = _kept_alive(self)
            if (rows := _decoded.get(key)) is None:
                rows = _decoded[key] = _DecodedRows(Raster(**vars(self)))
        return rows.read(box)


class _DecodedRows:
    """The rows that have been decoded so far, in an unnamed temporary file."""

    def __init__(self, raster: Raster) -> None:
        self.raster, self.bottom = raster, 0
        self._file, self._lock = tempfile.TemporaryFile(buffering=0), threading.Lock()  # noqa: SIM115
        self._pixel = np.dtype([("bands", raster.dtype, (raster.count,)), ("mask", bool, (int(raster.has_mask),))])

    def read(self, box: Box) -> Block:
        cells = np.empty(box.shape, self._pixel)
        with self._lock:
            while self.bottom < box.bottom:
                self._decode_more()
            for row, target in enumerate(cells, box.top):
                self._seek(row, box.left)
                self._file.readinto(target.view("uint8").data)
        return Block(np.ascontiguousarray(cells["bands"]), cells["mask"][..., 0] if self.raster.has_mask else None)

    def _decode_more(self) -> None:
        box = Box(self.bottom, 0, self.bottom + _ROWS, self.raster.shape[1]) & self.raster.extent
        block, cells = self.raster.read(box), np.empty(box.shape, self._pixel)
        cells["bands"] = block.pixels
        if block.mask is not None:
            cells["mask"][..., 0] = block.mask
        self._seek(self.bottom, 0)
        cells.view("uint8").tofile(self._file)
        self.bottom = box.bottom

    def _seek(self, row: int, column: int) -> None:
        self._file.seek((row * self.raster.shape[1] + column) * self._pixel.itemsize)


# Decoded rows are kept as long as an array refers to their raster.
_decoded: WeakKeyDictionary[Raster, _DecodedRows] = WeakKeyDictionary()
after_fork(_decoded.clear)  # A child would share each file's position with its parent.


@lru_cache(maxsize=4)
def _kept_alive(raster: Raster) -> Raster:
    """Keeps the last few rasters' rows, because a worker drops its copy of an array after each computation."""
    return raster
