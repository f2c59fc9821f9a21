"""Restoring many files into a folder."""
