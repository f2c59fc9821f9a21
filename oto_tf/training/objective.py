"""What training minimises, and what validation reports."""

from collections.abc import Mapping

import keras
from keras import ops

from ..blocks.base import Tensor
from ..restorers import Restorer
from .examples.base import FIXED_POINT
from .jpeg_simulation import simulate_jpeg


class Objective(keras.Model):
    """Maps a batch to one value a patch: its loss when training, and otherwise its gain in dB.

    Args:
        restorer: The model that learns.
        logarithmic: Whether the loss is `log(MSE + floor)`, under which a decibel counts the same at every quality.
            Otherwise it is half the summed squared error of pixels from 0 to 1, as in the paper's day.
        level: One level of the 8-bit scale, in the units of the restorer's pixels.
    """

    def __init__(self, restorer: Restorer, logarithmic: bool, level: float = 1.0) -> None:
        super().__init__(dtype="float32")
        self.restorer, self.logarithmic, self.level = restorer, logarithmic, level
        self.built = True

    def call(self, batch: Mapping[str, Tensor], training: bool = False) -> Tensor:
        clean, floor = _levels(batch["clean"]), 0.3
        if "pixels" in batch:
            pixels = _levels(batch["pixels"])
        else:
            pixels = simulate_jpeg(clean, batch["tables"], batch["mode"], batch["dct_resampling"])
            floor += 0.05 * ops.exp(ops.mean(ops.log(batch["tables"][:, 0]), axis=1))
        parameters = {name: batch[name] for name in self.restorer.parameters}
        error = self._error(clean, self.restorer({"pixels": pixels, **parameters}, training=training))
        if not training:
            # Rounding's own error keeps a patch that was stored exactly from counting without bound.
            return 10 * ops.log10((self._error(clean, pixels) + 1 / 12) / (error + 1 / 12))
        return ops.log(error + floor) if self.logarithmic else error * (clean.shape[1] / 255) ** 2 / 2

    def _error(self, clean: Tensor, pixels: Tensor) -> Tensor:
        return ops.mean(ops.square(pixels - clean), axis=(1, 2, 3)) / self.level**2


def _levels(pixels: Tensor) -> Tensor:
    fixed_point = keras.backend.standardize_dtype(pixels.dtype) == "int16"
    return ops.cast(pixels, "float32") / FIXED_POINT if fixed_point else ops.cast(pixels, "float32")
