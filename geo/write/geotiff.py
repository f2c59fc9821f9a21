"""The GeoTIFF format. Chunks come back to scratch files in this process, and GDAL copies those to a COG."""

import os
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

import numpy as np

from oto_tf.geometry import Box

from ..errors import DestinationError
from ..read.raster import Block
from ..run.job import Job
from ..run.journal import checksum
from ..run.plan import Plan
from . import cog_driver, destination, metadata, premultiplied, tiff_tags
from .scratch import TileFile

_EMPTY = "empty"
_VAST_PIXELS = 2**30
_OTHER_FORMATS = (".gpkg", ".j2k", ".jp2", ".jpeg", ".jpg", ".mbtiles", ".nc", ".ntf", ".png", ".vrt", ".webp")


class GeoTiffOutput:
    """An `Output` that is a Cloud Optimized GeoTIFF."""

    is_folder: ClassVar[bool] = False

    @staticmethod
    def check_destination(name: str | os.PathLike[str], overwrite: bool) -> Path:
        if Path(name).suffix.lower() in _OTHER_FORMATS:
            raise DestinationError(f"The result is a GeoTIFF, so name it .tif, or .zarr for a store. Received: {name}")
        return destination.check_file(name, overwrite)

    def __init__(
        self, folder: Path, job: Job, plan: Plan, layout: metadata.Layout, options: Mapping[str, object]
    ) -> None:
        self.folder, self.job, self.plan, self.work = folder, job, plan, job.restore
        self._layout, self.not_kept = layout, [*layout.not_kept, *cog_driver.not_kept(layout.vrt)]
        self._options = cog_driver.creation_options(job.raster, options, layout.vrt)
        self._blank_row = np.tile(job.footprint.blank, plan.chunk[1]).view("uint8")

    def open(self) -> None:
        self._files = [TileFile(self.folder / "pixels.tif", self.plan, self.job.raster.count, self.job.raster.dtype)]
        if self.job.footprint.has_mask:
            self._files.append(TileFile(self.folder / "mask.tif", self.plan, 1, np.dtype("uint8")))

    def is_intact(self, index: int, stored: str) -> bool:
        return stored == _EMPTY or stored == checksum(file.read(index) for file in self._files)

    def check_space(self, chunks: list[Box], left: list[Box]) -> None:
        done = sum(box.area for box in chunks) - sum(box.area for box in left)
        destination.check_space(self.job, chunks, self.folder, reused=done * self.job.raster.pixel_bytes)

    def store(self, chunk: Box, block: Block) -> str:
        if self._is_empty(block):
            return _EMPTY
        index = self.plan.index(chunk)
        arrays = [block.pixels] if block.mask is None else [block.pixels, block.mask[..., None] * np.uint8(255)]
        return checksum(file.write(index, array) for file, array in zip(self._files, arrays, strict=True))

    def publish(self, finished: Mapping[int, str], path: Path, overwrite: bool) -> None:
        boxes = self.plan.merged({index for index, stored in finished.items() if stored != _EMPTY})
        pixels, *mask = (str(file.path.absolute()) for file in self._files)
        vrt, tags = metadata.attach(self._layout.vrt, pixels, next(iter(mask), None), boxes), self._layout.tiff_tags
        metadata.set_tags(vrt, "", tiff_tags.filler_for(tags))
        # A thread of an interrupted run may still be writing under an earlier name.
        result = self.folder / f"{uuid.uuid4().hex}.tif"
        # Not every reader takes a TIFF that leaves out its blank tiles, so only one that is vast and nearly empty does.
        is_sparse = self.plan.box.area > max(_VAST_PIXELS, 10 * sum(box.area for box in boxes))
        cog_driver.write(vrt, result, ({"SPARSE_OK": "TRUE"} if is_sparse else {}) | self._options)
        if tags:
            tiff_tags.add(result, tags)
        premultiplied.copy_label(self.job.raster, result)
        destination.publish(result, path, overwrite)

    def _is_empty(self, block: Block) -> bool:
        if block.mask is not None and block.mask.any():
            return False
        rows = (np.ascontiguousarray(row).view("uint8").ravel() for row in block.pixels)
        return all(np.array_equal(row, self._blank_row[: len(row)]) for row in rows)
