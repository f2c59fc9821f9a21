"""Scratch space for finished chunks: the tiles of an uncompressed, preallocated TIFF.

Its directory never changes, so no crash can lose what was written, and threads write side by side.
"""

from pathlib import Path

import numpy as np
import rasterio

from ..errors import DestinationError
from ..read.access import no_georeferencing_warning, settings
from ..run.plan import Plan

_LAYOUT = {"tiled": True, "interleave": "pixel", "bigtiff": "yes", "photometric": "minisblack"}


class TileFile:
    """An uncompressed TIFF with one tile for each chunk. It is created unless it exists."""

    def __init__(self, path: Path, plan: Plan, count: int, dtype: np.dtype) -> None:
        (height, width), (rows, columns), (down, across) = plan.box.shape, plan.chunk, plan.grid
        self.path, self.shape, self.tile_bytes = path, (rows, columns, count), rows * columns * count * dtype.itemsize
        # The tiles of a mosaic's gaps are never written, so GDAL's estimate of the space is far too high.
        with settings(CHECK_DISK_FREE_SPACE="NO"), no_georeferencing_warning():
            if not path.exists():
                # GDAL lays the tiles out in order and leaves them as a hole in the file.
                tiles = {"blockysize": rows, "blockxsize": columns}
                rasterio.open(path, "w", "GTiff", width, height, count, dtype=dtype, **_LAYOUT, **tiles).close()
            with rasterio.open(path) as dataset:
                names = "BLOCK_OFFSET_0_0", f"BLOCK_OFFSET_{across - 1}_{down - 1}"
                self.start, last = (int(dataset.get_tag_item(name, "TIFF", bidx=1) or 0) for name in names)
        end = self.start + len(plan) * self.tile_bytes
        if not self.start or last + self.tile_bytes != end or path.stat().st_size < end:
            raise DestinationError(
                f"Cannot make the scratch file {path}; the disk may be full, or limit a file's size."
            )

    def write(self, index: int, array: np.ndarray) -> memoryview:
        if array.shape != self.shape:
            array = np.pad(array, [(0, full - given) for full, given in zip(self.shape, array.shape, strict=True)])
        tile = np.ascontiguousarray(array).view("uint8").data
        with self.path.open("r+b") as file:
            file.seek(self.start + index * self.tile_bytes)
            file.write(tile)
        return tile

    def read(self, index: int) -> memoryview:
        return np.fromfile(self.path, "uint8", self.tile_bytes, offset=self.start + index * self.tile_bytes).data
