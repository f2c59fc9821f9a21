"""Estimating a restoration's gain in PSNR, with no original.

The restored image stands in for the original: it is moved off the block grid, compressed again and restored. That
flatters the model, so the result goes through a linear fit, which `benchmarks/estimate.py` makes on training tiles.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ..geometry import Box
from ..weights import CALIBRATION
from .back_test import shifted
from .masks import fill_masked
from .restoration import Restoration, as_index

SMALLEST_SIDE = 24
_ROUNDING = 1 / 12  # The squared error that whole levels leave.


@dataclass(frozen=True)
class Trial:
    """What a window shows of the gain. Errors are mean squares.

    Attributes:
        kind: The codec's kind.
        samples: How many valid values the window has.
        change: What restoring changed.
        before: The error of compressing the restored window again.
        after: What restoring that left of it.
    """

    kind: str
    samples: int
    change: float
    before: float
    after: float

    @classmethod
    def run(
        cls, restoration: Restoration, stored: np.ndarray, restored: np.ndarray, valid: np.ndarray | None
    ) -> "Trial":
        """The arrays are (height, width, bands), each side at least `SMALLEST_SIDE`, and start on the block grid."""
        known = np.broadcast_to(True if valid is None else valid, stored.shape)
        truth = shifted((restored if valid is None else fill_masked(restored, valid, np.median(restored[known])))[None])
        again = truth.copy()
        for pass_ in restoration.codec.passes(stored.shape[2], stored.dtype):
            bands = as_index(pass_.bands)
            again[..., bands] = restoration.codec.compress_again(pass_, truth[..., bands])
        whole = Box.of_shape(again.shape[1:])
        twice = replace(restoration, extent=whole, origin=(0, 0), masked=False).restore(whole, again[0])
        errors = (_mean_square(truth[0], each, shifted(known[None])[0]) for each in (again[0], twice))
        return cls(restoration.codec.kind, int(known.sum()), _mean_square(stored, restored, known), *errors)

    @property
    def terms(self) -> np.ndarray:
        """The terms of the fit, in dB. All are 0 where restoring changed nothing."""
        # A model that knows what it does removes as much error as it makes change.
        by_change = 10 * np.log10(1 + self.change / (self.after + _ROUNDING))
        by_trial = max(10 * np.log10((self.before + _ROUNDING) / (self.after + _ROUNDING)), 0)
        return np.array([by_change, np.sqrt(by_change * by_trial)])

    @property
    def gain(self) -> float:
        return max(float(self.terms @ _fit(self.kind)["weights"]), 0.0)


def estimate(trials: Sequence[Trial], weights: Sequence[float], share: float) -> tuple[float, float]:
    """The gain of a whole raster, and the standard error of that, in dB.

    Args:
        trials: Its sampled windows.
        weights: How many windows each stands for.
        share: The part of the raster that they cover.
    """
    gains = np.array([trial.gain for trial in trials])
    if not gains.any():
        return 0.0, 0.0
    # PSNR pools errors, so the windows that lost most count most.
    errors = np.array([trial.samples * (trial.before + _ROUNDING) for trial in trials]) * weights
    errors /= errors.sum()
    gain = -10 * np.log10(errors @ 10 ** (-gains / 10))
    sampling = max(1 - share, 0) * np.sum(np.square(errors * (gains - gain)))
    return float(gain), float(np.sqrt(sampling + max(_fit(trial.kind)["error"] for trial in trials) ** 2))


@cache
def _fit(kind: str) -> dict:
    """A codec with no fit of its own takes that of JPEG 2000, the other wavelet coder."""
    fits = json.loads(CALIBRATION.read_text())
    return fits.get(kind, fits["jpeg2000"])


def _mean_square(first: np.ndarray, second: np.ndarray, known: np.ndarray) -> float:
    return float(np.square(first[known].astype("float32") - second[known]).sum() / max(known.sum(), 1))
