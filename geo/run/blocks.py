"""Reading a box of a file with its halo, and restoring it."""

import numpy as np

from oto_tf.geometry import Box
from oto_tf.inference import patchwork
from oto_tf.inference.restoration import as_index

from ..detect.decision import FileDecision
from ..detect.jpeg_leftovers import check_no_leftovers
from ..read.raster import Block, Raster


def restore_file(raster: Raster, decision: FileDecision, box: Box) -> tuple[Block, Block]:
    """A box of one file, as stored and as restored."""
    patches = decision.patches_of(raster, box)
    block = read_whole(raster, held := patchwork.needed(patches, box))
    stored = cropped(block, box, held)
    if not patches:
        return stored, stored
    return stored, with_image(raster, stored, patchwork.restore(patches, box, held, *decision.image_of(raster, block)))


def read_whole(raster: Raster, box: Box) -> Block:
    """A box of a file, which is refused if its end shows that it is damaged."""
    block = raster.read(box)
    check_end(raster, box)
    return block


def check_end(raster: Raster, box: Box) -> None:
    if raster.driver == "JPEG" and box.bottom == raster.shape[0]:
        check_no_leftovers(raster)


def cropped(block: Block, box: Box, held: Box) -> Block:
    return Block(block.pixels[box.within(held)], None if block.mask is None else block.mask[box.within(held)])


def with_image(raster: Raster, stored: Block, pixels: np.ndarray) -> Block:
    """The stored block with its image bands replaced by `pixels`, except at nodata."""
    if raster.alpha_bands:
        image, pixels = pixels, stored.pixels.copy()
        pixels[..., as_index(raster.image_bands)] = image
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
