"""The part of a raster that is written, and how the outside of an area of interest is marked."""

from typing import Any

import numpy as np

from oto_tf.geometry import Box

from ..read.raster import Block, Raster


class Footprint:
    """A whole raster, or the area of interest `aoi` on it.

    Attributes:
        box: The result's extent, in the raster's pixels.
        has_mask: Whether the result needs a mask: the source has one, or nothing else can mark the outside.
        blank: The pixel of an empty place: the nodata value, or 0.
    """

    def __init__(self, raster: Raster, aoi: Any) -> None:
        self.area = None
        if aoi is not None:
            from ..read.area import Area  # geopandas is slow to import.

            self.area = Area(aoi, raster)
        self.box = self.area.box if self.area else raster.extent
        # GDAL uses an alpha band as the mask only if it is the last of two or four.
        by_alpha = raster.count in (2, 4) and raster.alpha_bands == [raster.count - 1]
        self.has_mask = raster.has_mask or (aoi is not None and not by_alpha and None in raster.nodata)
        with np.errstate(invalid="ignore"):
            self.blank = np.array([value or 0 for value in raster.nodata]).astype(raster.dtype)
        if None in raster.nodata:
            self.blank[raster.alpha_bands] = 0

    def touches(self, box: Box) -> bool:
        return self.area is None or self.area.touches(box)

    def mask(self, block: Block, box: Box) -> Block:
        """The block at `box`, blank and masked outside the area."""
        if self.area is None:
            return block
        inside = self.area.inside(box)
        pixels = block.pixels if inside.all() else np.where(inside[..., None], block.pixels, self.blank)
        return Block(pixels, None if not self.has_mask else inside if block.mask is None else inside & block.mask)
