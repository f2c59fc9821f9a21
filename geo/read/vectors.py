"""Reading vector data, and placing it on a raster's pixels."""

import os
import warnings
from typing import Any

import geopandas
import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from pyproj import CRS, Transformer
from pyproj.exceptions import ProjError

from ..errors import AreaError
from .gdal_hooks import reports_dropped_geometry
from .raster import Raster


def read_features(given: Any, label: str, columns: list[str] | None = None) -> geopandas.GeoDataFrame:
    """The features of a vector file with one layer, a GeoDataFrame or a GeoSeries. `label` starts any message."""
    if isinstance(given, geopandas.GeoDataFrame):
        return given
    if isinstance(given, geopandas.GeoSeries):
        return geopandas.GeoDataFrame(geometry=given)
    if not isinstance(given, str | os.PathLike):
        raise AreaError(
            f"{label} is a vector file, a GeoDataFrame or a GeoSeries, so that it has a CRS. "
            f"Received: {type(given).__name__}"
        )
    try:
        layers = [name for name, kind in pyogrio.list_layers(given) if kind is not None]
        if len(layers) != 1:
            raise AreaError(f"{label} must have one layer with geometries. Received: {', '.join(layers) or 'none'}")
        with warnings.catch_warnings(record=True, action="always") as caught:
            features = geopandas.read_file(given, layer=layers[0], columns=columns, on_invalid="fix")
    except (DataSourceError, DataLayerError) as error:
        raise AreaError(f"{label} cannot be read: {str(error).split(';')[0]}") from None
    # GDAL only warns of a geometry that it drops.
    faults = [str(warning.message) for warning in caught or () if reports_dropped_geometry(str(warning.message))]
    if faults and features.geometry.isna().any():
        raise AreaError(f"{label} has a geometry that cannot be read: {faults[0]}")
    return features


def in_pixels(geometries: geopandas.GeoSeries, raster: Raster, label: str, cut: bool = False) -> geopandas.GeoSeries:
    """The geometries with x in columns and y in rows. `cut` is for polygons that may reach far past the raster."""
    transform, crs = raster.georeferencing()
    if geometries.crs is None:
        raise AreaError(f"{label} has no CRS. Give it one, with a .prj file or set_crs().")
    if crs is None:
        raise AreaError(f"{raster.label} has no CRS and map transform, so vector data cannot be placed on it.")
    if not _is_same(geometries.crs, crs):
        outline = shapely.affinity.affine_transform(frame_of(raster), transform.to_shapely())
        try:
            geometries = (_near(geometries, crs, outline.bounds) if cut else geometries).to_crs(crs)
        except ProjError:
            raise AreaError(
                f"{label} is in {geometries.crs.name}, which cannot be converted to the CRS of {raster.label}."
            ) from None
    return geometries.affine_transform((~transform).to_shapely())


def frame_of(raster: Raster) -> shapely.Polygon:
    """The raster's outline, in its pixels."""
    return shapely.box(0, 0, raster.shape[1], raster.shape[0])


def polygons_of(geometries: geopandas.GeoSeries) -> geopandas.GeoSeries:
    """Repairs what is invalid, and drops what has no area."""
    parts = geometries.force_2d().make_valid().explode(ignore_index=True).explode(ignore_index=True)
    return parts[(parts.geom_type == "Polygon") & ~parts.is_empty]


def _is_same(first: CRS, second: Any) -> bool:
    """Whether two CRSs are equal. Local grids are compared by name, because formats write them differently."""
    second = CRS.from_user_input(second)
    return first == second or (first.is_engineering and second.is_engineering and first.name == second.name)


def _near(polygons: geopandas.GeoSeries, crs: Any, bounds: tuple[float, float, float, float]) -> geopandas.GeoSeries:
    """The polygons, ready to project: cut to the surroundings of `bounds`, where `crs` holds, with short edges."""
    west, south, east, north = Transformer.from_crs(crs, polygons.crs, always_xy=True).transform_bounds(*bounds)
    if not np.isfinite([west, south, east, north]).all():
        return polygons.iloc[:0]
    spans = [(west, east)] if west <= east else [(west, 180), (-180, east)]
    margin = (north - south) / 10
    around = shapely.union_all([shapely.box(a - margin, south - margin, b + margin, north + margin) for a, b in spans])
    return polygons_of(polygons.intersection(around)).segmentize((north - south) / 200)
