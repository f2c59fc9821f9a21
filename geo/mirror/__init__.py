"""Copies of folders, pictures and tile caches in their own format, in which only the imagery has changed."""
