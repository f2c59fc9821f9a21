"""An area of interest, in a raster's pixels."""

import math
import os
import warnings
from typing import Any

import geopandas
import numpy as np
import rasterio.features
import shapely
from affine import Affine

from oto_tf.geometry import Box

from ..errors import AreaError
from .access import no_georeferencing_warning
from .raster import Raster
from .vectors import frame_of, in_pixels, polygons_of, read_features

# An edge that misses a pixel boundary by less than this is on it.
_TOLERANCE = 1e-4


class Area:
    """The polygons of a vector file or GeoDataFrame, on a raster. A pixel is inside if its centre is.

    Attributes:
        shape: Their union, with x in columns and y in rows.
        box: The smallest box of the raster that holds them.
    """

    def __init__(self, aoi: Any, raster: Raster) -> None:
        label = f"The area of interest {aoi}" if isinstance(aoi, str | os.PathLike) else "The area of interest"
        polygons = _read_polygons(aoi, label)
        placed = polygons_of(in_pixels(polygons, raster, label, cut=True))
        self.shape = shapely.union_all(polygons_of(placed.intersection(frame_of(raster))).to_numpy())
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
        # rasterio silences this warning itself, in a way that fails when threads overlap.
        with no_georeferencing_warning():
            return rasterio.features.geometry_mask(parts, box.shape, Affine.translation(box.left, box.top), invert=True)


def _read_polygons(aoi: Any, label: str) -> geopandas.GeoSeries:
    features = read_features(aoi, label, columns=[]).geometry
    # In a file, a geometry that cannot be parsed arrives as a missing one.
    if isinstance(aoi, str | os.PathLike) and 0 < (missing := features.isna().sum()) < len(features):
        warnings.warn(f"{missing} of the {len(features)} features in {aoi} have no readable geometry.", stacklevel=1)
    geometries = features[~(features.isna() | features.is_empty)]
    if geometries.empty:
        raise AreaError(f"{label} is empty: it has no features with a geometry.")
    if not np.isfinite(shapely.get_coordinates(geometries.to_numpy())).all():
        raise AreaError(f"{label} has a coordinate that is not a finite number.")
    if (polygons := polygons_of(geometries)).empty:
        raise AreaError(f"{label} has no polygons, only {', '.join(geometries.geom_type.unique())}. Buffer them first.")
    return polygons


def _centres(box: Box) -> shapely.Polygon:
    return shapely.box(box.left + 0.25, box.top + 0.25, box.right - 0.25, box.bottom - 0.25)
