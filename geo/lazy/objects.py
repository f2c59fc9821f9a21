"""Restoring xarray's objects: which dimension is which, where the values came from, and what the result keeps."""

import os
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import dask.array
import xarray
from rioxarray.exceptions import MissingSpatialDimensionError

from oto_tf.codecs import Codec, parse
from oto_tf.errors import ArgumentError
from oto_tf.geometry import Box
from oto_tf.inference.models import Model, ModelLike, resolve

from ..errors import SourceError
from ..read.hooks.wrappers import is_plain_rioxarray_read
from ..read.mosaics.finding import find_regions
from ..read.random_access import with_random_access
from ..read.raster import SWATH, Raster
from ..run.plan import Plan
from ..run.reading import side_for
from ..run.source import RestoredSource
from . import own_values
from .files import Pixels
from .tracing import MismatchError, has_nodata_of, placement_on, trace

_BAND_NAMES = ("band", "bands", "channel", "channels", "rgb", "variable")
_TIME_NAMES = ("time", "t", "date", "year")
# With these keys the result would be mistaken for the file's stored pixels.
_STALE_ENCODING = ("source", "preferred_chunks")


@dataclass(frozen=True)
class Request:
    """The accessor's arguments, checked once."""

    model: Model | str
    codec: Codec | None
    source: str | None
    side: int

    @classmethod
    def of(cls, model: ModelLike, codec: Codec | str | None, source: Any, chunk: int | None) -> Request:
        chosen = resolve(model)
        side = side_for(chosen) if chunk is None else chunk
        Plan.cover(Box(0, 0, 1, 1), side, SWATH)  # Refuses a bad side before dask sees it.
        return cls(chosen, None if codec is None else parse(codec), source and os.fspath(source), side)


def restore_array(array: xarray.DataArray, request: Request) -> xarray.DataArray:
    if array.dtype.kind not in "uif" or not array.size:
        raise ArgumentError(f"An image is numbers, and not empty. Received: shape={array.shape}, dtype={array.dtype}")
    spatial = _spatial_dims(array)
    band = _band_dim(array, spatial)
    image = array if band in array.dims else _chunked(array, request.side).expand_dims(band)
    if image.dims[-3:] != (band, *spatial):
        image = image.transpose(..., band, *spatial)
    data = _restore_image(image, request, request.source or _source_of(array))
    variable = xarray.Variable(image.dims, data)
    if band not in array.dims:
        variable = variable.isel({band: 0})
    return _like(array, variable.data if variable.dims == array.dims else variable.transpose(*array.dims).data)


def restore_dataset(dataset: xarray.Dataset, request: Request, names: Sequence[Hashable] | None) -> xarray.Dataset:
    images: dict[Hashable, list[Hashable]] = {}
    for name in _imagery(dataset, names, request):
        array = dataset[name]
        alike = array.dims, array.dtype, _source_of(array), str(array.rio.nodata)
        images.setdefault(name if _has_bands(array) else alike, []).append(name)
    if names is None and request.codec and len(images) > 1 and not any(name in dataset for name in images):
        raise ArgumentError(
            f"The variables differ in source, dtype or dimensions, so codec= may not fit all of them. "
            f"Say which are imagery with variables=. Received: {list(images.values())}"
        )
    result = dataset.copy()
    for members in images.values():
        first = dataset[members[0]]
        try:
            if len(members) == 1:
                result[members[0]] = restore_array(first, request).variable
                continue
            bands = xarray.Dataset({name: _chunked(dataset[name], request.side) for name in members})
            stack = bands.to_dataarray("band").assign_attrs(first.attrs)
            stack.encoding = first.encoding
            for name, band in zip(members, restore_array(stack, request).data, strict=True):
                result[name] = _like(dataset[name], band).variable
        except MismatchError as error:
            listed = ", ".join(map(str, members))
            raise MismatchError(f"{listed}: {error} Use variables= to leave out what is not imagery.") from None
    result.encoding = _fresh(dataset.encoding)
    return result


def _chunked(array: xarray.DataArray, side: int) -> xarray.DataArray:
    """xarray loads all of an array that is read on demand, if it is stacked or given a dimension."""
    return array if array.chunks else array.chunk(side)


