"""An area of interest, in a raster's pixels."""

import math
import os
import warnings
from typing import Any

import geopandas
import numpy as np
import pyogrio
import rasterio.features
import shapely
from affine import Affine
from pyogrio.errors import DataLayerError, DataSourceError
from pyproj import CRS, Transformer
from pyproj.exceptions import ProjError
from rasterio.transform import array_bounds

from oto_tf.geometry import Box

from .errors import AreaError
from .raster import Raster

# An edge that misses a pixel boundary by less than this is on it.
_TOLERANCE = 1e-4


class Area:
    """The polygons of a vector file or GeoDataFrame, on a raster. A pixel is inside if its centre is.

    Attributes:
        shape: Their union, with x in columns and y in rows.
        box: The smallest box of the raster that holds them.
    """

    def __init__(self, aoi: Any, raster: Raster) -> None:
        polygons = read_geometries(aoi)
        with raster.dataset() as dataset:
            crs, transform = dataset.crs, dataset.transform
        if crs is None:
            raise AreaError(
                f"{raster.label} has no CRS and map transform, so an area of interest cannot be placed on it."
            )
        frame = shapely.box(0, 0, raster.shape[1], raster.shape[0])
        try:
            placed = (
                polygons if _is_same(polygons.crs, crs) else _near(polygons, crs, transform, raster.shape).to_crs(crs)
            )
        except ProjError:
            raise AreaError(
                f"The area's CRS, {polygons.crs.name}, cannot be converted to that of {raster.label}."
            ) from None
        in_pixels = _polygons_of(placed.affine_transform((~transform).to_shapely()))
        self.shape = shapely.union_all(_polygons_of(in_pixels.intersection(frame)).to_numpy())
        if self.shape.area < _TOLERANCE:
            west, south, east, north = polygons.total_bounds
            raise AreaError(
                f"The area of interest does not overlap {raster.label}. It spans x {west:.8g} to {east:.8g} and "
                f"y {south:.8g} to {north:.8g} in {polygons.crs.name}; check that this is its true CRS."
            )
        left, top, right, bottom = self.shape.bounds
        top, left = (math.floor(edge + _TOLERANCE) for edge in (top, left))
        self.box = Box(top, left, *(math.ceil(edge - _TOLERANCE) for edge in (bottom, right))) & raster.extent
        self._parts = shapely.STRtree(shapely.get_parts(self.shape))

    def touches(self, box: Box) -> bool:
        return len(self._parts.query(_centres(box), "intersects")) > 0

    def inside(self, box: Box) -> np.ndarray:
        """Which pixels of a box are inside, as booleans."""
        parts = self._parts.geometries[self._parts.query(_centres(box))]
        if not len(parts):
            return np.zeros(box.shape, bool)
        return rasterio.features.geometry_mask(parts, box.shape, Affine.translation(box.left, box.top), invert=True)


def read_geometries(aoi: Any) -> geopandas.GeoSeries:
    """The valid polygons of a vector file, GeoDataFrame or GeoSeries, with their CRS."""
    label = "The area of interest"
    if isinstance(aoi, str | os.PathLike):
        label, aoi = f"The area of interest {aoi}", _read_file(aoi)
    if not isinstance(aoi, geopandas.GeoDataFrame | geopandas.GeoSeries):
        raise AreaError(
            f"{label} is a vector file, a GeoDataFrame or a GeoSeries, so that it has a CRS. "
            f"Received: {type(aoi).__name__}"
        )
    geometries = aoi.geometry[~(aoi.geometry.isna() | aoi.geometry.is_empty)]
    if geometries.empty:
        raise AreaError(f"{label} is empty: it has no features with a geometry.")
    if geometries.crs is None:
        raise AreaError(f"{label} has no CRS. Give it one, with a .prj file or set_crs().")
    if not np.isfinite(shapely.get_coordinates(geometries.to_numpy())).all():
        raise AreaError(f"{label} has a coordinate that is not a finite number.")
    if (polygons := _polygons_of(geometries)).empty:
        raise AreaError(f"{label} has no polygons, only {', '.join(geometries.geom_type.unique())}. Buffer them first.")
    return polygons


def _read_file(path: str | os.PathLike[str]) -> Any:
    try:
        layers = [name for name, kind in pyogrio.list_layers(path) if kind is not None]
        if len(layers) != 1:
            found = ", ".join(layers) or "none"
            raise AreaError(f"The area of interest {path} must have one layer with geometries. Received: {found}")
        # GDAL warns of rings that are not closed, which are repaired here.
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            features = geopandas.read_file(path, layer=layers[0], columns=[], on_invalid="fix")
    except (DataSourceError, DataLayerError) as error:
        raise AreaError(f"The area of interest {path} cannot be read: {str(error).split(';')[0]}") from None
    # One that cannot be parsed arrives as one that has none.
    if 0 < (missing := features.geometry.isna().sum()) < len(features):
        warnings.warn(f"{missing} of the {len(features)} features in {path} have no readable geometry.", stacklevel=1)
    return features


def _polygons_of(geometries: geopandas.GeoSeries) -> geopandas.GeoSeries:
    """Repairs what is invalid, and drops what has no area."""
    parts = geometries.force_2d().make_valid().explode(ignore_index=True).explode(ignore_index=True)
    return parts[(parts.geom_type == "Polygon") & ~parts.is_empty]


def _is_same(first: CRS, second: Any) -> bool:
    """Formats spell a site grid in different ways, and nothing converts between two, so its name must do."""
    second = CRS.from_user_input(second)
    return first == second or (first.is_engineering and second.is_engineering and first.name == second.name)


def _near(polygons: geopandas.GeoSeries, crs: Any, transform: Affine, shape: tuple[int, int]) -> geopandas.GeoSeries:
    """The polygons, ready to project: cut to the raster's surroundings, where its CRS holds, with short edges."""
    west, south, east, north = array_bounds(*shape, transform)
    bounds = min(west, east), min(south, north), max(west, east), max(south, north)
    west, south, east, north = Transformer.from_crs(crs, polygons.crs, always_xy=True).transform_bounds(*bounds)
    if not np.isfinite([west, south, east, north]).all():
        return polygons.iloc[:0]
    spans = [(west, east)] if west <= east else [(west, 180), (-180, east)]
    margin = (north - south) / 10
    around = shapely.union_all([shapely.box(a - margin, south - margin, b + margin, north + margin) for a, b in spans])
    return _polygons_of(polygons.intersection(around)).segmentize((north - south) / 200)


def _centres(box: Box) -> shapely.Polygon:
    return shapely.box(box.left + 0.25, box.top + 0.25, box.right - 0.25, box.bottom - 0.25)
