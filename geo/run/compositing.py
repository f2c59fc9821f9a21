"""Putting a mosaic together from its restored files."""

from typing import NamedTuple

import numpy as np

from oto_tf.geometry import Box
from oto_tf.inference.restoration import as_index

from ..detect.decision import FileDecision
from ..read.raster import Block, Raster
from ..read.regions import Region
from .blocks import off_nodata, restore_file, restore_files


class Layer(NamedTuple):
    """A region of a mosaic. If GDAL resamples it, its own file is never read, and `file` is the mosaic."""

    region: Region
    file: Raster
    decision: FileDecision


def composite(raster: Raster, box: Box, layers: list[Layer]) -> Block:
    """The restored pixels of a box of a mosaic, given the layers that touch it from the bottom up."""
    return _paste(raster, box, layers) if _is_tiled_by(raster, box, layers) else _swap(raster, box, layers)


def _is_tiled_by(raster: Raster, box: Box, layers: list[Layer]) -> bool:
    """Whether whole files fill a box side by side, so that GDAL would do nothing but paste them."""
    parts = [layer.region.box & box for layer in layers]
    if raster.has_mask or raster.alpha_bands or sum(part.area for part in parts) != box.area:
        return False
    for index, ((region, file, _), part) in enumerate(zip(layers, parts, strict=True)):
        if not region.opaque or len(region.bands) != raster.count or any((part & p).area for p in parts[:index]):
            return False
        if file.dtype != raster.dtype or part & file.extent.moved(*region.offset) != part:
            return False
    return True


def _paste(raster: Raster, box: Box, layers: list[Layer]) -> Block:
    """The common case, in which each file is decoded only once."""
    result = np.empty((*box.shape, raster.count), raster.dtype)
    parts = [(file, decision, region.in_file(box)) for region, file, decision in layers]
    for (region, _, _), blocks in zip(layers, restore_files(parts), strict=True):
        stored, restored = (block.pixels[..., as_index([band for _, band in region.bands])] for block in blocks)
        result[(region.box & box).within(box)] = off_nodata(raster, restored, stored)
    return Block(result, None)


def _swap(raster: Raster, box: Box, layers: list[Layer]) -> Block:
    """GDAL composes the mosaic. Each value that it took from a file is then swapped for the restored one."""
    mosaic = raster.read(box)
    # Layers below the lowest restored file change nothing.
    while layers and layers[0].decision.restoration is None:
        layers.pop(0)
    if not layers:
        return mosaic
    result = mosaic.pixels.copy()
    unclaimed = np.ones(result.shape, bool)
    _, valid = raster.image_of(mosaic)
    if valid is not None:
        unclaimed[..., raster.image_bands] = valid
    for region, file, decision in reversed(layers):
        part = region.box & box
        if region.copied:
            part &= file.extent.moved(*region.offset)
        rows, columns = part.within(box)
        shown, taken = (as_index(bands) for bands in zip(*region.bands, strict=True))
        if not unclaimed[rows, columns, shown].any():
            continue
        if not region.copied:
            unclaimed[rows, columns, shown] = False
            continue
        stored, restored = restore_file(file, decision, region.in_file(part))
        own = unclaimed[rows, columns, shown] & (mosaic.pixels[rows, columns, shown] == stored.pixels[..., taken])
        if (file_valid := file.image_of(stored)[1]) is not None and file_valid.shape[2] == 1:
            own &= file_valid
        changed = restored.pixels[..., taken]
        if file.dtype != result.dtype and result.dtype.kind in "iu":
            changed = np.clip(changed, np.iinfo(result.dtype).min, np.iinfo(result.dtype).max)
        result[rows, columns, shown] = changed if own.all() else np.where(own, changed, result[rows, columns, shown])
        unclaimed[rows, columns, shown] &= ~own
    return Block(off_nodata(raster, result, mosaic.pixels), mosaic.mask)
