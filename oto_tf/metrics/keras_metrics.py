"""The metrics for `compile` and `fit`. Users reach them through `oto_tf.metrics`."""

from typing import Any

import keras
import numpy as np
from keras import ops

from ..errors import ArgumentError
from . import formulas
from .arrays import default_peak
from .formulas import Array


class _ImageMetric(keras.metrics.Mean):
    """The mean over images of a score, as the paper averages them."""

    def __init__(self, peak: float | None, block: int | None, name: str, dtype: str | None) -> None:
        formulas.check_settings(1 if peak is None else peak, block)
        super().__init__(name=name, dtype=dtype)
        self.peak, self.block = peak, block
        self._direction = "up"  # EarlyStopping and ModelCheckpoint read this in their "auto" mode.

    def update_state(self, y_true: Array, y_pred: Array, sample_weight: Array = None, mask: Array = None) -> None:
        """Adds a batch of shape (batch, height, width, bands).

        Args:
            y_true: The originals. NaN does not count.
            y_pred: The images to score.
            sample_weight: One weight for each image.
            mask: True where a sample counts, of shape (batch, height, width) or the images' shape.
        """
        truth, image = (_with_bands(ops.convert_to_tensor(array)) for array in (y_true, y_pred))
        peak = _batch_peak(truth) if self.peak is None else self.peak
        truth, image = (ops.cast(array, "float32") / peak for array in (truth, image))
        valid = ops.isfinite(truth)
        if mask is not None:
            valid = ops.logical_and(valid, _with_bands(ops.cast(ops.convert_to_tensor(mask), "bool")))
        truth, image = ops.where(valid, truth, 0.0), ops.where(valid, image, 0.0)
        scores, counts = self._score(truth, image, ops.cast(valid, "float32"))
        weights = ops.sign(counts)
        if sample_weight is not None:
            weights *= ops.reshape(ops.cast(ops.convert_to_tensor(sample_weight), "float32"), (-1,))
        super().update_state(ops.where(weights > 0, scores, 0.0), weights)

    def _score(self, truth: Array, image: Array, valid: Array) -> tuple[Array, Array]:
        """Each image's score, and the number of samples behind it."""
        raise NotImplementedError

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "peak": self.peak, **({"block": self.block} if self.block else {})}


@keras.saving.register_keras_serializable("oto_tf")
class PSNR(_ImageMetric):
    """`oto_tf.metrics.psnr`, averaged over images.

    Args:
        peak: The span of possible values. By default that of an integer type; for floats it is 1 if no original in
            the batch passes 2, as for the paper's networks, and otherwise 255, as for the pretrained models.

    Example:
        >>> truth = ops.zeros((2, 16, 16, 1), "uint8")
        >>> round(float(PSNR()(truth, truth + 1)), 2)
        48.13
    """

    def __init__(self, *, peak: float | None = None, name: str = "psnr", dtype: str | None = None) -> None:
        super().__init__(peak, None, name, dtype)

    def _score(self, truth: Array, image: Array, valid: Array) -> tuple[Array, Array]:
        error = formulas.squared_error(ops, truth, image, valid)
        return formulas.decibels(ops, formulas.mean(ops, error)), error[1]


@keras.saving.register_keras_serializable("oto_tf")
class SSIM(_ImageMetric):
    """`oto_tf.metrics.ssim`, averaged over images.

    Args:
        block: The side of a flat window, in place of the usual 11x11 Gaussian.
        peak: As for `PSNR`.

    Example:
        >>> truth = ops.ones((2, 16, 16, 1))
        >>> round(float(SSIM()(truth, truth)), 4)
        1.0
    """

    def __init__(
        self, block: int | None = None, *, peak: float | None = None, name: str = "ssim", dtype: str | None = None
    ) -> None:
        super().__init__(peak, block, name, dtype)

    def _score(self, truth: Array, image: Array, valid: Array) -> tuple[Array, Array]:
        similarity = formulas.similarity(ops, truth, image, valid, formulas.ssim_taps(self.block))
        return formulas.mean(ops, similarity), similarity[1]


@keras.saving.register_keras_serializable("oto_tf")
class PSNRB(_ImageMetric):
    """`oto_tf.metrics.psnr_b`, averaged over images.

    Args:
        block: The period of the block grid, which starts at each image's first pixel.
        peak: As for `PSNR`.

    Example:
        >>> truth = ops.zeros((2, 16, 16, 1), "uint8")
        >>> round(float(PSNRB()(truth, truth + 1)), 2)
        48.13
    """

    block: int

    def __init__(
        self, block: int = 8, *, peak: float | None = None, name: str = "psnr_b", dtype: str | None = None
    ) -> None:
        super().__init__(peak, block, name, dtype)

    def _score(self, truth: Array, image: Array, valid: Array) -> tuple[Array, Array]:
        error = formulas.squared_error(ops, truth, image, valid)
        sides = [ops.convert_to_tensor(side, "float32") for side in ops.shape(image)[1:3]]
        across, within = formulas.neighbour_steps(ops, image, valid, self.block, sides)
        blocking = formulas.blocking_effect(ops, across, within, self.block, sides)
        return formulas.decibels(ops, formulas.mean(ops, error) + blocking), error[1]


def _batch_peak(truth: Array) -> Array:
    if not keras.backend.is_float_dtype(truth.dtype):
        return default_peak(np.empty(0, keras.backend.standardize_dtype(truth.dtype)))
    # A graph cannot refuse by value, as the functions do. Resizing may take an original a little past 1.
    return ops.where(ops.any(truth > 2), 255.0, 1.0)


def _with_bands(batch: Array) -> Array:
    if ops.ndim(batch) not in (3, 4):
        raise ArgumentError(f"A batch of images is (batch, height, width, bands). Received: shape={batch.shape}")
    return ops.expand_dims(batch, 3) if ops.ndim(batch) == 3 else batch
