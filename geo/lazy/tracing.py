"""Tracing an array back to a window of its source file, and restoring it from there.

The file has what a slice lacks: the pixels around it, the other bands, and each tile's own tables. Every value is
compared with the file's before it is replaced, so an edited array is refused and never overwritten.
"""

from dataclasses import dataclass, replace
from typing import Any

import dask
import dask.array
import numpy as np
import xarray
from dask.base import tokenize

from oto_tf.errors import ArgumentError
from oto_tf.geometry import Box

from ..read.access import no_georeferencing_warning
from ..read.raster import Raster
from ..redaction import redact
from ..run.blocks import off_nodata
from ..run.reading import read_restored, read_stored
from ..run.source import RestoredSource
from .files import chunk_shape, identity_of

_SAMPLE_SIDE = 64
_SAMPLE_PLACES = ((0, 0), (0.5, 0.5), (0.25, 0.75), (0.75, 0.25), (1, 1))
_ON_GRID = 0.05


class MismatchError(ArgumentError):
    """An array's values cannot be traced to a file, so its codec is not known."""

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


@dataclass(frozen=True)
class Placement:
    """Where an array lies in a file.

    Attributes:
        box: Its window in the file.
        steps: For its rows and its columns, 1, or -1 where it is reversed.
        bands: The file's band, from 0, for each of its own.
        fill: The value, besides NaN, of a pixel that the user has clipped away.
        nodata: Whether `fill` is the array's nodata value.
    """

    box: Box
    steps: tuple[int, int] = (1, 1)
    bands: tuple[int, ...] = ()
    fill: float = 0
    nodata: bool = False

    def is_whole(self, raster: Raster) -> bool:
        return (self.box, self.steps, self.bands) == (raster.extent, (1, 1), (*range(raster.count),))

    def upright(self, data: Any) -> Any:
        """Flips the data into the file's direction, or back again."""
        return data if self.steps == (1, 1) else data[..., :: self.steps[0], :: self.steps[1]]

    def lazy_data(self, image: xarray.DataArray, chunks: tuple[Any, ...]) -> dask.array.Array:
        """The array's data, upright, and in these chunks unless it has its own."""
        return self.upright((image if image.chunks else image.chunk(dict(zip(image.dims, chunks, strict=True)))).data)

    def restore(self, image: xarray.DataArray, source: RestoredSource, side: int) -> dask.array.Array:
        shape = chunk_shape(source.raster, self.box, side)
        # Leading dimensions stay whole: they all show the same file, which is then restored once.
        chunks = (-1,) * (image.ndim - 2) + shape
        data = self.lazy_data(image, chunks)
        # Rechunking lists a task for every chunk, so chunks that are of about the right size stay.
        spans = (
            own if best // 2 <= max(own) <= best else best for own, best in zip(data.chunks[-2:], shape, strict=True)
        )
        data = data.rechunk((*chunks[:-2], *spans))
        starts = tuple(np.cumsum((first, *own)) for first, own in zip(self.box.corner, data.chunks[-2:], strict=True))
        token = tokenize(identity_of(source), repr(self), data.name)
        shared = dask.delayed(
            _SharedInputs(source.narrowed(self.box), self, starts), f"oto-source-{token}", traverse=False
        )
        restored = dask.array.map_blocks(_restore_chunk, data, shared, name=f"oto-restore-{token}", meta=data._meta)
        return self.upright(restored)

    def differences(self, values: np.ndarray, stored: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where (..., band, y, x) values are the file's, and where they are neither that nor masked."""
        same, blank = values == stored, values == self.fill
        if values.dtype.kind == "f":
            blank |= np.isnan(values)
        return same, ~(same | blank)

    def fits(self, values: np.ndarray, stored: np.ndarray) -> np.ndarray:
        """For each band of (..., band, y, x) values, which bands of the file's (y, x, band) pixels it could be."""
        others = (*range(values.ndim - 3), -2, -1)
        return np.stack([~self.differences(values, band)[1].any(others) for band in stored.transpose(2, 0, 1)], 1)


def has_nodata_of(raster: Raster, image: xarray.DataArray) -> bool:
    """Whether the array marks nothing as missing that the file does not."""
    return _nodata(image) is None or set(raster.nodata) == {_nodata(image)}


def _nodata(image: xarray.DataArray) -> float | None:
    nodata = image.rio.nodata
    return None if nodata is None or np.isnan(nodata) else float(nodata)


def placement_on(raster: Raster, image: xarray.DataArray) -> Placement | None:
    """The window that the array's coordinates name; None unless they are those of adjacent pixels of the file."""
    transform, _ = raster.georeferencing()
    y, x = image.dims[-2:]
    if {"row", "column"} <= set(image.coords):
        rows, columns = image["row"].to_numpy(), image["column"].to_numpy()
    elif {"yc", "xc"} <= set(image.coords):
        # rioxarray's coordinates for a rotated grid.
        xs, ys = image["xc"].to_numpy(), image["yc"].to_numpy()
        rows, columns = (~transform @ (xs[:, 0], ys[:, 0]))[1] - 0.5, (~transform @ (xs[0], ys[0]))[0] - 0.5
    elif y in image.coords and x in image.coords and transform.b == transform.d == 0:
        rows = (image[y].to_numpy() - transform.f) / transform.e - 0.5
        columns = (image[x].to_numpy() - transform.c) / transform.a - 0.5
    else:
        with no_georeferencing_warning():
            own = image.rio.transform()
        left, top = ~transform @ (own.c, own.f)
        rows, columns = top + np.arange(image.shape[-2]), left + np.arange(image.shape[-1])
    steps = tuple(1 if places[-1] >= places[0] else -1 for places in (rows, columns))
    for places, step in zip((rows, columns), steps, strict=True):
        if not np.allclose(places, np.round(places[0]) + step * np.arange(len(places)), rtol=0, atol=_ON_GRID):
            return None
    box = Box.of_shape(image.shape[-2:]).moved(round(rows.min()), round(columns.min()))
    return Placement(box, (steps[0], steps[1]))


def trace(raster: Raster, image: xarray.DataArray) -> Placement:
    """Finds the window from the coordinates and the bands from a small sample, which also confirms both."""
    place = placement_on(raster, image)
    if place is None or place.box & raster.extent != place.box:
        raise _refusal(raster, "is not a window on the pixel grid of", "resampled, strided, padded or reprojected")
    nodata = _nodata(image)
    place = replace(place, fill=nodata or 0, nodata=nodata is not None)
    ends = {dim: [0, -1] for dim in image.dims[:-3] if image.sizes[dim] > 2}
    variable, fits = place.upright(image.variable), np.ones((image.shape[-3], raster.count), bool)
    for down, across in _SAMPLE_PLACES:
        height, width = (max(length - _SAMPLE_SIDE, 0) for length in place.box.shape)
        part = Box(0, 0, _SAMPLE_SIDE, _SAMPLE_SIDE).moved(place.box.top, place.box.left)
        part = part.moved(int(down * height), int(across * width)) & place.box
        values = variable[..., *part.within(place.box)].isel(ends).to_numpy()
        fits &= place.fits(values, read_stored(raster, part).pixels)
        if (fits.sum(axis=1) <= 1).all() and len(np.unique(values)) > 2:
            break
    labels = image[image.dims[-3]].to_numpy()
    numbered = image.dims[-3] in image.coords and labels.dtype.kind in "iu"
    hints = labels - 1 if numbered else np.arange(len(labels))
    return replace(place, bands=_bands(raster, fits, hints))


def _bands(raster: Raster, fits: np.ndarray, hints: Any) -> tuple[int, ...]:
    """The file's band for each of the array's: the hinted one, if it fits."""
    if not fits.any(axis=1).all():
        raise _edited(raster)
    return tuple(int(h if h in np.flatnonzero(row) else row.argmax()) for h, row in zip(hints, fits, strict=True))


@dataclass(frozen=True)
class _SharedInputs:
    """The inputs of all chunks, as one value of the graph. `starts` are the chunks' rows and columns in the file."""

    source: RestoredSource
    place: Placement
    starts: tuple[np.ndarray, ...]


def _restore_chunk(values: np.ndarray, inputs: _SharedInputs, block_id: tuple[int, ...] = ()) -> np.ndarray:
    source, raster, place = inputs.source, inputs.source.raster, inputs.place
    corner = (int(starts[index]) for starts, index in zip(inputs.starts, block_id[-2:], strict=True))
    box = Box.of_shape(values.shape[-2:]).moved(*corner)
    pixels, bands = read_stored(raster, box).pixels, place.bands
    same, edited = place.differences(values, pixels[..., bands].transpose(2, 0, 1))
    if edited.any():
        # Samples that were blank or grey could not tell the bands apart.
        bands = _bands(raster, place.fits(values, pixels), bands)
        same = values == pixels[..., bands].transpose(2, 0, 1)
    if not same.all():
        # In a pixel that was clipped away, a band may equal the file's by chance.
        same &= (same & (values != place.fill)).any(axis=-3, keepdims=True) | same.all(axis=-3, keepdims=True)
    if not same.any():
        return values
    restored = read_restored(source, box).pixels[..., bands]
    if place.nodata:
        same &= values != place.fill
        marked = replace(raster, colours=raster.colours[:1] * len(bands), nodata=(place.fill,) * len(bands))
        restored = off_nodata(marked, restored, pixels[..., bands])
    restored = restored.transpose(2, 0, 1)
    if values.dtype.kind != "f" and not np.can_cast(restored.dtype, values.dtype):
        restored = restored.clip(np.iinfo(values.dtype).min, np.iinfo(values.dtype).max)
    return np.where(same, restored.astype(values.dtype, copy=False), values)


def _edited(raster: Raster) -> MismatchError:
    return _refusal(raster, "does not hold the values of", "rescaled, edited or stacked with other files")


def _refusal(raster: Raster, relation: str, causes: str) -> MismatchError:
    return MismatchError(
        f"The array {relation} {raster.label}, so that file's codec does not fit it: it was {causes}, or the file has "
        "changed. Restore first, and change it afterwards."
    )
