"""Writing results: one module for each format."""
