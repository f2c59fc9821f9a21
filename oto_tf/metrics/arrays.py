"""The metrics as functions, and as a `Scorer` for images larger than memory."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..errors import ArgumentError
from ..pixels import as_image
from . import formulas

METRICS = ("psnr", "ssim", "psnr_b")
WINDOW = 1024  # The side of a scorer's window, without its overlap.
_TILE = 128  # Divides a window, and keeps the passes of SSIM in the cache.
Window = tuple[slice, slice]


def psnr(truth: ArrayLike, image: ArrayLike, *, peak: float | None = None, mask: ArrayLike | None = None) -> float:
    """The peak signal-to-noise ratio in dB, over all bands together. Equal images give infinity.

    Args:
        truth: The original, of shape (height, width) or (height, width, bands).
        image: The image to score, of the same shape.
        peak: The span of possible values, such as 4095 for 12 bits. See `default_peak`.
        mask: True where a sample counts, of shape (height, width) or the images' shape. What a masked array hides,
            and NaN in `truth`, never count.

    Example:
        >>> truth = np.zeros((16, 16), "uint8")
        >>> round(psnr(truth, truth + 1), 2)
        48.13
    """
    return _score("psnr", truth, image, peak, mask)


def ssim(
    truth: ArrayLike,
    image: ArrayLike,
    block: int | None = None,
    *,
    peak: float | None = None,
    mask: ArrayLike | None = None,
) -> float:
    """The structural similarity, averaged over bands and over the windows that hold no masked sample.

    Args:
        truth, image, peak, mask: As for `psnr`.
        block: The side of a flat window, in place of the usual 11x11 Gaussian.

    Example:
        >>> truth = np.arange(256, dtype="uint8").reshape(16, 16)
        >>> round(ssim(truth, truth), 4)
        1.0
    """
    return _score("ssim", truth, image, peak, mask, ssim_block=block)


def psnr_b(
    truth: ArrayLike, image: ArrayLike, block: int = 8, *, peak: float | None = None, mask: ArrayLike | None = None
) -> float:
    """PSNR with a penalty for steps across block boundaries in `image`. The order of the arguments matters.

    Args:
        truth, image, peak, mask: As for `psnr`.
        block: The period of the block grid, which starts at the first pixel.

    Example:
        >>> truth = np.tile(np.arange(16, dtype="uint8"), (16, 1))
        >>> blocky = truth // 8 * 8 + 4
        >>> round(psnr(truth, blocky), 1), round(psnr_b(truth, blocky), 1)
        (40.7, 33.4)
    """
    return _score("psnr_b", truth, image, peak, mask, block=block)


def default_peak(truth: np.ndarray, *others: np.dtype) -> float:
    """255 for 8-bit integers, 65535 for 16-bit ones, and 1 for floats from 0 to 1. Anything else has no default.

    `others` are the dtypes of the images to score. If one is unsigned and of another depth, there is no default.
    """
    for other in others:
        if other.kind == "u" and other.itemsize != truth.dtype.itemsize:
            raise ArgumentError(
                "The original and the image differ in depth. Convert one, or give the peak if they have one scale. "
                f"Received: {truth.dtype} and {other}"
            )
    if truth.dtype.kind in "iu" and truth.dtype.itemsize <= 2:
        return 256.0**truth.dtype.itemsize - 1
    if truth.dtype.kind == "f" and not np.ma.filled((truth < 0) | (truth > 1), False).any():
        return 1.0
    raise ArgumentError(f"Give the peak (as in peak=255): these values do not tell it. Received: dtype={truth.dtype}")


def luma(rgb: np.ndarray) -> np.ndarray:
    """The paper's luma of an 8-bit (height, width, 3) image: BT.601, from 16 to 235, rounded.

    Example:
        >>> luma(np.array([[[0, 0, 0], [255, 255, 255]]], "uint8")).tolist()
        [[16, 235]]
    """
    if rgb.dtype != np.uint8 or rgb.shape[-1] != 3:
        raise ArgumentError(f"Luma needs three 8-bit bands. Received: dtype={rgb.dtype}, shape={rgb.shape}")
    thousandths = rgb @ np.array([65481, 128553, 24966], "int32")
    return (16 + (thousandths + 127500) // 255000).astype("uint8")


class Scorer:
    """Scores an image a window at a time. The result is that of the functions on the whole image.

    Args:
        shape: The whole image's (height, width).
        peak: The span of possible values.
        block: PSNR-B's block size.
        ssim_block: The side of a flat SSIM window; None for the 11x11 Gaussian.
        origin: The (row, column) of the image's first pixel on the block grid, if it is a crop.
        metrics: Which of "psnr", "ssim" and "psnr_b" to compute.

    Example:
        >>> truth = np.zeros((600, 1500), "uint8")
        >>> image = truth + 1
        >>> scorer = Scorer(truth.shape, peak=255)
        >>> for window in scorer.windows():
        ...     scorer.update(window, truth[window], image[window])
        >>> round(scorer.result()["psnr"], 2)
        48.13
    """

    def __init__(
        self,
        shape: tuple[int, ...],
        peak: float,
        block: int = 8,
        *,
        ssim_block: int | None = None,
        origin: tuple[int, int] = (0, 0),
        metrics: Iterable[str] = METRICS,
    ) -> None:
        formulas.check_settings(peak, block)
        formulas.check_settings(peak, ssim_block)
        self.shape, self.peak, self.block, self.origin, self.metrics = shape[:2], peak, block, origin, tuple(metrics)
        if not set(self.metrics) <= set(METRICS):
            raise ArgumentError(f"The metrics are {', '.join(METRICS)}. Received: metrics={self.metrics}")
        self._taps = formulas.ssim_taps(ssim_block)
        self._sums = dict.fromkeys(("error", "similarity", "across", "within"), (np.zeros(1), np.zeros(1)))

    def windows(self) -> Iterator[Window]:
        """The (rows, columns) slices to pass to `update`, each once, in any order. They overlap a little."""
        return self._cut(self.shape, WINDOW)

    def update(self, window: Window, truth: np.ndarray, image: np.ndarray, mask: np.ndarray | None = None) -> None:
        """Adds one window. The arrays hold that window alone, and are otherwise as for `psnr`."""
        valid = ~(np.ma.getmaskarray(truth) | np.ma.getmaskarray(image)) & np.isfinite(np.ma.getdata(truth))
        valid, truth, image = (np.atleast_3d(np.ma.getdata(array)) for array in (valid, truth, image))
        if mask is not None:
            valid &= np.atleast_3d(mask).astype(bool)
        for tile in self._cut(np.minimum(valid.shape[:2], WINDOW), _TILE):
            counted = valid[tile][None]
            scaled = (np.where(counted, array[tile], 0).astype(float) / self.peak for array in (truth, image))
            origin = [self.origin[axis] + window[axis].start + tile[axis].start for axis in (0, 1)]
            for name, measure in self._measure(next(scaled), next(scaled), counted.astype(float), origin):
                self._sums[name] = formulas.add(self._sums[name], measure)

    def result(self) -> dict[str, float]:
        """Each metric so far. One with nothing to count, such as SSIM of an image smaller than its window, is NaN."""
        sums, error = self._sums, formulas.mean(np, self._sums["error"])
        blocking = formulas.blocking_effect(np, sums["across"], sums["within"], self.block, self.shape)
        with np.errstate(divide="ignore"):
            scores = {
                "psnr": (formulas.decibels(np, error), sums["error"]),
                "ssim": (formulas.mean(np, sums["similarity"]), sums["similarity"]),
                "psnr_b": (formulas.decibels(np, error + blocking), sums["error"]),
            }
        return {name: scores[name][0].item() if scores[name][1][1] else np.nan for name in self.metrics}

    def _cut(self, shape: Iterable[int], side: int) -> Iterator[Window]:
        """Squares of `side`, each extended down and right by what its last pixels' neighbourhoods need."""
        for top, left in itertools.product(*(range(0, extent, side) for extent in shape)):
            bottom, right = np.minimum(np.add((top, left), side + len(self._taps) - 1), self.shape).tolist()
            yield slice(top, bottom), slice(left, right)

    def _measure(
        self, truth: np.ndarray, image: np.ndarray, valid: np.ndarray, origin: list[int]
    ) -> Iterator[tuple[str, formulas.Sum]]:
        yield "error", formulas.squared_error(np, truth, image, valid, _TILE)
        if "ssim" in self.metrics:
            yield "similarity", formulas.similarity(np, truth, image, valid, self._taps, _TILE)
        if "psnr_b" in self.metrics:
            steps = formulas.neighbour_steps(np, image, valid, self.block, self.shape, origin, _TILE)
            yield from zip(("across", "within"), steps, strict=True)


def _score(
    name: str, truth: ArrayLike, image: ArrayLike, peak: float | None, mask: ArrayLike | None, **settings: Any
) -> float:
    truth, image = np.asanyarray(truth), np.asanyarray(image)
    if truth.ndim not in (2, 3) or np.atleast_3d(truth).shape != np.atleast_3d(image).shape:
        raise ArgumentError(
            "Both images must have one shape, (height, width) or (height, width, bands). "
            f"Received: truth.shape={truth.shape}, image.shape={image.shape}"
        )
    if name != "psnr":
        as_image(truth)  # It refuses bands that come first, as rasterio reads them.
    mask = np.broadcast_to(True, truth.shape) if mask is None else np.asarray(mask)
    if mask.shape not in (truth.shape, truth.shape[:2], (*truth.shape[:2], 1)):
        raise ArgumentError(f"A mask is (height, width) or the images' {truth.shape}. Received: shape={mask.shape}")
    scorer = Scorer(truth.shape, default_peak(truth, image.dtype) if peak is None else peak, metrics=[name], **settings)
    for window in scorer.windows():
        scorer.update(window, truth[window], image[window], mask[window])
    return scorer.result()[name]
