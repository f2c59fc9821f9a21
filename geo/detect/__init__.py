"""Finding how each region of a source was compressed, and deciding what to do with it."""
