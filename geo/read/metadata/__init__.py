"""A raster's tags and labels, where rasterio's own will not do."""
