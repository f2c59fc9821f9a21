"""Reading a box of a file with its halo, and restoring it."""

from collections.abc import Hashable, Sequence

import numpy as np

from oto_tf.geometry import Box
from oto_tf.inference.restoration import Restoration, as_index

from ..detect.decision import FileDecision
from ..detect.jpeg_leftovers import check_no_leftovers
from ..read.raster import Block, Raster


def restore_file(raster: Raster, decision: FileDecision, box: Box) -> tuple[Block, Block]:
    """A box of one file, as stored and as restored."""
    return restore_files([(raster, decision, box)])[0]


def restore_files(parts: Sequence[tuple[Raster, FileDecision, Box]]) -> list[tuple[Block, Block]]:
    """Boxes of several files. Those with the same restoration and shape go through the model as one batch."""
    stored: list[Block] = []
    images: dict[int, np.ndarray] = {}
    alike: dict[tuple[Restoration, Box, Hashable], dict[int, np.ndarray]] = {}
    for index, (raster, decision, box) in enumerate(parts):
        restoration = decision.restoration
        needed = box if restoration is None else restoration.needed(box)
        block, wanted = raster.read(needed), box.within(needed)
        if raster.driver == "JPEG" and box.bottom == raster.shape[0]:
            check_no_leftovers(raster)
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


def _with_image(stored: Block, pixels: np.ndarray, raster: Raster, decision: FileDecision, box: Box) -> Block:
    """The stored block with its image bands replaced by `pixels`, except in lossless parts and at nodata."""
    if raster.alpha_bands:
        image, pixels = pixels, stored.pixels.copy()
        pixels[..., as_index(raster.image_bands)] = image
    for part in decision.lossless_parts:
        pixels[(part & box).within(box)] = stored.pixels[(part & box).within(box)]
    return Block(off_nodata(raster, pixels, stored.pixels), stored.mask)


def off_nodata(raster: Raster, restored: np.ndarray, stored: np.ndarray) -> np.ndarray:
    """Keeps stored nodata values. A restored value that equals nodata moves one level towards its stored value."""
    bands = list(range(raster.count))
    if (was_nodata := raster.is_nodata(stored, bands)) is None:
        return restored
    if was_nodata.any():
        np.copyto(restored, stored, where=was_nodata)
    if (hit := ~was_nodata & raster.is_nodata(restored, bands)).any():
        value, origin = restored[hit], stored[hit]
        restored[hit] = origin if restored.dtype.kind == "f" else np.where(origin > value, value + 1, value - 1)
    return restored
