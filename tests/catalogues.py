"""A static STAC catalogue on the disk."""

import datetime

import pystac
import shapely
from rasterio.warp import transform_bounds
from scenes import CRS

from oto_tf import geo


def catalogue(folder, files):
    root = pystac.Catalog("tiles", "Tiles")
    for file in files:
        bounds = transform_bounds(CRS, 4326, *geo.open(file).rio.bounds())
        outline = shapely.box(*bounds).__geo_interface__
        item = pystac.Item(file.stem, outline, list(bounds), datetime.datetime(2020, 1, 1, 18), {})
        bands = {"raster:bands": [{"data_type": "uint8"}] * 3}
        item.add_asset(
            "visual", pystac.Asset(str(file), media_type=pystac.MediaType.COG, roles=["data"], extra_fields=bands)
        )
        root.add_item(item)
    root.normalize_and_save(str(folder), pystac.CatalogType.SELF_CONTAINED)
    return list(pystac.Catalog.from_file(str(folder / "catalog.json")).get_items())
