"""Cutting a source into chunks, and restoring them on threads or a cluster."""
