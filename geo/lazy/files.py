"""A file's pixels, stored or restored, as a dask array that lists no tasks until part of it is computed."""

from dataclasses import dataclass
from typing import Any

import dask.array
import numpy as np
import xarray
from dask.base import tokenize

from oto_tf.geometry import Box

from ..read import handles
from ..read.metadata.labels import label
from ..read.mosaics.warping import Resolution, warped
from ..read.random_access import with_random_access
from ..read.raster import SWATH, Raster, stamp_of
from ..read.sources.joining import joined
from ..read.sources.listing import Sources
from ..run.plan import Plan
from ..run.reading import read_restored, read_stored
from ..run.source import RestoredSource

_DEFAULT_SIDE = 1024


def open(
    source: Sources,
    *,
    masked: bool = False,
    chunk: int | None = None,
    crs: Any = None,
    resolution: Resolution | None = None,
    resampling: str | None = None,
) -> xarray.DataArray:
    """Opens a raster of any size as a lazy (band, y, x) array of its stored pixels, ready for `.oto.restore()`.

    Args:
        source: A path or URL that GDAL can read. A list, a folder, STAC items or a table of paths is a mosaic.
        masked: Whether to give floats with NaN wherever a mask, the alpha band or the nodata value hides a pixel.
        chunk: The side of a chunk in pixels.
        crs: A CRS to warp to, as in `geo.restore`. `.oto.restore()` then restores before the warp.
        resolution: The size of a pixel, as in `geo.restore`.
        resampling: gdalwarp's method for those two.

    Example:
        >>> lazy = open("mosaic.vrt").oto.restore()  # doctest: +SKIP
        >>> lazy.sel(x=slice(400_000, 400_500), y=slice(4_100_000, 4_099_500)).compute()  # doctest: +SKIP
    """
    # A VRT that is still open would go on showing the blocks of a file that has since been replaced.
    handles.forget_all()
    raster = with_random_access(Raster.open(warped(joined(source), crs, resolution, resampling)))
    data = Pixels(raster, masked).lazily(_DEFAULT_SIDE if chunk is None else chunk)
    with raster.dataset() as dataset:
        array = label(data, dataset)
    if masked:
        array.encoding["dtype"] = str(raster.dtype)
        if "_FillValue" in array.attrs:
            array.encoding["_FillValue"] = array.attrs.pop("_FillValue")
    # Most of xarray's operations drop an array's encoding, but keep that of its coordinates.
    array.encoding["source"] = array.coords[array.rio.grid_mapping].encoding["source"] = raster.name
    return array


@dataclass(frozen=True)
class Pixels:
    """An array-like for `dask.array.from_array`. It is one value in the graph, so each worker receives it once.

    Attributes:
        raster: The file.
        masked: Whether hidden pixels become NaN.
        restored: Its restored view; None for the stored pixels.
    """

    raster: Raster
    masked: bool
    restored: RestoredSource | None = None
    ndim = 3

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.raster.count, *self.raster.shape

    @property
    def dtype(self) -> np.dtype:
        return np.promote_types(self.raster.dtype, "float32") if self.masked else self.raster.dtype

    @property
    def token(self) -> str:
        """The prefix of its dask array's name. Any operation on that array changes the name."""
        if self.restored is None:
            return f"oto-open-{tokenize(self.raster.name, self.raster.stamp, self.masked)}"
        return f"oto-restore-{tokenize(identity_of(self.restored), self.masked)}"

    def lazily(self, side: int) -> dask.array.Array:
        chunks = self.raster.count, *chunk_shape(self.raster, self.raster.extent, side)
        name, meta = self.token + tokenize(chunks), np.empty((0, 0, 0), self.dtype)
        return dask.array.from_array(self, chunks, name, asarray=False, getitem=_read, meta=meta)


def chunk_shape(raster: Raster, box: Box, side: int) -> tuple[int, int]:
    """Square chunks, or whole rows for a raster in strips, where each square would decode the same rows again."""
    if raster.sequential and raster.shape[1] > side:
        return Plan.cover(box, side, raster.shape[1]).chunk[0], box.shape[1]
    return Plan.cover(box, side, SWATH).chunk


def identity_of(source: RestoredSource) -> tuple[Any, ...]:
    """Everything that determines a source's restored pixels, for dask's token."""
    stamps = [(name, stamp_of(name)) for name in dict.fromkeys(region.name for region in source.regions)]
    model = source.model if isinstance(source.model, str) else source.model.digest
    return source.raster.name, source.raster.stamp, repr(stamps), repr(source.codec), model


def _read(pixels: Pixels, index: tuple[slice, slice, slice]) -> np.ndarray:
    raster, box = pixels.raster, Box(index[1].start, index[2].start, index[1].stop, index[2].stop)
    block = read_stored(raster, box) if pixels.restored is None else read_restored(pixels.restored, box)
    values = np.ma.filled(raster.masked(block).astype(pixels.dtype), np.nan) if pixels.masked else block.pixels
    return np.array(values.transpose(2, 0, 1), order="C")
