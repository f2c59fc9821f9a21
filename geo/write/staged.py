"""Results that are one file. Chunks come back to scratch files in this process, and are encoded from there."""

import uuid
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from oto_tf.geometry import Box

from ..read import handles
from ..read.opening import open_raster
from ..read.raster import Block
from ..run.job import Job
from ..run.journal import checksum
from ..run.plan import Plan
from . import destination, gdal_xml, metadata, quality
from .encoders.base import Encoder
from .scratch import TileFile
from .windows import windows_of

_EMPTY = "empty"


class StagedOutput:
    """An `Output` that an encoder writes once all chunks are there."""

    def __init__(self, folder: Path, job: Job, plan: Plan, layout: metadata.Layout, encoder: Encoder) -> None:
        self.folder, self.job, self.plan, self.work = folder, job, plan, job.restore
        self._layout, self._encoder = layout, encoder
        self.not_kept = encoder.prepare(layout)
        self._blank_row = np.tile(job.footprint.blank, plan.chunk[1]).view("uint8")
        # Lossy coding would move pixels on and off the nodata value, so a mask takes its place.
        self._masks_nodata = bool(encoder.ladders) and None not in job.raster.nodata
        self._masks_alpha = bool(job.raster.alpha_bands) and not encoder.keeps_alpha

    def open(self) -> None:
        self._files = [TileFile(self.folder / "pixels.tif", self.plan, self.job.raster.count, self.job.raster.dtype)]
        if self.job.footprint.has_mask or self._masks_nodata or self._masks_alpha:
            self._files.append(TileFile(self.folder / "mask.tif", self.plan, 1, np.dtype("uint8")))

    def is_intact(self, index: int, stored: str) -> bool:
        return stored == _EMPTY or stored == checksum(file.read(index) for file in self._files)

    def check_space(self, chunks: list[Box], left: list[Box]) -> None:
        done = sum(box.area for box in chunks) - sum(box.area for box in left)
        destination.check_space(self.job, chunks, self.folder, reused=done * self.job.raster.pixel_bytes)

    def store(self, chunk: Box, block: Block) -> str:
        if self._masks_nodata or self._masks_alpha:
            valid = self.job.raster.image_of(block)[1]
            block = block._replace(mask=np.ones(chunk.shape, bool) if valid is None else valid.any(axis=2))
        if self._is_empty(block):
            return _EMPTY
        index = self.plan.index(chunk)
        arrays = [block.pixels] if block.mask is None else [block.pixels, block.mask[..., None] * np.uint8(255)]
        return checksum(file.write(index, array) for file, array in zip(self._files, arrays, strict=True))

    def publish(self, finished: Mapping[int, str], path: Path, overwrite: bool) -> str:
        boxes = self.plan.merged({index for index, stored in finished.items() if stored != _EMPTY})
        pixels, *mask = (str(file.path.absolute()) for file in self._files)
        vrt = metadata.attach(self._layout.vrt, pixels, next(iter(mask), None), boxes)
        setting, note = self._choose(vrt) if self._encoder.ladders else ({}, "")
        if self._masks_alpha:
            vrt.remove(vrt.findall("VRTRasterBand")[-1])
            self.not_kept.append("the alpha band, which became a mask")
        if self._masks_nodata and not self._encoder.is_lossless(setting):
            for band in vrt.findall("VRTRasterBand"):
                band[:] = [child for child in band if child.tag != "NoDataValue"]
            self.not_kept.append("the nodata value, which became a mask")
        elif mask and not (self._masks_alpha or self.job.footprint.has_mask):
            vrt = metadata.attach(self._layout.vrt, pixels, None, boxes)
        # A thread of an interrupted run may still be writing under an earlier name.
        result = self.folder / f"{uuid.uuid4().hex}{path.suffix}"
        self._encoder.write(replace(self._layout, vrt=vrt, filled=sum(box.area for box in boxes)), result, setting)
        destination.publish(result, path, overwrite, with_sidecars=not self._layout.mirrored)
        return note

    def _choose(self, vrt: Element) -> tuple[quality.Setting, str]:
        with handles.cache_of(self.job.raster.cache_for(0)), open_raster(gdal_xml.text_of(vrt)) as scratch:
            trial = self._encoder.choose(windows_of(self.job, scratch))
        if not self.job.models and (self._encoder.is_lossless(trial.setting) or not trial.lost):
            return trial.setting, ""
        return trial.setting, quality.verdict(trial, self._encoder.describe(trial.setting))

    def _is_empty(self, block: Block) -> bool:
        if block.mask is not None and block.mask.any():
            return False
        rows = (np.ascontiguousarray(row).view("uint8").ravel() for row in block.pixels)
        return all(np.array_equal(row, self._blank_row[: len(row)]) for row in rows)
