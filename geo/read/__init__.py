"""Opening sources, and reading their pixels, masks, mosaics and areas of interest."""
