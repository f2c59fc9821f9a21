"""Lazy arrays: `geo.open`, the `.oto` accessor and the driver for odc-stac, on xarray and dask."""
