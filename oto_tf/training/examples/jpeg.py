"""Training examples for JPEG."""

from typing import Any

import numpy as np

from ...card import Provenance
from ...codecs import JPEG
from ...codecs.jpeg_tables import standard_tables
from ...errors import ArgumentError
from ..images import Crop
from ..synthetic import log_uniform
from .base import Example, Examples, stored, widened

_JPEG_MODES = {"420": 0.58, "grey": 0.20, "rgb": 0.10, "444": 0.07, "422": 0.05}


class JpegExamples(Examples):
    """Clean tiles with tables and a mode. The device compresses each patch, so a patch may start anywhere."""

    codec: JPEG
    bands = 3
    cuts_anywhere = True
    oversampled = 0.04

    @staticmethod
    def block(codec: Any) -> int:
        return 16  # Of halved chroma.

    @staticmethod
    def check(codec: Any, dtype: np.dtype) -> None:
        if dtype != np.uint8 or codec.bits != 8:
            raise ArgumentError(f"JPEG is trained on 8-bit imagery; give pairs for more. Received: {dtype} and {codec}")

    @property
    def identity(self) -> dict[str, Any]:
        return super().identity | {"tables": self.codec.tables}

    @property
    def provenance(self) -> Provenance:
        """Custom tables count as the quality nearest to them, so that the SPEC can be parsed again."""
        if self.codec.tables is None:
            return super().provenance
        own = np.log(self.codec.tables[0]).mean()
        nearest = min(range(100, 0, -1), key=lambda quality: abs(np.log(standard_tables(quality)[0]).mean() - own))
        return {"codec": str(JPEG(nearest, self.codec.mode))}

    def make(self, window: Crop, side: int, rng: np.random.Generator) -> Example:
        codec = self._settings(rng)
        if not self.conditioned or window.clean.shape[2] < 3:
            codec = JPEG(mode="grey", tables=codec.tables)
        clean = stored(self._scene(window, side, codec.mode != "grey", rng), np.dtype("uint8"))
        values = dict(codec.passes(clean.shape[2], clean.dtype)[0].parameters)
        values["dct_resampling"] = (rng.random(2) < (0.25, 0.2)).astype("int32")
        return Example({"clean": widened(clean, 3 if self.conditioned else 1)}, values)

    def _settings(self, rng: np.random.Generator) -> JPEG:
        strays = self._strays(rng)
        if self.codec.tables is not None and not strays:
            return self.codec
        mode = self.codec.mode
        if strays or mode == JPEG().mode:
            mode = str(rng.choice(list(_JPEG_MODES), p=list(_JPEG_MODES.values())))
        qualities = log_uniform(rng, 6, 45), rng.uniform(30, 100), rng.uniform(68, 95)
        codec = JPEG(round(rng.choice(qualities, p=(0.3, 0.3, 0.4))), mode)
        if self.augmentation is None or rng.random() > 0.12:
            return codec
        # Cameras and other encoders have tables of their own: flatter or steeper, less regular, or in another order.
        logs = np.log(np.array(codec.tables))
        level = logs.mean(axis=1, keepdims=True)
        logs = level + rng.normal(0, 0.25, (2, 1)) + (logs - level) * rng.uniform(0, 1.3) + rng.normal(0, 0.1, (2, 64))
        if rng.random() < 0.2:
            logs = logs[::-1] if rng.random() < 0.5 else logs[:, rng.permutation(64)]
        return JPEG(mode=mode, tables=np.exp(logs).round().clip(1, 255))
