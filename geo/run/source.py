"""A raster seen restored. Files, lazy arrays, chips and clusters all get their pixels from here."""

import os
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from oto_tf.codecs import Codec, parse
from oto_tf.inference.models import Model, resolve
from oto_tf.inference.restoration import Restoration, as_index

from ...geometry import Box
from ..detect.decision import Decision, examine
from ..read import handles
from ..read.mosaic import RESAMPLED, Region, find_regions
from ..read.raster import Block, Raster


@dataclass(frozen=True)
class RestoredSource:
    """A picklable recipe for the restored pixels of any box. Its files are examined when they are first needed.

    Attributes:
        raster: The source.
        regions: The files behind it, from the bottom layer up.
        codec: A codec that overrides detection.
        model: A size, or the model to use.
    """

    raster: Raster
    regions: tuple[Region, ...]
    codec: Codec | None
    model: Model | str
    _files: dict[Region, Raster] = field(default_factory=dict, compare=False, repr=False)
    _decisions: dict[Raster, Decision] = field(default_factory=dict, compare=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        # What is known travels along. It is copied first, because other threads may be adding to it.
        return type(self), (self.raster, self.regions, self.codec, self.model, dict(self._files), dict(self._decisions))

    @classmethod
    def open(
        cls, source: str | os.PathLike[str], model: Any = "fast", codec: Codec | str | None = None
    ) -> "RestoredSource":
        given, raster = None if codec is None else parse(codec), Raster.open(source)
        return cls(raster, tuple(find_regions(raster)), given, resolve(model))

    def regions_in(self, box: Box) -> list[Region]:
        top, left, bottom, right = self._region_edges
        hits = (top < box.bottom) & (bottom > box.top) & (left < box.right) & (right > box.left)
        return [self.regions[index] for index in np.flatnonzero(hits)]

    def narrowed(self, box: Box) -> "RestoredSource":
        """The same source with only the regions that one box needs, which is cheap to send to a worker."""
        return RestoredSource(self.raster, tuple(self.regions_in(box)), self.codec, self.model)

    def file_of(self, region: Region) -> Raster:
        if region.name == self.raster.name:
            return self.raster
        if region not in self._files:
            file = Raster.open(region.name, in_mosaic=True)
            self._files[region] = file if region.nodata is None else replace(file, nodata=(region.nodata,) * file.count)
        return self._files[region]

    def decision(self, region: Region) -> Decision:
        if not region.copied:
            return Decision(reason=RESAMPLED)
        if (file := self.file_of(region)) not in self._decisions:
            self._decisions[file] = examine(file, self.codec, self.model)
        return self._decisions[file]

    def read(self, box: Box) -> Block:
        """The restored pixels of a box, with the source's mask. It may be called from several threads."""
        with handles.cache_of(self.raster.cache_for(box.shape[0])):
            if self.raster.driver != "VRT":
                return restore_file(self.raster, self.decision(Region.whole(self.raster)), box)[1]
            return self._read_mosaic(box)

    def _read_mosaic(self, box: Box) -> Block:
        layers = [(region, self.decision(region)) for region in self.regions_in(box)]
        if self._is_tiled_by(box, [region for region, _ in layers]):
            return self._paste(box, layers)
        return self._swap(box, layers)

    def _is_tiled_by(self, box: Box, regions: list[Region]) -> bool:
        """Whether whole files fill a box side by side, so that GDAL would do nothing but paste them."""
        raster, parts = self.raster, [region.box & box for region in regions]
        if raster.has_mask or raster.alpha_bands or sum(part.area for part in parts) != box.area:
            return False
        for index, (region, part) in enumerate(zip(regions, parts, strict=True)):
            if not region.opaque or len(region.bands) != raster.count or any((part & p).area for p in parts[:index]):
                return False
            file = self.file_of(region)
            if file.dtype != raster.dtype or part & file.extent.moved(*region.offset) != part:
                return False
        return True

    def _paste(self, box: Box, layers: list[tuple[Region, Decision]]) -> Block:
        """The common case, in which each file is decoded only once."""
        result = np.empty((*box.shape, self.raster.count), self.raster.dtype)
        parts = [(self.file_of(region), decision, region.in_file(box)) for region, decision in layers]
        for (region, _), blocks in zip(layers, restore_files(parts), strict=True):
            stored, restored = (block.pixels[..., as_index([band for _, band in region.bands])] for block in blocks)
            result[(region.box & box).within(box)] = off_nodata(self.raster, restored, stored)
        return Block(result, None)

    def _swap(self, box: Box, layers: list[tuple[Region, Decision]]) -> Block:
        """GDAL composes the mosaic. Each value that it took from a file is then swapped for the restored one."""
        mosaic = self.raster.read(box)
        # What lies under every file that is restored does not matter.
        while layers and layers[0][1].restoration is None:
            layers.pop(0)
        if not layers:
            return mosaic
        result = mosaic.pixels.copy()
        free = np.ones(result.shape, bool)
        _, valid = self.raster.image_of(mosaic)
        if valid is not None:
            free[..., self.raster.image_bands] = valid
        for region, decision in reversed(layers):
            part = region.box & box
            if region.copied:
                part &= self.file_of(region).extent.moved(*region.offset)
            rows, columns = part.within(box)
            shown, taken = (as_index(bands) for bands in zip(*region.bands, strict=True))
            if not free[rows, columns, shown].any():
                continue
            if not region.copied:
                free[rows, columns, shown] = False
                continue
            file = self.file_of(region)
            stored, restored = restore_file(file, decision, region.in_file(part))
            mine = free[rows, columns, shown] & (mosaic.pixels[rows, columns, shown] == stored.pixels[..., taken])
            if (file_valid := file.image_of(stored)[1]) is not None and file_valid.shape[2] == 1:
                mine &= file_valid
            changed = restored.pixels[..., taken]
            if file.dtype != result.dtype and result.dtype.kind in "iu":
                changed = np.clip(changed, np.iinfo(result.dtype).min, np.iinfo(result.dtype).max)
            result[rows, columns, shown] = (
                changed if mine.all() else np.where(mine, changed, result[rows, columns, shown])
            )
            free[rows, columns, shown] &= ~mine
        return Block(off_nodata(self.raster, result, mosaic.pixels), mosaic.mask)

    @cached_property
    def _region_edges(self) -> np.ndarray:
        return np.array([region.box for region in self.regions], "int64").reshape(-1, 4).T.copy()


def restore_file(raster: Raster, decision: Decision, box: Box) -> tuple[Block, Block]:
    """A box of one file, as stored and as restored."""
    return restore_files([(raster, decision, box)])[0]


def restore_files(parts: Sequence[tuple[Raster, Decision, Box]]) -> list[tuple[Block, Block]]:
    """The same for several. Those that are alike, as a mosaic's tiles mostly are, go through the model together."""
    stored: list[Block] = []
    images: dict[int, np.ndarray] = {}
    alike: dict[tuple[Restoration, Box, Hashable], dict[int, np.ndarray]] = {}
    for index, (raster, decision, box) in enumerate(parts):
        restoration = decision.restoration
        needed = box if restoration is None else restoration.needed(box)
        block, wanted = raster.read(needed), box.within(needed)
        stored.append(Block(block.pixels[wanted], None if block.mask is None else block.mask[wanted]))
        if restoration is not None:
            image, valid = raster.image_of(block)
            if valid is None and len(parts) > 1:
                alike.setdefault((restoration, box, (image.shape, image.dtype)), {})[index] = image
            else:
                images[index] = restoration.restore(box, image, valid)
    for (restoration, box, _), group in alike.items():
        images.update(zip(group, restoration.restore(box, np.stack(list(group.values()))), strict=True))
    return [
        (block, _with_image(block, images[index], *parts[index]) if index in images else block)
        for index, block in enumerate(stored)
    ]


def _with_image(stored: Block, pixels: np.ndarray, raster: Raster, decision: Decision, box: Box) -> Block:
    """A stored block with restored image bands, except where they must stay as they are."""
    if raster.alpha_bands:
        image, pixels = pixels, stored.pixels.copy()
        pixels[..., as_index(raster.image_bands)] = image
    for part in decision.lossless_parts:
        pixels[(part & box).within(box)] = stored.pixels[(part & box).within(box)]
    return Block(off_nodata(raster, pixels, stored.pixels), stored.mask)


def off_nodata(raster: Raster, restored: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """Keeps nodata values as stored, and moves a value that was restored onto one a level back towards its own."""
    bands = list(range(raster.count))
    if (was_nodata := raster.is_nodata(stored, bands)) is None:
        return restored
    if was_nodata.any():
        np.copyto(restored, stored, where=was_nodata)
    if (hit := ~was_nodata & raster.is_nodata(restored, bands)).any():
        value, origin = restored[hit], stored[hit]
        restored[hit] = origin if restored.dtype.kind == "f" else np.where(origin > value, value + 1, value - 1)
    return restored
