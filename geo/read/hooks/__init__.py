"""Every use of GDAL, rasterio, pyogrio and rioxarray that has no public interface.

pyproject.toml bounds the versions of these packages. Check these modules before raising a bound.
"""
