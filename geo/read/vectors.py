"""Reading vector data, and placing it on a raster's pixels."""

import json
import os
import warnings
import zipfile
from pathlib import Path, PurePosixPath
from typing import Any

import geopandas
import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from pyproj import CRS, Transformer
from pyproj.exceptions import ProjError

from ..errors import AreaError
from .hooks.wrappers import reports_dropped_geometry
from .raster import Raster

_VECTOR_FILES = (".shp", ".gpkg", ".geojson", ".json", ".kml", ".gml", ".fgb", ".tab", ".mif", ".gdb")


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
        file, layer = _only_layer(os.fspath(given), label)
        with warnings.catch_warnings(record=True, action="always") as caught:
            features = geopandas.read_file(file, layer=layer, columns=columns, on_invalid="fix")
    except (DataSourceError, DataLayerError, zipfile.BadZipFile, UnicodeDecodeError) as error:
        raise AreaError(f"{label} cannot be read: {str(error).split(';')[0]}") from None
    # GDAL only warns of a geometry that it drops.
    faults = [str(warning.message) for warning in caught or () if reports_dropped_geometry(str(warning.message))]
    missing = features.geometry.isna().sum()
    if faults and missing:
        raise AreaError(f"{label} has a geometry that cannot be read: {faults[0]}")
    if missing and (nulls := _null_geometries(file)) is not None and missing > nulls:
        raise AreaError(
            f"{label} has {missing - nulls} geometry(s) with an unknown type or a coordinate that is no number."
        )
    return features


def _null_geometries(name: str) -> int | None:
    """How many features a GeoJSON file leaves without a geometry. GDAL drops a malformed one without a word."""
    if not name.lower().endswith("json"):
        return None
    try:
        return sum(not feature.get("geometry") for feature in json.loads(Path(name).read_bytes())["features"])
    except OSError, ValueError, LookupError, TypeError, AttributeError:
        return None


def _only_layer(name: str, label: str) -> tuple[str, str]:
    """The file and layer to read. Among several, those with no features do not count, such as a KML's empty folders."""
    layers = [
        (file, layer) for file in _files_in(name) for layer, kind in pyogrio.list_layers(file) if kind is not None
    ]
    if len(layers) > 1:
        filled = [each for each in layers if pyogrio.read_info(*each, force_feature_count=True)["features"]]
        layers = filled or layers[:1]
    if len(layers) != 1:
        names = ", ".join(layer for _, layer in layers)
        raise AreaError(f"{label} must have one layer with geometries. Received: {names or 'none'}")
    return layers[0]


def _files_in(name: str) -> list[str]:
    """A file, or the vector files at any depth of a local archive. GDAL looks only at its top."""
    if not name.lower().endswith((".zip", ".kmz")) or not Path(name).is_file():
        return [name]
    with zipfile.ZipFile(name) as archive:
        paths = [path for member in map(PurePosixPath, archive.namelist()) for path in (member, member.parent)]
    # macOS adds a hidden twin of each file.
    members = {str(path) for path in paths if path.suffix.lower() in _VECTOR_FILES and not path.name.startswith(".")}
    return [f"/vsizip/{{{name}}}/{member}" for member in sorted(members)] or [name]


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
