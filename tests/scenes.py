"""Small rasters made from the bundled sample."""

from functools import cache
from importlib.resources import files

import geopandas
import numpy as np
import rasterio
import shapely
from affine import Affine

from oto_tf.metrics import psnr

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


def gain(truth, before, after):
    return psnr(truth, after, peak=255) - psnr(truth, before, peak=255)


def vrt(path, shape, sources, bands=3, kind="SimpleSource", extra="", band_extra=""):
    """Each source is (file, top, left), and may go on with its bands and the size at which it shows."""

    def element(band, file, top, left, taken=(1, 2, 3), size=None):
        with rasterio.open(file) as raster:
            height, width = raster.shape
        shown = size or (height, width)
        if taken[band] is None:
            return ""
        return (
            f'<{kind}><SourceFilename relativeToVRT="1">{file.name}</SourceFilename>'
            f'<SourceBand>{taken[band]}</SourceBand><SrcRect xOff="0" yOff="0" xSize="{width}" ySize="{height}"/>'
            f'<DstRect xOff="{left}" yOff="{top}" xSize="{shown[1]}" ySize="{shown[0]}"/>{extra}</{kind}>'
        )

    content = "".join(
        f'<VRTRasterBand dataType="Byte">{band_extra}{"".join(element(band, *s) for s in sources)}</VRTRasterBand>'
        for band in range(bands)
    )
    place = f"<SRS>{CRS}</SRS><GeoTransform>0, 1, 0, 0, 0, -1</GeoTransform>"
    path.write_text(f'<VRTDataset rasterXSize="{shape[1]}" rasterYSize="{shape[0]}">{place}{content}</VRTDataset>')
    return path


def area(*polygons, transform=TRANSFORM):
    """Polygons given as (column, row) points."""
    shapes = [shapely.Polygon([transform @ point for point in polygon]) for polygon in polygons]
    return geopandas.GeoDataFrame(geometry=shapes, crs=CRS)
