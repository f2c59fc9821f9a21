"""Training examples for JPEG 2000."""

from dataclasses import replace

import numpy as np

from ...codecs import JPEG2000
from ..images import Crop
from ..synthetic import log_uniform
from .base import Example, Examples, deepened, encoded, stored


class Jpeg2000Examples(Examples):
    codec: JPEG2000
    bands = 3

    def make(self, window: Crop, side: int, rng: np.random.Generator) -> Example:
        codec, dtype = self.codec, window.clean.dtype
        any_settings = (codec.ratio is None and codec.psnr is None) or self._strays(rng)
        colour = (
            self.conditioned
            and window.clean.shape[2] >= 3
            and dtype == np.uint8
            and codec.colour_transform is not False
        )
        colour = colour and not (any_settings and rng.random() < 0.35)
        scene = self._scene(window, side, colour, rng)
        deepen = any_settings and self.conditioned and not colour and dtype == np.uint8 and rng.random() < 0.45
        clean = deepened(scene, rng) if deepen else stored(scene, dtype)
        if any_settings:
            codec = self._settings(clean, rng)
        decoded = codec.degrade(clean)
        loss = (replace(codec, colour_transform=colour).measure([decoded]).losses or ())[0]
        if not loss.gap:
            # Restoring leaves such an image alone, so it teaches only that: change nothing at the finest gap.
            decoded, loss = clean, replace(loss, gain=256.0 ** (1 - clean.itemsize))
        elif self.augmentation:
            # A file has one measured gap, and its tiles stray from it.
            loss = replace(loss, gap=loss.gap * float(np.exp(rng.normal(0, 0.15))))
        return encoded(clean, decoded, loss.as_pass(), 3 if self.conditioned else 1)

    def _settings(self, clean: np.ndarray, rng: np.random.Generator) -> JPEG2000:
        reversible = self.codec.reversible or rng.random() < 0.12
        codec = JPEG2000(reversible=reversible, levels=int(rng.choice((3, 5))))
        if clean.itemsize > 1 or rng.random() < 0.4:
            bits_a_pixel = log_uniform(rng, 0.2, 4)
            return replace(codec, ratio=8 * clean.itemsize * clean.shape[2] / bits_a_pixel)
        return replace(codec, psnr=rng.uniform(27, 52))
