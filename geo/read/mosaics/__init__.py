"""Rasters that show other files: which files, where, and whether they are resampled."""
