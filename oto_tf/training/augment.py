"""Making more kinds of imagery out of what there is, so that a model also knows other sensors."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageFilter

from ..codecs.transforms import LUMA
from .synthetic import HARD_CASES, filtered, log_uniform, shapes, unbalanced

_FILTERS = (Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS)
_SHRUNK, _SHARPENED, _SHAPES = 0.30, 0.13, 0.08
_HARD, _UNBALANCED = 0.12, 0.15
_BLURRED, _SATURATED, _NOISY, _COLLARED, _JITTERED = 0.04, 0.30, 0.08, 0.04, 0.5


@dataclass(frozen=True)
class Augmentation:
    """Changes clean windows at random.

    Attributes:
        varied: False leaves only flips and transposes.
        oversampled: The share of windows that are enlarged, as an oversampled product is.
    """

    varied: bool = True
    oversampled: float = 0.04

    def zoom(self, rng: np.random.Generator) -> float:
        """How much to enlarge the next window. It is drawn first, because it decides how much to read."""
        choice = rng.random() if self.varied else 1.0
        if choice < _SHRUNK:
            return rng.uniform(0.5, 1)
        return log_uniform(rng, 1.2, 5) if choice < _SHRUNK + self.oversampled else 1.0

    def apply(self, pixels: np.ndarray, side: int, rng: np.random.Generator) -> np.ndarray:
        """Resizes a square (side, side, bands) window and changes it. The result is float32, not rounded."""
        pixels = pixels[:: rng.choice((1, -1)), :: rng.choice((1, -1))]
        pixels = pixels.swapaxes(0, 1) if rng.random() < 0.5 else pixels
        # Colours and levels mean something only on the 8-bit scale.
        varied, resized = self.varied and pixels.dtype == np.uint8, side != len(pixels)
        if varied and not resized:
            pixels = _retextured(pixels, rng)
        image = _resized(pixels, side, _FILTERS[rng.integers(3)]) if resized else pixels.astype("float32")
        return _recoloured(image, rng) if varied else image


def _resized(pixels: np.ndarray, side: int, resampling: Image.Resampling) -> np.ndarray:
    planes = np.ascontiguousarray(pixels.transpose(2, 0, 1), "float32")
    return np.dstack([np.asarray(Image.fromarray(plane).resize((side, side), resampling)) for plane in planes])


def _retextured(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    choice = rng.random() * (1 - _SHRUNK) - _HARD
    if choice < 0:
        return HARD_CASES[rng.integers(len(HARD_CASES))](pixels, rng)
    if choice < _SHAPES:
        return shapes(pixels, rng)
    if choice < _SHAPES + _SHARPENED:
        change: ImageFilter.Filter = ImageFilter.UnsharpMask(rng.uniform(0.6, 1.5), int(rng.integers(40, 250)), 0)
    elif choice < _SHAPES + _SHARPENED + _BLURRED:
        change = ImageFilter.GaussianBlur(rng.uniform(0.5, 2))
    else:
        return pixels
    return filtered(pixels, change)


def _recoloured(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    jittered = rng.random() < _JITTERED
    if image.shape[2] == 3:
        saturation = rng.uniform(1, 3.5) if rng.random() < _SATURATED else rng.uniform(0.6, 1.4) if jittered else 1
        mix = saturation * np.eye(3) + (1 - saturation) * LUMA[:, None]
        image = image @ (mix[:, rng.permutation(3)] if rng.random() < 0.1 else mix).astype("float32")
        if rng.random() < _UNBALANCED:
            image = unbalanced(image, 0.3, rng)
    if jittered:
        contrast = log_uniform(rng, 0.5, 1.5)
        image = image * contrast + float((1 - contrast) * image.mean() + rng.uniform(-30, 30))
    if rng.random() < _NOISY:
        shape = image.shape if rng.random() < 0.5 else (*image.shape[:2], 1)
        image = image + log_uniform(rng, 0.7, 8) * rng.standard_normal(shape, "float32")
    if rng.random() < _COLLARED:
        rows, columns = np.ogrid[: len(image), : len(image)]
        turn = rng.uniform(0, 2 * np.pi)
        across = (rows - len(image) / 2) * np.sin(turn) + (columns - len(image) / 2) * np.cos(turn)
        image[across > rng.uniform(-0.1, 0.4) * len(image)] = rng.choice((0, 255))
    return image.clip(0, 255)
