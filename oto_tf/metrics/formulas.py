"""The arithmetic of PSNR, SSIM and PSNR-B, written once for NumPy and `keras.ops`.

`xp` is either module. Images are floats of shape (batch, height, width, bands), divided by their peak. `valid` has
the same shape, and is 1 where a sample counts and 0 elsewhere. Each measure is a (sum, count) pair for each image,
so that the pairs of a raster's windows add up to the raster's. With `own`, only the first `own` rows and columns
are counted: the rest is there for their neighbourhoods.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from ..errors import ArgumentError

Array = Any
Sum = tuple[Array, Array]


def check_settings(peak: float, block: int | None) -> None:
    """Refuses a peak or a block size that would give a meaningless score."""
    if not 0 < peak < np.inf:
        raise ArgumentError(f"A peak is a positive number. Received: peak={peak!r}")
    if block is not None and not (isinstance(block, int | np.integer) and block >= 2):
        raise ArgumentError(f"A block size is a whole number from 2 up. Received: block={block!r}")


def ssim_taps(block: int | None) -> list[float]:
    """One axis of SSIM's window: an 11-tap Gaussian of deviation 1.5, or a flat window of `block` taps."""
    taps = np.ones(block) if block else np.exp(-0.5 * (np.arange(-5, 6) / 1.5) ** 2)
    return (taps / taps.sum()).tolist()


def squared_error(xp: ModuleType, truth: Array, image: Array, valid: Array, own: int | None = None) -> Sum:
    return _total(xp, xp.square(truth - image), valid, own)


def similarity(
    xp: ModuleType, truth: Array, image: Array, valid: Array, taps: list[float], own: int | None = None
) -> Sum:
    """SSIM (Wang et al., 2004) over the windows that lie wholly inside the image and hold no masked sample."""
    truth_mean, image_mean = _blur(truth, taps), _blur(image, taps)
    product, squares = truth_mean * image_mean, xp.square(truth_mean) + xp.square(image_mean)
    covariance = _blur(truth * image, taps) - product
    variances = _blur(xp.square(truth) + xp.square(image), taps) - squares
    index = (2 * product + 0.01**2) * (2 * covariance + 0.03**2) / ((squares + 0.01**2) * (variances + 0.03**2))
    return _total(xp, index, 1 - xp.sign(_blur(1 - valid, taps)), own)


def neighbour_steps(
    xp: ModuleType,
    image: Array,
    valid: Array,
    block: int,
    sides: Sequence[Array],
    origin: Sequence[int] = (0, 0),
    own: int | None = None,
) -> tuple[Sum, Sum]:
    """The squared differences of neighbours across block boundaries, and elsewhere.

    `sides` is the whole image's (height, width), and `origin` the (row, column) of the first pixel on the block grid.
    """
    across, within = [], []
    for side, start in zip(sides, origin, strict=True):
        steps, pairs = xp.square(image[:, 1:] - image[:, :-1]), valid[:, 1:] * valid[:, :-1]
        lines = xp.reshape(xp.arange(1, xp.shape(image)[1]) + start, (1, -1, 1, 1))
        crossing = xp.where(xp.equal(lines % block, 0), pairs, xp.zeros_like(pairs))
        boundary, interior = _total(xp, steps, crossing, own), _total(xp, steps, pairs - crossing, own)
        # Published scores count side / block - 1 boundaries on a line, even where that is a fraction.
        uncounted = boundary[1] * (xp.ceil(side / block) - side / block) / xp.maximum(xp.ceil(side / block) - 1, 1)
        across.append(add(boundary, (0, -uncounted)))
        within.append(add(interior, (0, uncounted)))
        image, valid = xp.swapaxes(image, 1, 2), xp.swapaxes(valid, 1, 2)
    return add(*across), add(*within)


def add(first: Sum, second: Sum) -> Sum:
    return first[0] + second[0], first[1] + second[1]


def mean(xp: ModuleType, measure: Sum) -> Array:
    return measure[0] / xp.maximum(measure[1], 1)


def blocking_effect(xp: ModuleType, across: Sum, within: Sum, block: int, sides: Sequence[Array]) -> Array:
    """What PSNR-B (Yim and Bovik, 2011) adds to the mean squared error."""
    excess = xp.maximum(mean(xp, across) - mean(xp, within), 0)
    return excess * float(np.log2(block)) / xp.log2(xp.maximum(xp.minimum(*sides), 2))


def decibels(xp: ModuleType, error: Array) -> Array:
    return -10 * xp.log10(error)


def _total(xp: ModuleType, values: Array, weights: Array, own: int | None) -> Sum:
    values, weights = values[:, :own, :own], weights[:, :own, :own]
    return xp.sum(values * weights, axis=(1, 2, 3)), xp.sum(weights, axis=(1, 2, 3))


def _blur(image: Array, taps: list[float]) -> Array:
    spans = [slice(start, start + 1 - len(taps) or None) for start in range(len(taps))]
    rows: Array = sum(tap * image[:, span] for tap, span in zip(taps, spans, strict=True))
    return sum(tap * rows[:, :, span] for tap, span in zip(taps, spans, strict=True))
