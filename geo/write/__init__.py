"""Writing results: a Zarr store, or one file by way of `encoders`."""
