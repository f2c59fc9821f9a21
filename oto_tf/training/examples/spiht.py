"""Training examples for SPIHT."""

from dataclasses import replace

import numpy as np

from ...card import Provenance
from ...codecs import SPIHT
from ..images import Crop
from ..synthetic import log_uniform
from .base import Example, Examples, deepened, encoded, stored


class SpihtExamples(Examples):
    codec: SPIHT
    bands = 1

    @property
    def provenance(self) -> Provenance:
        return super().provenance | {"block": self.codec.block}

    def make(self, window: Crop, side: int, rng: np.random.Generator) -> Example:
        scene, codec = self._scene(window, side, False, rng), self.codec
        clean = stored(scene, window.clean.dtype)
        if codec.ratio is None or self._strays(rng):
            beyond = self.augmentation is not None and rng.random() < 0.25
            if self.conditioned and self.augmentation and clean.dtype == np.uint8 and rng.random() < 0.12:
                clean = deepened(scene, rng)
            ratio = log_uniform(rng, 2.5, 128) if beyond else log_uniform(rng, 8, 64)
            codec = replace(codec, ratio=ratio * clean.itemsize)
        decoded = codec.degrade(clean)
        return encoded(clean, decoded, codec.measure([decoded]).passes(1, clean.dtype)[0], 1)