def _restore_image(image: xarray.DataArray, request: Request, name: str | None) -> dask.array.Array:
    """The restored data of an array whose last dimensions are band, y and x."""
    raster = _open_source(name, needed=request.codec is None or request.source is not None)
    if raster is not None and (masked := _read_straight_from(raster, image)) is not None:
        return Pixels(raster, masked, _restored(raster, request)).lazily(request.side)
    if request.codec is not None:
        place = None if raster is None else placement_on(raster, image)
        return own_values.restore(image, request.codec, request.model, request.side, raster, place)
    assert raster is not None
    place = trace(raster, image)
    if _is_whole_rioxarray(raster, image) and place.is_whole(raster) and has_nodata_of(raster, image):
        return Pixels(raster, False, _restored(raster, request)).lazily(request.side)
    return place.restore(image, _restored(raster, request), request.side)


def _open_source(name: str | None, needed: bool) -> Raster | None:
    try:
        if name is None:
            raise SourceError("Its encoding names none, as after arithmetic, astype, where or reprojection.")
        return with_random_access(Raster.open(name))
    except SourceError as error:
        if not needed:
            return None
        raise MismatchError(
            f"The array's source file is needed to find its codec. {error} Restore it straight after opening it; or, "
            "if it still holds that file's values on its pixel grid, give source=FILE."
        ) from None


def _restored(raster: Raster, request: Request) -> RestoredSource:
    return RestoredSource(raster, tuple(find_regions(raster)), request.codec, request.model)


def _read_straight_from(raster: Raster, image: xarray.DataArray) -> bool | None:
    """`masked`, if the data is what `geo.open` gives for the file as it is now; else None."""
    name = image.data.name if image.chunks and has_nodata_of(raster, image) else ""
    return next((masked for masked in (False, True) if name.startswith(Pixels(raster, masked).token)), None)


def _is_whole_rioxarray(raster: Raster, image: xarray.DataArray) -> bool:
    """Whether the data is rioxarray's lazy, unmasked and unchanged reading of a file."""
    is_raw = image.dtype == raster.dtype and "dtype" not in image.encoding
    return bool(image.chunks) and is_raw and is_plain_rioxarray_read(image.data)


def _source_of(array: xarray.DataArray) -> str | None:
    names = (part.encoding.get("source") for part in (array, *array.coords.values()))
    return next((os.fspath(name) for name in names if name), None)


def _spatial_dims(array: xarray.DataArray) -> tuple[Hashable, Hashable]:
    try:
        spatial = array.rio.y_dim, array.rio.x_dim
    except MissingSpatialDimensionError:
        spatial = "lat", "lon"
    if not set(spatial) <= set(array.dims):
        raise ArgumentError(f"An image has the dimensions y and x, or latitude and longitude. Received: {array.dims}")
    return spatial


def _has_bands(array: xarray.DataArray) -> bool:
    return any(dim in _BAND_NAMES for dim in array.dims)


def _band_dim(array: xarray.DataArray, spatial: tuple[Hashable, Hashable]) -> Hashable:
    """Bands are restored together and times apart, so a dimension that could be either is refused."""
    if _has_bands(array):
        return next(name for name in _BAND_NAMES if name in array.dims)
    for dim in array.dims:
        if dim not in (*spatial, *_TIME_NAMES) and array.sizes[dim] > 1 and array[dim].dtype.kind != "M":
            raise ArgumentError(f'Rename the dimension to "band" or "time", to say what it is. Received: {dim!r}')
    return "band"


def _imagery(dataset: xarray.Dataset, names: Sequence[Hashable] | None, request: Request) -> list[Hashable]:
    if names is not None:
        asked: list[Hashable] = [names] if isinstance(names, str) else list(names)
        if unknown := [name for name in asked if name not in dataset.data_vars]:
            raise ArgumentError(f"The variables are {list(dataset.data_vars)}. Received: variables={unknown}")
        return asked
    spatial = set(_spatial_dims(dataset))  # type: ignore[arg-type]
    arrays = {name: a for name, a in dataset.data_vars.items() if spatial <= set(a.dims) and a.dtype.kind in "uif"}
    if not arrays:
        raise ArgumentError(f"No variable is an image. Received: {list(dataset.data_vars)}")
    banded = [name for name, array in arrays.items() if _has_bands(array)]
    # Heights and labels come from files too. Detection leaves them as they are, but a given codec would not.
    if request.codec:
        return banded or list(arrays)
    return [name for name, array in arrays.items() if name in banded or "source" in array.encoding] or list(arrays)


def _like(array: xarray.DataArray, data: dask.array.Array) -> xarray.DataArray:
    """A copy with new data and no link to the file, whose JPEG profile rioxarray's `to_raster` would reuse."""
    result = array.copy(deep=False, data=data)
    result.encoding = _fresh(array.encoding)
    return result


def _fresh(encoding: dict[Any, Any]) -> dict[Any, Any]:
    return {key: value for key, value in encoding.items() if key not in _STALE_ENCODING}
