"""A raster's georeferencing and metadata as xarray labels, in rioxarray's conventions."""

from typing import Any

import numpy as np
import rioxarray  # noqa: F401 - registers .rio
import xarray
from rasterio.io import DatasetReader

from ..access import no_georeferencing_warning
from ..prj import crs_of

# As attributes these would make xarray decode values that are not encoded.
_RESERVED = ("_FillValue", "missing_value", "scale_factor", "add_offset", "grid_mapping", "coordinates")


def label(data: Any, dataset: DatasetReader) -> xarray.DataArray:
    """Labels (band, y, x) data with the dataset's coordinates, CRS, tags and nodata value."""
    transform, (points, points_crs) = dataset.transform, dataset.gcps
    coords: dict[str, Any] = {"band": list(dataset.indexes)}
    if transform.b == transform.d == 0 and not points:
        coords["y"] = transform.f + transform.e * (np.arange(dataset.height) + 0.5)
        coords["x"] = transform.c + transform.a * (np.arange(dataset.width) + 0.5)
    else:
        # Map coordinates would take two numbers for every pixel. Row and column numbers locate a slice.
        coords |= {"row": ("y", np.arange(dataset.height)), "column": ("x", np.arange(dataset.width))}
    array = xarray.DataArray(data, coords, ("band", "y", "x"), attrs=_attributes(dataset, data.dtype))
    array.name = None
    with no_georeferencing_warning():
        array.rio.write_transform(transform, inplace=True)
        if crs := crs_of(dataset):
            array.rio.write_crs(crs, inplace=True)
        if points:
            array.rio.write_gcps(points, points_crs, inplace=True)
    return array


def _attributes(dataset: DatasetReader, dtype: np.dtype) -> dict[str, Any]:
    attributes: dict[str, Any] = {key: value for key, value in dataset.tags().items() if key not in _RESERVED}
    if dataset.nodata is not None and (dtype.kind not in "iu" or dataset.nodata % 1 == 0):
        attributes["_FillValue"] = dtype.type(dataset.nodata)
    for shared, separate, values, default in (
        ("scale_factor", "scales", dataset.scales, 1),
        ("add_offset", "offsets", dataset.offsets, 0),
        ("long_name", "long_name", tuple(text or "" for text in dataset.descriptions), ""),
        ("units", "units", tuple(text or "" for text in dataset.units), ""),
    ):
        if len(set(values)) > 1:
            attributes[separate] = values
        elif values[0] != default:
            attributes[shared] = values[0]
    return attributes
