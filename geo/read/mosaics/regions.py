"""One file's part in a mosaic, whatever format lists it."""

from dataclasses import dataclass, replace

from oto_tf.geometry import Box, Point

from ..handles import Options
from ..raster import Raster

Rectangle = tuple[float, ...]
"""Top, left, height and width, in pixels that need not be whole."""


@dataclass(frozen=True)
class Region:
    """One file's part in a raster.

    Attributes:
        name: The file; empty for the background of a nested VRT, which hides what lies below it.
        box: Where it shows, in the raster's pixels.
        offset: Where the file's own first pixel falls.
        bands: Pairs of a band of the raster and the file's band that it shows, from 0.
        nodata: A value that the mosaic takes for transparent in this file.
        copied: Whether its pixels arrive as they are stored. If not, its block grid is lost.
        opaque: Whether they are also pasted over all that lies below, on whole pixels.
        options: GDAL's open options for the file.
        located: False if only `name` and a bound on `box` are known, until `finding.locate` opens the file.
        redirected: Whether the mosaic changes its pixels, and so is read with the restored file in its place.
        stretch: If it is resampled, the scales of its rows and columns, and then their shifts.
        density: About how many of its pixels lie behind one of the raster's.
    """

    name: str
    box: Box
    offset: Point = (0, 0)
    bands: tuple[tuple[int, int], ...] = ()
    nodata: float | None = None
    copied: bool = True
    opaque: bool = False
    options: Options = ()
    located: bool = True
    redirected: bool = False
    stretch: tuple[float, ...] | None = None
    density: float = 1

    @property
    def restorable(self) -> bool:
        return self.copied or self.redirected

    @property
    def file_options(self) -> Options:
        """The options that open the file at its full resolution."""
        return tuple(option for option in self.options if option[0] != "OVERVIEW_LEVEL")

    @classmethod
    def whole(cls, raster: Raster, copied: bool = True) -> Region:
        bands = tuple((band, band) for band in raster.image_bands)
        return cls(raster.name, raster.extent, bands=bands, copied=copied, options=raster.options)

    @classmethod
    def placed(cls, name: str, source: Rectangle, target: Rectangle, resampling: str = "near") -> Region:
        """A rectangle of a file that is shown in a rectangle of a mosaic. It has no bands yet."""
        shift = target[0] - source[0], target[1] - source[1]
        same_scale = all(abs(a - b) < 0.01 for a, b in zip(source[2:], target[2:], strict=True))
        # The nearest neighbour turns a shift by part of a pixel into a whole one; other kernels blur it.
        sharp = all(abs(value - round(value)) < 0.001 for value in shift) or resampling.lower().startswith("near")
        top, left, height, width = target
        box = Box(*(round(edge) for edge in (top, left, top + height, left + width)))
        rows, columns = (-int((0.5 - value) // 1) for value in shift)
        return cls(name, box, (rows, columns), copied=same_scale and sharp and bool(name))

    def showing(self, file: Raster, mosaic: Raster, bound: Box) -> Region:
        """The same, with a tile's bands in their order. A grey tile shows in each colour."""
        bands = ((band, band if len(file.image_bands) > 1 else 0) for band in mosaic.image_bands)
        box = (self.box & bound if self.copied else bound) & mosaic.extent
        return replace(self, box=box, bands=tuple(pair for pair in bands if pair[1] < file.count))

    def in_file(self, box: Box) -> Box:
        """What it shows of a box of the raster, in the file's own pixels."""
        return (self.box & box).moved(-self.offset[0], -self.offset[1])
