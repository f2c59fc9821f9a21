"""Checking that an image which is used as an original has never been compressed with loss."""

import warnings
from pathlib import PurePath

from ..read.raster import Raster
from .headers import detect
from .pixels import detect_in_pixels


def earlier_loss(raster: Raster, search_pixels: bool = True) -> str | None:
    """The sign of lossy compression in a raster's headers or in a few of its windows, if there is one."""
    with raster.dataset() as dataset:
        loss = detect(dataset).loss
    return detect_in_pixels(raster, limit=4).loss if search_pixels and not loss else loss


def warn_unless_clean(raster: Raster) -> None:
    if sign := earlier_loss(raster):
        warnings.warn(
            f"{PurePath(raster.label).name} is no clean original ({sign}). Removing its own artifacts counts as an "
            "error, so the gain against it is too low, and may be negative.",
            stacklevel=2,
        )
