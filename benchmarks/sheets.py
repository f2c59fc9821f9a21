"""The reference data's sheets: lossless images of square tiles, stacked top to bottom."""

from pathlib import Path

import numpy as np
from PIL import Image

TILE = 256


def sheet(path: Path) -> np.ndarray:
    return np.asarray(Image.open(path).convert("RGB")).reshape(-1, TILE, TILE, 3)
