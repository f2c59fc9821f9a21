"""Rasters lined up pixel for pixel, so that they can be scored and compared a window at a time."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import PurePath

import numpy as np
import rasterio
from rasterio.enums import ColorInterp
from rasterio.errors import NodataShadowWarning

from oto_tf.codecs.jpeg_forensics import find_jpeg
from oto_tf.codecs.jpeg_search import SAMPLE_GRID
from oto_tf.metrics.arrays import Window, default_peak

from ...geometry import Box, sample_boxes
from ..errors import SourceError
from ..redaction import redact
from .access import GDAL_ERRORS, cause_of, open_raster, settings
from .handles import cache_of
from .raster import BITS_TAG
from .truncation import check_whole

Source = str | os.PathLike[str]
_CACHE_BYTES = 256 * 2**20


@dataclass(frozen=True)
class View:
    """Some bands of a rectangle of an open raster. A palette reads as its colours."""

    dataset: rasterio.DatasetReader
    indexes: tuple[int, ...]
    shape: tuple[int, int]
    origin: tuple[int, int] = (0, 0)

    @property
    def name(self) -> str:
        return PurePath(redact(self.dataset.name)).name

    @property
    def bands(self) -> int:
        return 3 if self._has_palette else len(self.indexes)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype("uint8" if self._has_palette else self.dataset.dtypes[self.indexes[0] - 1])

    def peak(self, *others: "View") -> float:
        """The span of values that the file's bit depth allows, to score these others against it."""
        bits = self.dataset.tags(self.indexes[0], ns="IMAGE_STRUCTURE").get("NBITS", self.dataset.tags().get(BITS_TAG))
        if self.dtype.kind == "f" or self.dtype.itemsize > 2:
            raise SourceError(f"{self.name} holds {self.dtype}, which has no natural peak. Give --peak.")
        of_type = default_peak(np.empty(0, self.dtype), *(other.dtype for other in others))
        return 2.0 ** int(bits) - 1 if bits and not self._has_palette else of_type

    def earlier_loss(self, *, search_pixels: bool = True) -> str | None:
        """How an image that should be clean shows that it has been compressed with loss, if it does."""
        structure = self.dataset.tags(ns="IMAGE_STRUCTURE")
        if structure.get("COMPRESSION", self.dataset.driver) in ("JPEG", "YCbCr JPEG"):
            return "stored as JPEG"
        if structure.get("COMPRESSION_REVERSIBILITY") == "LOSSY":
            return "stored with loss"
        if not search_pixels or self.dtype != np.uint8:
            return None
        extent = Box.of_shape(self.shape)
        windows = (self.read(box.within(extent)) for box in sample_boxes(extent, SAMPLE_GRID)[:4])
        found = find_jpeg([window.data for window in windows if not np.ma.is_masked(window)])
        return None if found is None else f"once JPEG of quality {found[0].quality}"

    def warn_unless_clean(self) -> None:
        if sign := self.earlier_loss():
            warnings.warn(
                f"{self.name} is no clean original ({sign}). Removing its own artifacts counts as an error, so the "
                "gain against it is too low, and may be negative.",
                stacklevel=2,
            )

    @property
    def _has_palette(self) -> bool:
        return self.dataset.colorinterp == (ColorInterp.palette,)

    def read(self, window: Window) -> np.ma.MaskedArray:
        """The (height, width, bands) pixels of a window, with nodata, transparency and NaN masked."""
        spans = [(start + part.start, start + part.stop) for start, part in zip(self.origin, window, strict=True)]
        try:
            # Threads misread some VRTs: see `handles.borrow`.
            with settings(one_thread=self.dataset.driver == "VRT"):
                pixels = self.dataset.read(self.indexes, window=tuple(spans), masked=True).transpose(1, 2, 0)
        except GDAL_ERRORS as error:
            raise SourceError(f"{self.name} cannot be read; it may be damaged ({cause_of(error)})") from None
        if self._has_palette:
            colours = np.array(list(self.dataset.colormap(1).values()), "uint8")
            rgba = colours.take(pixels.data[..., 0], axis=0, mode="clip")
            return np.ma.array(rgba[..., :3], mask=(np.ma.getmaskarray(pixels) | (rgba[..., 3:] == 0)).repeat(3, 2))
        return np.ma.masked_invalid(pixels, copy=False)


@contextmanager
def open_views(*sources: Source, bands: Sequence[int] | None = None) -> Iterator[list[View]]:
    """Opens rasters on the area that they share. `bands` count from 1; the default is all but alpha.

    Georeferenced rasters on one pixel grid line up by their coordinates, so one may be a crop of another.
    Any others must have the same size.
    """
    with ExitStack() as stack:
        stack.enter_context(cache_of(_CACHE_BYTES))
        stack.enter_context(settings())
        stack.enter_context(warnings.catch_warnings(action="ignore", category=NodataShadowWarning))
        views = [whole_view(stack.enter_context(open_raster(source)), bands) for source in sources]
        corners = np.array([_corner(view, views[0]) for view in views])
        start, stop = corners.max(0), (corners + [view.shape for view in views]).min(0)
        if np.any(stop <= start):
            raise SourceError(f"The rasters do not overlap. Received: {', '.join(map(redact, sources))}")
        shape, origins = tuple((stop - start).tolist()), (start - corners).tolist()
        yield [replace(view, shape=shape, origin=tuple(origin)) for view, origin in zip(views, origins, strict=True)]


def whole_view(dataset: rasterio.DatasetReader, bands: Sequence[int] | None) -> View:
    """All of an open raster, in these bands or else all but alpha."""
    check_whole(dataset)
    name = redact(dataset.name)
    indexes = bands or [band for band in dataset.indexes if dataset.colorinterp[band - 1] != ColorInterp.alpha]
    if not indexes or not set(indexes) <= set(dataset.indexes):
        raise SourceError(f"{name} has {dataset.count} band(s), counted from 1. Received: bands={indexes}")
    dtypes = sorted({dataset.dtypes[band - 1] for band in indexes})
    if len(dtypes) > 1 or "complex" in dtypes[0]:
        raise SourceError(f"{name} must hold real numbers of one data type. Received: {', '.join(dtypes)}")
    return View(dataset, tuple(indexes), dataset.shape)


def _corner(view: View, first: View) -> tuple[int, int]:
    """The (row, column) in the first raster of this one's first pixel."""
    ours, theirs = view.dataset, first.dataset
    if view.bands != first.bands:
        raise SourceError(f"{first.name} has {first.bands} band(s) to compare, but {view.name} has {view.bands}.")
    if ours.transform.is_identity or theirs.transform.is_identity:
        if ours.shape == theirs.shape:
            return 0, 0
    else:
        points = np.array([(0, ours.width, 0), (0, 0, ours.height), (1, 1, 1)])
        to_map, first_to_map = (np.reshape(tuple(dataset.transform), (3, 3)) for dataset in (ours, theirs))
        shifts = (np.linalg.solve(first_to_map, to_map @ points) - points).T
        # Formats spell one CRS in different ways, so two may differ if the corners have the same numbers.
        shift = np.zeros(3) if ours.crs and theirs.crs and ours.crs != theirs.crs else shifts[0].round()
        if np.allclose(shifts, shift, rtol=0, atol=0.05):
            return round(shift[1]), round(shift[0])
    sizes = (f"{redact(dataset.name)} ({dataset.width} x {dataset.height})" for dataset in (theirs, ours))
    raise SourceError(f"{' and '.join(sizes)} are not on the same pixel grid.")
