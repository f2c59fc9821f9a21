"""A GeoTIFF result as it grows: chunks come back to this process's scratch file, from which GDAL writes the COG."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from ...geometry import Box
from ..read.raster import Block
from ..run.job import Job
from ..run.journal import Journal, checksum
from . import cog, destination, metadata, premultiplied
from .scratch import TileFile

_EMPTY = "empty"


class CogOutput:
    """The finished chunks of one job.

    Attributes:
        work: What a worker does with a chunk. Its result goes to `record`.
        finished: The checksum of each chunk that is done, by its index.
    """

    checked = staticmethod(destination.checked)
    check_not_a_source = staticmethod(destination.check_not_a_source)

    def __init__(self, folder: Path, job: Job, resume: bool, layout: Element, options: Mapping[str, object]) -> None:
        self.folder, self.job, self.work = folder, job, partial(Job.restore, job)
        self._layout, self._options = layout, cog.creation_options(job.raster, options, layout)
        self._journal = Journal(folder, job.fingerprint(), resume)
        self._files = [TileFile.open(folder / "pixels.tif", job, job.raster.count, job.raster.dtype)]
        if job.has_mask:
            self._files.append(TileFile.open(folder / "mask.tif", job, 1, np.dtype("uint8")))
        self._blank_row = np.tile(job.blank, job.plan.chunk[1]).view("uint8")
        self.finished = self._journal.recover(
            lambda index, stored: stored == _EMPTY or stored == checksum(file.read(index) for file in self._files)
        )

    def check_space(self, chunks: list[Box], left: list[Box]) -> None:
        done = sum(box.area for box in chunks) - sum(box.area for box in left)
        destination.check_space(self.job, chunks, self.folder, reused=done * self.job.raster.pixel_bytes)

    def record(self, chunk: Box, block: Block) -> None:
        """Stores a chunk. It may be called from several threads."""
        index, stored = self.job.plan.index(chunk), _EMPTY
        if not self._is_empty(block):
            arrays = [block.pixels] if block.mask is None else [block.pixels, block.mask[..., None] * np.uint8(255)]
            stored = checksum(file.write(index, array) for file, array in zip(self._files, arrays, strict=True))
        self._journal.add(index, stored)
        self.finished[index] = stored

    def publish(self, path: Path, overwrite: bool) -> None:
        boxes = self.job.plan.merged({index for index, stored in self.finished.items() if stored != _EMPTY})
        pixels, mask = self._files[0].path, self._files[1].path if self.job.has_mask else None
        vrt = self.folder / "result.vrt"
        vrt.write_text(metadata.attach(self._layout, pixels, mask, boxes), "utf-8")
        result = cog.write(vrt, self._options)
        premultiplied.copy_label(self.job.raster, result)
        destination.publish(result, path, overwrite)

    def _is_empty(self, block: Block) -> bool:
        if block.mask is not None and block.mask.any():
            return False
        rows = (np.ascontiguousarray(row).view("uint8").ravel() for row in block.pixels)
        return all(np.array_equal(row, self._blank_row[: len(row)]) for row in rows)
