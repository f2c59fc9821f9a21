"""Choosing a model, preparing a restoration, and running it."""
