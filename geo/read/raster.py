"""A source raster: its properties, and its pixels with their masks."""

import os
from collections.abc import Hashable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from affine import Affine
from rasterio.crs import CRS
from rasterio.dtypes import dtype_rev, typename_fwd
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.io import DatasetReader

from oto_tf.geometry import Box, round_up
from oto_tf.pixels import MAX_BANDS

from ..errors import SourceError
from ..limits import MAX_BLOCK_BYTES, MAX_BLOCK_PIXELS, MAX_PIXELS
from ..redaction import public_name
from . import handles
from .access import cause_of, gdal_name, is_remote, likely_faults
from .documents import Document
from .failures import faults_raised, lost_metadata_raised, retried
from .hooks.reports import GDAL_ERRORS
from .prj import crs_of
from .silent_formats import MOSAIC_DRIVERS, hides_failed_requests
from .truncation import check_whole

SWATH = 4096
"""Tiled rasters are processed in columns this wide, so that the cache does not grow with their width."""
BITS_TAG = "SOURCE_NBITS"
"""Records that the samples use fewer bits than their data type has."""
_MIN_CACHE, _WIDE_CACHE, _MAX_CACHE = 64 * 2**20, 192 * 2**20, 4 * 2**30
_SMALL_BLOCK = 512


class Block(NamedTuple):
    """Pixels as (height, width, bands), and the raster's own mask as (height, width) booleans if it has one."""

    pixels: np.ndarray
    mask: np.ndarray | None


