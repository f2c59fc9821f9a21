"""Measuring JPEG 2000 tile by tile. Encoders give each tile the same bytes, so a busy one has coarser steps."""

from dataclasses import replace
from functools import lru_cache

from oto_tf.codecs import JPEG2000
from oto_tf.geometry import Box, sample_boxes
from oto_tf.inference.patchwork import Patch
from oto_tf.inference.prepare import whole_samples
from oto_tf.inference.restoration import Restoration

from ..read.raster import Raster

_LEAST_SIDE = 512  # Measuring smaller tiles, and restoring each with its own halo, would take a third more time.


def by_tile_steps(raster: Raster, first: Box, usual: Restoration, box: Box) -> list[Patch]:
    """A box in parts, each with the steps of its own tile. `first` is one of the file's tiles."""
    height, width = first.shape
    if min(height, width) < _LEAST_SIDE or first & raster.extent == raster.extent:
        return [Patch(box, usual)]
    top, left = box.top - (box.top - first.top) % height, box.left - (box.left - first.left) % width
    tiles = (
        Box(row, column, row + height, column + width) & raster.extent
        for row in range(top, box.bottom, height)
        for column in range(left, box.right, width)
    )
    return [Patch(tile & box, _measured(raster, tile, usual)) for tile in tiles]


@lru_cache(maxsize=4096)
def _measured(raster: Raster, tile: Box, usual: Restoration) -> Restoration:
    assert isinstance(usual.codec, JPEG2000)
    boxes = sample_boxes(tile, usual.codec.sample_grid, usual.origin)
    # All of a tile has the same steps, so the first window that shows them will do.
    for window in boxes[len(boxes) // 3 :: 1 + len(boxes) // 4]:
        if codec := usual.codec.of_tile(whole_samples([raster.read_image(window)])):
            return replace(usual, codec=codec)
    return usual
