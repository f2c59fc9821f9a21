"""Restoring an image that is in memory."""

import math
import os
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..codecs import Codec, parse
from ..errors import ArgumentError
from ..geometry import Box, round_up
from ..pixels import as_image
from . import patchwork
from .models import ModelLike
from .patchwork import Sample
from .prepare import ImageInfo, prepare
from .restoration import chunk_side, chunk_threads, threads_for

_LEAST_ROWS = 128


def restore(pixels: Any, codec: Codec | str, model: ModelLike = "fast", *, valid: Any = None) -> np.ndarray:
    """Removes compression artifacts from a decoded image, of any size.

    Args:
        pixels: (height, width, bands) or (height, width), with the values that the decoder gave. The block grid is
            at the top left corner, unless JPEG's pixels show it elsewhere. NaN, and the masked values of a
            masked array, come back unchanged.
        codec: How it was compressed: a value from `oto_tf.codecs`, or a SPEC such as "jpeg:75". Parts whose
            pixels do not bear out a JPEG are left, and if none does it is refused.
        model: "tiny", "fast", "best", a .keras file, or a model from `oto_tf.load` or `oto_tf.OTO`.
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
    codec.check_values(image if known is None else image[np.broadcast_to(known, image.shape)])

    def read(box: Box) -> Sample:
        return image[box.within(extent)], None if known is None else known[box.within(extent)]

    extent, result = Box.of_shape(image.shape), image.copy()
    info = ImageInfo(extent, image.shape[2], image.dtype, masked=known is not None)
    decision = prepare(codec, model, map(read, info.sample_boxes(codec)), info)
    if (restoration := decision.restoration) is None:
        warnings.warn(f"The image was left as it is, because {decision.reason}.", stacklevel=2)
    else:
        chosen, threads = restoration.model, threads_for([restoration.model])

        def restore_chunk(box: Box) -> None:
            result[box.within(extent)] = patchwork.restore(decision.patches(box, read), box, extent, image, known)

        with chunk_threads(threads, [chosen]) as pool:
            list(pool.map(restore_chunk, _chunks(extent, chunk_side(chosen), threads)))
    result = result.reshape(np.shape(pixels))
    if np.ma.isMaskedArray(pixels):
        return np.ma.MaskedArray(result, pixels.mask.copy(), fill_value=pixels.fill_value)
    return result


def _chunks(extent: Box, side: int, threads: int) -> Iterator[Box]:
    """Equal chunks of at most this side, and enough of them for all threads unless they would be mostly halo."""
    height, width = extent.shape
    across = math.ceil(width / side)
    down = max(math.ceil(height / side), min(math.ceil(threads / across), height // _LEAST_ROWS))
    return extent.tiles(round_up(math.ceil(height / down), 32), round_up(math.ceil(width / across), 32))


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
