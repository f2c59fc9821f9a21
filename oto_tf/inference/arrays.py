"""Restoring an image that is in memory."""

import os
import warnings
from typing import Any

import numpy as np

from ..codecs import Codec, Unknown, parse
from ..errors import ArgumentError
from ..geometry import Box, sample_boxes
from .applicability import why_unfit
from .masks import fill_masked
from .models import choose
from .restoration import Restoration, chunk_side, chunk_threads, in_flight

MAX_BANDS = 512


def restore(pixels: Any, codec: Codec | str, model: Any = "fast", *, valid: Any = None) -> np.ndarray:
    """Removes compression artifacts from a decoded image, of any size.

    Args:
        pixels: (height, width, bands) or (height, width), with the values that the decoder gave and the block grid
            at the top left corner. NaN, and the masked values of a masked array, come back unchanged.
        codec: How it was compressed: a value from `oto_tf.codecs`, or a SPEC such as "jpeg:75".
        model: "fast", "best", a .keras file, or a model from `oto_tf.load` or `oto_tf.OTO`.
        valid: Optional booleans, of the image's shape or (height, width). Other pixels come back unchanged
            and do not affect the result.

    Returns:
        An array of the same shape and dtype. If the codec left nothing to restore, it is a copy, and a warning
        says why.

    Example:
        >>> from oto_tf.codecs import JPEG
        >>> decoded = JPEG(quality=75).degrade(np.full((20, 30, 3), 90, "uint8"))
        >>> restore(decoded, JPEG(quality=75)).shape
        (20, 30, 3)
    """
    if isinstance(pixels, str | os.PathLike):
        raise ArgumentError("This restores an array. For a file use oto_tf.geo.restore(source, destination).")
    codec = parse(codec)
    image = as_image(pixels)
    known = _known(pixels, image, valid)
    check_values(image if known is None else image[np.broadcast_to(known, image.shape)], codec)

    def read(box: Box) -> tuple[np.ndarray, np.ndarray | None]:
        return image[box.within(extent)], None if known is None else known[box.within(extent)]

    extent, result = Box.of_shape(image.shape), image.copy()
    codec = codec.measure(whole_samples([read(box) for box in sample_boxes(extent, codec.grid)]))
    chosen = choose(model, codec)
    if reason := why_unfit(chosen.card, codec, image.shape[2], image.dtype):
        warnings.warn(f"The image was left as it is, because {reason}.", stacklevel=2)
    else:
        restoration, side = Restoration(codec, chosen, extent, masked=known is not None), chunk_side(chosen)

        def restore_chunk(box: Box) -> None:
            result[box.within(extent)] = restoration.restore(box, *read(restoration.needed(box)))

        with chunk_threads(in_flight(chosen), [chosen]) as pool:
            list(pool.map(restore_chunk, extent.tiles(side, side)))
    result = result.reshape(np.shape(pixels))
    if np.ma.isMaskedArray(pixels):
        return np.ma.MaskedArray(result, pixels.mask.copy(), fill_value=pixels.fill_value)
    return result


def whole_samples(windows: list[tuple[np.ndarray, np.ndarray | None]]) -> list[np.ndarray]:
    """What a codec may measure: the windows with nothing masked, or else the best of them with the mask filled."""
    whole = [pixels for pixels, valid in windows if valid is None or valid.all()]
    if whole:
        return whole
    partial = [(pixels, valid) for pixels, valid in windows if valid is not None and valid.any()]
    partial.sort(key=lambda window: -window[1].mean())
    return [_with_typical_values(pixels, valid) for pixels, valid in partial[:4]]


def _with_typical_values(pixels: np.ndarray, valid: np.ndarray) -> np.ndarray:
    return fill_masked(pixels, valid, np.median(pixels[np.broadcast_to(valid, pixels.shape)]))


def check_values(values: np.ndarray, codec: Codec) -> None:
    """Refuses values that this codec's decoder cannot have given, since its model would make garbage of them."""
    low, high = codec.value_range(values.dtype)
    if not values.size or isinstance(codec, Unknown) or (values.dtype == np.uint8 and low <= 0 and high >= 255):
        return
    smallest, largest = values.min(), values.max()
    rescaled = values.dtype.kind == "f" and max(-smallest, largest) <= 2 and (values % 1).any()
    if smallest < low or largest > high or rescaled:
        expected = f", from {low} to {high}" if np.isfinite(high) else ""
        raise ArgumentError(
            f"Pixels must have the values that the {codec.kind} decoder gave{expected}, not rescaled ones. "
            f"Received: {values.dtype} from {smallest:g} to {largest:g}"
        )


def as_image(pixels: Any) -> np.ndarray:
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


def _known(pixels: Any, image: np.ndarray, valid: Any) -> np.ndarray | None:
    """Where the image has data, as (height, width, 1 or bands); None if everywhere."""
    known = np.ones((*image.shape[:2], 1), bool)
    if valid is not None:
        if np.shape(valid) not in (image.shape, image.shape[:2], known.shape):
            raise ArgumentError(f"valid has the image's shape, {image.shape}. Received: shape={np.shape(valid)}")
        known = np.atleast_3d(np.asarray(valid, bool))
    if np.ma.is_masked(pixels):
        known = known & ~np.atleast_3d(pixels.mask)
    if image.dtype.kind == "f":
        known = known & np.isfinite(image)
    return None if known.all() else known
