"""Training examples for a codec that is known only from pairs."""

from typing import Any

import numpy as np

from ..images import Crop, Sampler
from .base import Example, Examples


class UnknownExamples(Examples):
    """Matched tiles as they are. Only the unknown codec could say what a flipped or shifted one would look like."""

    oversampled = 0.0

    @staticmethod
    def check(codec: Any, dtype: np.dtype) -> None:
        pass

    def read(self, sampler: Sampler, rng: np.random.Generator) -> tuple[Crop, int]:
        window = sampler.draw(rng, self.tile, self.grid)
        return window, len(window.clean)

    def make(self, window: Crop, side: int, rng: np.random.Generator) -> Example:
        assert window.degraded is not None
        dtype = "uint8" if window.clean.dtype == np.uint8 else "float32"
        return Example({"clean": window.clean.astype(dtype), "pixels": window.degraded.astype(dtype)}, {})
