"""Rasters lined up pixel for pixel, so that they can be scored and compared a window at a time."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import PurePath

import numpy as np
from rasterio.enums import ColorInterp

from oto_tf.geometry import Box, Point
from oto_tf.metrics.arrays import Window, default_peak

from ...errors import SourceError
from ...redaction import redact
from .. import handles
from ..raster import BITS_TAG, Raster

Source = str | os.PathLike[str]
_CACHE_BYTES = 256 * 2**20


@dataclass(frozen=True)
class View:
    """A rectangle of a raster's first bands. Any later bands are alpha. A palette reads as its three colours."""

    raster: Raster
    bands: int
    palette: np.ndarray | None
    shape: tuple[int, int]
    origin: Point = (0, 0)

    @classmethod
    def open(cls, source: Source, bands: Sequence[int] | None = None) -> View:
        """All of a raster. `bands` count from 1; the default is all but alpha."""
        raster, palette = Raster.open(source), None
        indexes = [band - 1 for band in bands] if bands else raster.image_bands
        if not indexes or not set(indexes) <= set(range(raster.count)):
            raise SourceError(f"{raster.label} has {raster.count} band(s), counted from 1. Received: bands={bands}")
        if raster.dtype.kind == "c":
            raise SourceError(f"{raster.label} must hold real numbers. Received: {raster.dtype}")
        if raster.colours == (ColorInterp.palette,):
            with raster.dataset() as dataset:
                palette = np.array(list(dataset.colormap(1).values()), "uint8")
        return cls(
            raster.select(indexes + raster.alpha_bands), len(indexes) if palette is None else 3, palette, raster.shape
        )

    @property
    def name(self) -> str:
        return PurePath(self.raster.label).name

    @property
    def dtype(self) -> np.dtype:
        return self.raster.dtype if self.palette is None else self.palette.dtype

    def tags(self, band: int = 0, domain: str | None = None) -> dict[str, str]:
        with self.raster.dataset() as dataset:
            return dataset.tags(band, domain)

    def peak(self, *others: View) -> float:
        """The span of values that the file's bit depth allows, to score these others against it."""
        bits = self.tags((self.raster.indexes or (1,))[0], "IMAGE_STRUCTURE").get("NBITS", self.tags().get(BITS_TAG))
        if self.dtype.kind == "f" or self.dtype.itemsize > 2:
            raise SourceError(f"{self.name} holds {self.dtype}, which has no natural peak. Give --peak.")
        of_type = default_peak(np.empty(0, self.dtype), *(other.dtype for other in others))
        return 2.0 ** int(bits) - 1 if bits and self.palette is None else of_type

    def read(self, window: Window) -> np.ma.MaskedArray:
        """The (height, width, bands) pixels of a window, with nodata, transparency and NaN masked."""
        rows, columns = window
        box = Box(rows.start, columns.start, rows.stop, columns.stop).moved(*self.origin)
        pixels = self.raster.masked(self.raster.read(box))
        if self.palette is None:
            return pixels[..., : self.bands]
        rgba = self.palette.take(pixels.data[..., 0], axis=0, mode="clip")
        return np.ma.array(rgba[..., :3], mask=(np.ma.getmaskarray(pixels) | (rgba[..., 3:] == 0)).repeat(3, 2))


@contextmanager
def open_views(*sources: Source, bands: Sequence[int] | None = None) -> Iterator[list[View]]:
    """Opens rasters on the area that they share. `bands` count from 1; the default is all but alpha.

    Georeferenced rasters on one pixel grid line up by their coordinates, so one may be a crop of another.
    Any others must have the same size.
    """
    with handles.session(_CACHE_BYTES):
        views = [View.open(source, bands) for source in sources]
        corners = np.array([_corner(view, views[0]) for view in views])
        start, stop = corners.max(0), (corners + [view.shape for view in views]).min(0)
        if np.any(stop <= start):
            raise SourceError(f"The rasters do not overlap. Received: {', '.join(map(redact, sources))}")
        shape, origins = tuple((stop - start).tolist()), (start - corners).tolist()
        yield [replace(view, shape=shape, origin=tuple(origin)) for view, origin in zip(views, origins, strict=True)]


def _corner(view: View, first: View) -> tuple[int, int]:
    """The (row, column) in the first raster of this one's first pixel."""
    if view.bands != first.bands:
        raise SourceError(f"{first.name} has {first.bands} band(s) to compare, but {view.name} has {view.bands}.")
    (transform, crs), (first_transform, first_crs) = view.raster.georeferencing(), first.raster.georeferencing()
    if transform.is_identity or first_transform.is_identity:
        if view.shape == first.shape:
            return 0, 0
    else:
        points = np.array([(0, view.shape[1], 0), (0, 0, view.shape[0]), (1, 1, 1)])
        to_map, first_to_map = (np.reshape(tuple(each), (3, 3)) for each in (transform, first_transform))
        shifts = (np.linalg.solve(first_to_map, to_map @ points) - points).T
        # Formats write one CRS in different ways, so the CRSs may differ if the corners have the same coordinates.
        shift = np.zeros(3) if crs and first_crs and crs != first_crs else shifts[0].round()
        if np.allclose(shifts, shift, rtol=0, atol=0.05):
            return round(shift[1]), round(shift[0])
    sizes = (f"{each.raster.label} ({each.shape[1]} x {each.shape[0]})" for each in (first, view))
    raise SourceError(f"{' and '.join(sizes)} are not on the same pixel grid.")
