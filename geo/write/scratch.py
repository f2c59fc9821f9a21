"""Scratch space for finished chunks: the tiles of an uncompressed, preallocated TIFF.

Its directory never changes, so no crash can lose what was written, and threads write side by side.
"""

from pathlib import Path

import numpy as np
import rasterio

from ..errors import DestinationError
from ..read.access import no_georeferencing_warning
from ..run.job import Job


class TileFile:
    """An uncompressed TIFF with one tile for each chunk."""

    def __init__(self, path: Path, start: int, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.path, self.start, self.shape, self.dtype = path, start, shape, dtype
        self.tile_bytes = int(np.prod(shape)) * dtype.itemsize

    @classmethod
    def open(cls, path: Path, job: Job, count: int, dtype: np.dtype) -> "TileFile":
        (height, width), (rows, columns) = job.box.shape, job.plan.chunk
        layout = {"tiled": True, "blockysize": rows, "blockxsize": columns, "interleave": "pixel", "bigtiff": "yes"}
        with no_georeferencing_warning():
            if not path.exists():
                # GDAL lays the tiles out in order and leaves them as a hole in the file.
                rasterio.open(
                    path, "w", "GTiff", width, height, count, dtype=dtype, photometric="minisblack", **layout
                ).close()
            with rasterio.open(path) as dataset:
                last_name = f"BLOCK_OFFSET_{job.plan.grid[1] - 1}_{job.plan.grid[0] - 1}"
                first, last = (
                    int(dataset.get_tag_item(name, "TIFF", bidx=1) or 0) for name in ("BLOCK_OFFSET_0_0", last_name)
                )
        file = cls(path, first, (rows, columns, count), dtype)
        if (
            not first
            or last != first + (len(job.plan) - 1) * file.tile_bytes
            or path.stat().st_size < last + file.tile_bytes
        ):
            raise DestinationError(
                f"Cannot make the scratch file {path}; the disk may be full, or limit a file's size."
            )
        return file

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
