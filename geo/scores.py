"""The metrics of rasters of any size, and the change in them that a restoration made."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from oto_tf.metrics import Scorer

from .read.sources.aligned import Source, open_views

TITLES = {"psnr": "PSNR", "ssim": "SSIM", "psnr_b": "PSNR-B"}


def score(
    truth: Source, image: Source, *, block: int = 8, peak: float | None = None, bands: Sequence[int] | None = None
) -> dict[str, float]:
    """PSNR, SSIM and PSNR-B of one raster against another, read a window at a time.

    Args:
        truth: The original.
        image: The raster to score. Either may be a georeferenced crop of the other.
        block: PSNR-B's block size. The grid starts at the first pixel of the uncropped raster.
        peak: The span of possible values. The default comes from the bit depth of `truth`.
        bands: The bands to score, from 1. The default is all but alpha.

    Returns:
        "psnr", "ssim" and "psnr_b", over the samples that neither raster masks.

    Example:
        >>> score("truth.tif", "ortho.tif")["psnr"]  # doctest: +SKIP
    """
    with open_views(truth, image, bands=bands) as (original, other):
        top, left = map(max, original.origin, other.origin, strict=True)
        scorer = Scorer(original.shape, original.peak(other) if peak is None else peak, block, origin=(top, left))
        for window in scorer.windows():
            scorer.update(window, original.read(window), other.read(window))
    return scorer.result()


@dataclass(frozen=True)
class Change:
    """The scores of an image before and after restoration, by metric."""

    name: str
    before: dict[str, float]
    after: dict[str, float]

    @property
    def gain(self) -> dict[str, float]:
        """After minus before; 0 where both are infinite."""
        return {
            key: 0.0 if score == self.before[key] else score - self.before[key] for key, score in self.after.items()
        }

    def cells(self, metric: str) -> list[str]:
        """A metric before and after, and its gain, as tables print them."""
        digits = 4 if metric == "ssim" else 2
        columns = (self.before[metric], ""), (self.after[metric], ""), (self.gain[metric], "+")
        return ["-" if math.isnan(value) else f"{value:{sign}.{digits}f}" for value, sign in columns]
