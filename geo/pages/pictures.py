"""Pixels as the pictures of a page."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from oto_tf.geometry import Point

CROP = 128
CROPS = 6
_MOST_AMPLIFIED = 32


@dataclass(frozen=True)
class Crop:
    """A square before and after.

    Attributes:
        corner: Its row and column in the raster.
        pictures: Before, after, and the original if there is one.
        difference: A picture of after minus before, around mid-grey.
        amplification: What that difference is multiplied by.
        change: The mean absolute change.
        note: More of its caption.
    """

    corner: Point
    pictures: list[str]
    difference: str
    amplification: int
    change: float
    note: str

    @classmethod
    def of(cls, corner: Point, images: list[np.ma.MaskedArray], note: str = "") -> Crop:
        low, high = limits = display_range(images[0], images[0].dtype)
        change = images[1].astype(float) - images[0]
        levels = change[..., : shown_bands(change.shape[2])] * (255 / (high - low))
        large = np.percentile(np.abs(levels.filled(0)), 99.5)
        amplification = 2 ** int(np.log2(np.clip(127 / max(large, 1), 1, _MOST_AMPLIFIED)))
        difference = picture(128 + amplification * levels, (0, 255))
        return cls(
            corner, [picture(image, limits) for image in images], difference, amplification, abs(change).mean(), note
        )


def block_sums(values: np.ndarray, top: int, left: int, side: int) -> np.ndarray:
    """Sums over the squares of a grid of `side` pixels, for a window that starts at (top, left) on it."""
    for axis, start in enumerate((top, left)):
        values = np.add.reduceat(values, np.arange(-(start % side), values.shape[axis], side).clip(0), axis)
    return values


def shown_bands(bands: int) -> int:
    return 3 if bands >= 3 else 1


def display_range(pixels: np.ma.MaskedArray, dtype: np.dtype) -> tuple[float, float]:
    """The values shown as black and white: 8-bit data is shown as it is, and any other is stretched."""
    values = pixels[..., : shown_bands(pixels.shape[2])].compressed()
    if dtype == np.uint8 or not values.size:
        return 0, 255
    low, high = np.percentile(values, (1, 99))
    return low, high if high > low else low + 1


def picture(pixels: np.ma.MaskedArray, limits: tuple[float, float]) -> str:
    """A lossless data URL of the first three bands, or the first; transparent where all are masked."""
    shown = pixels[..., : shown_bands(pixels.shape[2])]
    levels = np.interp(np.ma.filled(shown.astype(float), limits[0]), limits, (0, 255)).round()
    stream = io.BytesIO()
    Image.fromarray(np.dstack([levels, 255 * (shown.count(2) > 0)]).astype("uint8")).save(stream, "PNG")
    return "data:image/png;base64," + base64.b64encode(stream.getvalue()).decode()
