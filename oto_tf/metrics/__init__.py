"""PSNR, SSIM and PSNR-B: as functions, as a `Scorer` for images larger than memory, and as Keras metrics.

Only the Keras metrics (`PSNR`, `SSIM`, `PSNRB`) import Keras.
"""

from typing import TYPE_CHECKING

import lazy_loader

from .arrays import METRICS, Scorer, default_peak, luma, psnr, psnr_b, ssim

if TYPE_CHECKING:
    from .keras_metrics import PSNR, PSNRB, SSIM

__all__ = ["METRICS", "PSNR", "PSNRB", "SSIM", "Scorer", "default_peak", "luma", "psnr", "psnr_b", "ssim"]
__getattr__, _, _ = lazy_loader.attach(__name__, submod_attrs={"keras_metrics": ["PSNR", "PSNRB", "SSIM"]})
