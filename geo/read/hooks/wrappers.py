"""What pyogrio and rioxarray tell only through their wording and their names."""

import re
from typing import Any

_ABOUT_GEOMETRY = re.compile(r"geom|coord|point|line|\bring|polygon|shape|shp|wk[bt]", re.IGNORECASE)
_ABOUT_A_REPAIR = re.compile("closed ring|Measured|winding order")


def reports_dropped_geometry(warning: str) -> bool:
    """Whether a warning from pyogrio is about a geometry that GDAL dropped. Nothing else tells it from a null one."""
    return bool(_ABOUT_GEOMETRY.search(warning)) and not _ABOUT_A_REPAIR.search(warning)


def is_plain_rioxarray_read(data: Any) -> bool:
    """Whether a dask array is rioxarray's reading of a file and no more. A wrong False costs time only."""
    return data.name.startswith("open_rasterio-") and set(data.dask.layers) == {data.name, f"original-{data.name}"}
