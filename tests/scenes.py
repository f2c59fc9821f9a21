"""Small rasters made from the bundled sample."""

from functools import cache
from importlib.resources import files

import geopandas
import numpy as np
import rasterio
import shapely
from affine import Affine

CRS = "EPSG:32611"
SITE = 'LOCAL_CS["Quarry",UNIT["metre",1]]'
TRANSFORM = Affine(0.5, 0, 400_000, 0, -0.5, 4_100_000)
YCBCR = {"compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": 75, "tiled": True}


@cache
def _sample():
    with rasterio.open(files("oto_tf.geo") / "assets/sample.tif") as sample:
        return sample.read().transpose(1, 2, 0)[12:-12, 12:-12]


def scene(height=128, width=160, bands=3):
    """Clean uint8 imagery of shape (height, width, bands), mirrored as far as it takes."""
    pixels = np.pad(_sample(), ((0, height), (0, width), (0, 0)), "symmetric")[:height, :width]
    return np.ascontiguousarray(pixels[..., np.arange(bands) % 3])


def write(path, pixels, mask=None, **profile):
    """Writes (height, width, bands) as a georeferenced GeoTIFF, or as `profile` says."""
    height, width, count = pixels.shape
    profile = {"driver": "GTiff", "crs": CRS, "transform": TRANSFORM} | profile
    with rasterio.open(path, "w", height=height, width=width, count=count, dtype=pixels.dtype, **profile) as target:
        target.write(pixels.transpose(2, 0, 1))
        if mask is not None:
            target.write_mask(mask)
    return path


def read(path):
    """All pixels as (height, width, bands)."""
    with rasterio.open(path) as source:
        return source.read().transpose(1, 2, 0)


def gap(first, second):
    """The largest difference between two images."""
    assert first.shape == second.shape
    return np.abs(first.astype(float) - second).max()


def area(*polygons, transform=TRANSFORM):
    """Polygons given as (column, row) points."""
    shapes = [shapely.Polygon([transform @ point for point in polygon]) for polygon in polygons]
    return geopandas.GeoDataFrame(geometry=shapes, crs=CRS)
