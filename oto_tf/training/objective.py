"""What training minimises, and what validation reports."""

import math
from collections.abc import Mapping

import keras
from keras import ops

from ..blocks.base import Tensor
from ..int8.simulation import Simulation
from ..restorers import Restorer
from .downstream import Features, feature_loss
from .examples.base import FIXED_POINT
from .jpeg_simulation import simulate_jpeg

_DECIBELS = 10 / math.log(10)
_HARM_WEIGHT = 3.0
_PATTERN_WEIGHT, _PATTERN_PERIOD = 30.0, 4
_STEP_AT_50, _STEP_AT_75 = 45.0, 23.0  # The typical luma steps of those JPEG qualities.


class Objective(keras.Model):
    """Maps a batch to a loss for each patch when training, and otherwise to its gain and its score, both in dB.

    The score is the gain plus the weighted gain in the downstream network's features.

    Args:
        restorer: The model that learns.
        logarithmic: Whether the loss is `pixel_loss`, under which a decibel counts the same at every quality.
            Otherwise it is half the summed squared error of pixels from 0 to 1, as in the paper's day.
        features: The downstream network, if there is one.
        feature_weights: The weight of its loss, and that for fine JPEG.
    """

    def __init__(
        self, restorer: Restorer, logarithmic: bool, features: Features | None, feature_weights: tuple[float, float]
    ) -> None:
        super().__init__(dtype="float32")
        self.restorer, self.logarithmic, self.level = restorer, logarithmic, restorer.provenance.get("level", 1.0)
        self.features, self.feature_weights = features, feature_weights
        self.built = True

    def call(self, batch: Mapping[str, Tensor], training: bool = False) -> Tensor:
        restorer, clean, pixels = self.restorer, _levels(batch["clean"]), degraded(batch)
        network = Simulation(restorer.network, restorer.int8_steps) if restorer.int8_steps else restorer.network
        restored = restorer.run_with(network, {**batch, "pixels": pixels}, training)
        errors, before = (restored - clean) / self.level, _mean_square((pixels - clean) / self.level)
        if not training:
            # Rounding's own error keeps a patch that was stored exactly from counting without bound.
            gain = _DECIBELS * ops.log((before + 1 / 12) / (_mean_square(errors) + 1 / 12))
            closer = self._feature_loss(batch, pixels) - self._feature_loss(batch, restored)
            return ops.stack([gain, gain + _DECIBELS * closer], axis=1)
        if not self.logarithmic:
            return _mean_square(errors) * (clean.shape[1] / 255) ** 2 / 2 + self._feature_loss(batch, restored)
        floor = 0.3 if "pixels" in batch else 0.3 + 0.05 * _typical_step(batch)
        return pixel_loss(errors, before, floor) + self._feature_loss(batch, restored)

    def _feature_loss(self, batch: Mapping[str, Tensor], pixels: Tensor) -> Tensor:
        if self.features is None:
            return 0.0
        weight, fine = self.feature_weights
        if fine != weight:
            coarseness = ops.log(_typical_step(batch) / _STEP_AT_75) / math.log(_STEP_AT_50 / _STEP_AT_75)
            weight = fine + (weight - fine) * ops.clip(coarseness, 0, 1)
        return weight * feature_loss(self.features, _levels(batch["clean"]), pixels)


def pixel_loss(errors: Tensor, before: Tensor, floor: Tensor) -> Tensor:
    """For each patch `log(MSE + floor)`, plus penalties for a regular pattern and for an MSE above that `before`."""
    after = _mean_square(errors) + floor
    harm = ops.relu(ops.log(after / (before + floor)))
    return ops.log(after + _PATTERN_WEIGHT * pattern_power(errors)) + _HARM_WEIGHT * harm


def pattern_power(errors: Tensor) -> Tensor:
    """For each patch, the mean square of what repeats in step with the network's cells.

    The eye finds such a pattern on flat ground long before it adds much to the MSE.
    """
    _, side, _, bands = errors.shape
    period = math.gcd(side, _PATTERN_PERIOD)
    cells = ops.reshape(errors, (-1, side // period, period, side // period, period, bands))
    return ops.mean(ops.var(ops.mean(cells, axis=(1, 3)), axis=(1, 2)), axis=1)


def degraded(batch: Mapping[str, Tensor]) -> Tensor:
    """A batch's pixels after their codec. JPEG is simulated here, on the device."""
    if "pixels" in batch:
        return _levels(batch["pixels"])
    return simulate_jpeg(_levels(batch["clean"]), batch["tables"], batch["mode"], batch["dct_resampling"])


def _typical_step(batch: Mapping[str, Tensor]) -> Tensor:
    return ops.exp(ops.mean(ops.log(batch["tables"][:, 0]), axis=1))


def _mean_square(errors: Tensor) -> Tensor:
    return ops.mean(ops.square(errors), axis=(1, 2, 3))


def _levels(pixels: Tensor) -> Tensor:
    fixed_point = keras.backend.standardize_dtype(pixels.dtype) == "int16"
    return ops.cast(pixels, "float32") / FIXED_POINT if fixed_point else ops.cast(pixels, "float32")
