"""A raster's stored pixels and its mask at any scale. GDAL takes them from its overviews, where it has some."""

from collections.abc import Callable
from typing import Any

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.io import DatasetReader
from rasterio.windows import Window

from oto_tf.geometry import Box

from ..errors import SourceError
from .access import cause_of, is_remote, likely_faults
from .failures import faults_raised, retried
from .hooks.reports import GDAL_ERRORS
from .raster import Raster

Shape = tuple[int, int]
_SMALLEST_SIDE = 256


def overview_shapes(raster: Raster) -> list[Shape]:
    """The shapes of a file's own overviews, and halves to fill in between and after them."""
    with raster.dataset() as dataset:
        count = 0 if raster.is_mosaic else len(dataset.overviews(1))
    levels = (Raster.open(raster.name, options=(*raster.options, ("OVERVIEW_LEVEL", str(n)))) for n in range(count))
    own, shapes = sorted({level.shape for level in levels} - {raster.shape}), [raster.shape]
    while own or max(shapes[-1]) > _SMALLEST_SIDE:
        half = -(-shapes[-1][0] // 2), -(-shapes[-1][1] // 2)
        shapes.append(own.pop() if own and max(own[-1]) >= 0.6 * max(half) else half)
    return shapes[1:]


def scaled_pixels(raster: Raster, shape: Shape, box: Box) -> np.ndarray:
    """The (height, width, bands) of a box of the raster, were it of this shape."""
    method = Resampling.nearest if ColorInterp.palette in raster.colours else Resampling.average
    pixels = np.empty((raster.count, *box.shape), raster.dtype)
    _read(raster, lambda dataset: dataset.read(window=_window(raster, shape, box), out=pixels, resampling=method))
    return pixels.transpose(1, 2, 0)


def scaled_mask(raster: Raster, shape: Shape, box: Box) -> np.ndarray:
    """The same for its mask, as booleans."""

    def read(dataset: DatasetReader) -> np.ndarray:
        bands = [1] if MaskFlags.per_dataset in dataset.mask_flag_enums[0] else list(dataset.indexes)
        return dataset.read_masks(bands, window=_window(raster, shape, box), out_shape=(len(bands), *box.shape))

    return _read(raster, read).any(axis=0)


def _window(raster: Raster, shape: Shape, box: Box) -> Window:
    top, left, bottom, right = (edge * raster.shape[at % 2] / shape[at % 2] for at, edge in enumerate(box))
    return Window(left, top, right - left, bottom - top)


def _read(raster: Raster, action: Callable[[DatasetReader], Any]) -> Any:
    def once() -> Any:
        try:
            with raster.dataset() as dataset, faults_raised(raster.traced):
                return action(dataset)
        except GDAL_ERRORS as error:
            faults = likely_faults(raster.name)
            raise SourceError(f"{raster.label} cannot be read; it may be {faults} ({cause_of(error)})") from None

    return retried(once, raster.is_mosaic or is_remote(raster.name))
