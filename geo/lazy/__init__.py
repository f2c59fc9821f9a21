"""Lazy arrays: `geo.open` and the `.oto` accessor, on xarray and dask."""
