"""What counts as an image."""

from typing import Any

import numpy as np

from .errors import ArgumentError

MAX_BANDS = 512


def as_image(pixels: Any) -> np.ndarray:
    """The pixels as (height, width, bands), or an error that says what is wrong with their shape."""
    image = np.asarray(pixels)
    if image.ndim not in (2, 3) or not image.size or image.dtype.kind not in "uif":
        raise ArgumentError(
            f"Pixels are numbers of shape (height, width, bands) or (height, width). "
            f"Received: shape={image.shape}, dtype={image.dtype}"
        )
    image = np.atleast_3d(image)
    if image.shape[2] > MAX_BANDS or (image.shape[0] <= 4 and image.shape[2] > 16):
        raise ArgumentError(
            f"Bands come last, and there are at most {MAX_BANDS}: move them with np.moveaxis(pixels, 0, -1). "
            f"Received: shape={image.shape}"
        )
    return image


def is_one_image(images: Any) -> bool:
    """Whether something given as several images is one, whose rows are not images."""
    return isinstance(images, np.ndarray) and (images.ndim == 2 or (images.ndim == 3 and images.shape[2] <= 16))