@dataclass(frozen=True)
class Raster:
    """A picklable description of a raster. It holds no open file.

    Attributes:
        name: The name that GDAL opens. It may hold a secret, so messages use `label`.
        stamp: Changes when a local file does.
        shape: Height and width.
        dtype: The data type of all bands.
        colours: Each band's colour interpretation.
        nodata: Each band's nodata value.
        has_mask: Whether it has a mask other than its alpha band and its nodata values.
        block_shape: The unit in which it is decoded.
        driver: GDAL's name for its format.
        in_mosaic: Whether it is opened as a source of a VRT, without its own georeferencing.
        indexes: The file's bands that it reads, counted from 1; None for all.
        options: GDAL's open options.
        traced: Whether it, or a file that it shows, is remote and in a format that hides a failed request.
    """

    name: str
    stamp: Hashable
    shape: tuple[int, int]
    dtype: np.dtype
    colours: tuple[ColorInterp, ...]
    nodata: tuple[float | None, ...]
    has_mask: bool
    block_shape: tuple[int, int]
    driver: str
    in_mosaic: bool = False
    indexes: tuple[int, ...] | None = None
    options: handles.Options = ()
    traced: bool = False

    @classmethod
    def open(cls, source: str | os.PathLike[str], in_mosaic: bool = False, options: handles.Options = ()) -> Raster:
        """Describes a path or URL, or says why it cannot be used."""
        name = gdal_name(source)
        return retried(lambda: cls._describe(name, in_mosaic, options), is_remote(name))

    @classmethod
    def _describe(cls, name: str, in_mosaic: bool, options: handles.Options) -> Raster:
        stamp = stamp_of(name)
        with handles.borrow(name, stamp, in_mosaic, options) as dataset, lost_metadata_raised(name):
            _check(dataset)
            plain = ([MaskFlags.all_valid], [MaskFlags.nodata], [MaskFlags.per_dataset, MaskFlags.alpha])
            has_mask = any(list(flags) not in plain for flags in dataset.mask_flag_enums)
            dtype = _dtype(dataset)
            layout = dataset.shape, dtype, dataset.colorinterp, dataset.nodatavals, has_mask, dataset.block_shapes[0]
            traced = hides_failed_requests(name, dataset)
            return cls(name, stamp, *layout, dataset.driver, in_mosaic, None, options, traced)

    def select(self, bands: list[int]) -> Raster:
        """A raster of only these bands of the file, counted from 0."""
        colours, nodata = tuple(self.colours[band] for band in bands), tuple(self.nodata[band] for band in bands)
        return replace(self, colours=colours, nodata=nodata, indexes=tuple(band + 1 for band in bands))

    def without_nodata(self) -> Raster:
        return replace(self, nodata=(None,) * self.count)

    def __repr__(self) -> str:
        return f"Raster({self.label!r})"

    @property
    def label(self) -> str:
        return self.name.label if isinstance(self.name, Document) else public_name(self.name).removeprefix("/vsicurl/")

    @property
    def is_mosaic(self) -> bool:
        """Whether it shows other files, and stores no pixels of its own."""
        return self.driver in MOSAIC_DRIVERS

    @property
    def extent(self) -> Box:
        return Box.of_shape(self.shape)

    @property
    def count(self) -> int:
        return len(self.colours)

    @property
    def gdal_type(self) -> str:
        return str(typename_fwd[dtype_rev[self.dtype.name]])

    @property
    def pixel_bytes(self) -> int:
        return self.count * self.dtype.itemsize

    @property
    def alpha_bands(self) -> list[int]:
        return [band for band, colour in enumerate(self.colours) if colour == ColorInterp.alpha]

    @property
    def image_bands(self) -> list[int]:
        return [band for band, colour in enumerate(self.colours) if colour != ColorInterp.alpha]

    @property
    def may_be_masked(self) -> bool:
        has_nodata = any(value is not None for value in self.nodata)
        return self.has_mask or has_nodata or bool(self.alpha_bands) or self.dtype.kind == "f"

    @property
    def is_stream(self) -> bool:
        """Whether it can only be decoded from its start."""
        return self.driver in ("JPEG", "PNG")

    @property
    def sequential(self) -> bool:
        """Whether it is decoded in whole rows, so that reading must go from the top down."""
        return self.block_shape[1] >= self.shape[1]

    @property
    def swath(self) -> int:
        """The width of the columns in which to process it. Blocks on their edges are decoded twice."""
        height, width = self.block_shape
        if self.sequential:
            return max(self.shape[1], SWATH)
        if width <= _SMALL_BLOCK:
            return SWATH
        return min(max(_WIDE_CACHE // (4 * height * self.pixel_bytes), SWATH), 4 * SWATH)

    def cache_for(self, rows: int) -> int:
        """The bytes of block cache with which chunks of this height decode each block once."""
        height, width = self.block_shape
        width = min(self.swath + 2 * width, round_up(self.shape[1], width))
        needed = (2 * rows + 2 * height + 256) * width * (self.pixel_bytes + self.has_mask)
        return min(max(needed, _MIN_CACHE), _MAX_CACHE)

    def dataset(self) -> AbstractContextManager[DatasetReader]:
        """The open dataset, for this thread alone while the context lasts."""
        return handles.borrow(self.name, self.stamp, self.in_mosaic, self.options)

    def georeferencing(self) -> tuple[Affine, CRS | None]:
        with self.dataset() as dataset:
            return dataset.transform, crs_of(dataset)

    def read(self, box: Box) -> Block:
        """The pixels of a box, or a SourceError. Nothing is ever filled in."""
        return retried(lambda: self._read(box), self.is_mosaic or is_remote(self.name))

    def _read(self, box: Box) -> Block:
        pixels = np.empty((*box.shape, self.count), self.dtype)
        try:
            with self.dataset() as dataset:
                masks = [1] if MaskFlags.per_dataset in dataset.mask_flag_enums[0] else self.indexes
                with faults_raised(self.traced):
                    for piece in self._pieces(box):
                        dataset.read(
                            self.indexes, window=_window(piece), out=pixels[piece.within(box)].transpose(2, 0, 1)
                        )
                    mask = dataset.read_masks(masks, window=_window(box)).any(axis=0) if self.has_mask else None
                return Block(pixels, mask)
        except GDAL_ERRORS as error:
            raise SourceError(
                f"{self.label} cannot be read; it may be {likely_faults(self.name)} ({cause_of(error)})"
            ) from None

    def _pieces(self, box: Box) -> list[Box]:
        """Asked for several tiles of a JPEG 2000, GDAL fetches them in its own threads; asked for one, in ours."""
        if self.driver != "JP2OpenJPEG" or not is_remote(self.name):
            return [box]
        height, width = self.block_shape
        tiles = Box(box.top // height * height, box.left // width * width, box.bottom, box.right).tiles(height, width)
        return [tile & box for tile in tiles]

    def read_image(self, box: Box) -> tuple[np.ndarray, np.ndarray | None]:
        return self.image_of(self.read(box))

    def image_of(self, block: Block) -> tuple[np.ndarray, np.ndarray | None]:
        """The bands that are not alpha, and where they are valid as (height, width, 1 or bands); None if all are."""
        bands = self.image_bands
        leading = bands == list(range(len(bands)))
        image = block.pixels[..., : len(bands)] if leading else block.pixels[..., bands]
        tests = [block.pixels[..., band, None] != 0 for band in self.alpha_bands]
        if block.mask is not None:
            tests.append(block.mask[..., None])
        if self.dtype.kind == "f":
            tests.append(np.isfinite(image))
        if (is_nodata := self.is_nodata(image, bands)) is not None:
            tests.append(~is_nodata)
        valid = None
        for test in tests:
            if not test.all():
                valid = test if valid is None else valid & test
        return image, valid

    def masked(self, block: Block) -> np.ma.MaskedArray:
        """All bands of a block, with the image bands masked where they are not valid."""
        if (valid := self.image_of(block)[1]) is None:
            return np.ma.array(block.pixels)
        mask = np.zeros(block.pixels.shape, bool)
        mask[..., self.image_bands] = ~valid
        return np.ma.array(block.pixels, mask=mask)

    def is_nodata(self, pixels: np.ndarray, bands: list[int]) -> np.ndarray | None:
        """Where these bands' pixels equal their nodata values; None if they have none."""
        values = [self.nodata[band] for band in bands]
        if all(value is None for value in values):
            return None
        if len(set(values)) == 1 and (value := values[0]) is not None:
            return pixels == (int(value) if self.dtype.kind in "iu" and value % 1 == 0 else value)
        return pixels == np.array([np.nan if value is None else value for value in values])


def _dtype(dataset: DatasetReader) -> np.dtype:
    return np.dtype("complex64" if dataset.dtypes[0] == "complex_int16" else dataset.dtypes[0])


def _window(box: Box) -> tuple[tuple[int, int], tuple[int, int]]:
    return (box.top, box.bottom), (box.left, box.right)


def stamp_of(name: str) -> Hashable:
    """A local file's size and modification time; None for any other source."""
    try:
        status = Path(name).stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns


def _check(dataset: DatasetReader) -> None:
    name = dataset.name
    if not dataset.count:
        parts = f" Name one of its parts, such as {dataset.subdatasets[0]}" if dataset.subdatasets else ""
        raise SourceError(f"{name} has no raster bands of its own.{parts}")
    if dataset.count > MAX_BANDS:
        raise SourceError(f"{name} has {dataset.count:,} bands; the limit is {MAX_BANDS}.")
    if dataset.height * dataset.width > MAX_PIXELS:
        raise SourceError(f"{name} has {dataset.height * dataset.width:,} pixels; the limit is {MAX_PIXELS:,}.")
    if len(set(dataset.dtypes)) > 1:
        raise SourceError(f"{name} mixes the data types {', '.join(sorted(set(dataset.dtypes)))}; a GeoTIFF has one.")
    height, width = dataset.block_shapes[0]
    if height * width > MAX_BLOCK_PIXELS or height * width * dataset.count * _dtype(dataset).itemsize > MAX_BLOCK_BYTES:
        raise SourceError(
            f"{name} is stored in blocks of {width:,} x {height:,} px, each decoded whole; the limit is "
            f"{MAX_BLOCK_PIXELS:,} pixels or 1 GiB. Copy it with gdal_translate -co TILED=YES."
        )
    check_whole(dataset)
