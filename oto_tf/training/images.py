"""Training imagery: what is held out, and how windows are drawn from the rest."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from ..errors import ArgumentError
from ..geometry import Box
from ..pixels import is_one_image

HELD_OUT = 0.05
_FILES_TO_SPLIT_BY_FILE = 8
_TRIES = 10_000


class Crop(NamedTuple):
    """Clean (height, width, bands) pixels, and for a pair their degraded match."""

    clean: np.ndarray
    degraded: np.ndarray | None = None


@runtime_checkable
class Image(Protocol):
    """A clean image, or a matched pair, that is read a window at a time and from several threads."""

    name: str
    shape: tuple[int, int, int]
    dtype: np.dtype
    paired: bool

    def window(self, box: Box) -> Crop | None:
        """The pixels in a box, or None if any of them is masked."""
        ...


class ArrayImage:
    """An array, or a (clean, degraded) tuple of them. NaN and the masked values of a masked array are never drawn."""

    def __init__(self, pixels: Any, name: str) -> None:
        self.name, self.paired = name, isinstance(pixels, tuple)
        arrays = [np.asanyarray(array) for array in (pixels if self.paired else [pixels])]
        if len(arrays) != 1 + self.paired or any(a.ndim not in (2, 3) or a.dtype.kind not in "uif" for a in arrays):
            raise ArgumentError(
                "Training data is a list of images of shape (height, width) or (height, width, bands), or of "
                f"(clean, degraded) tuples. Received: {name} of shape {' and '.join(str(a.shape) for a in arrays)}"
            )
        self.arrays = [np.atleast_3d(array) for array in arrays]
        self.shape, self.dtype = self.arrays[0].shape, self.arrays[0].dtype
        check_match(name, *((array.shape, array.dtype) for array in self.arrays))

    def window(self, box: Box) -> Crop | None:
        return whole_window([array[box.top : box.bottom, box.left : box.right] for array in self.arrays])


def as_images(data: Iterable[Any]) -> list[Image]:
    """Reads the `data` argument of `train`."""
    if isinstance(data, str) or not isinstance(data, Iterable):
        raise ArgumentError(f"Training data is a list of arrays; oto_tf.geo.train reads files. Received: {data!r}")
    if is_one_image(data):
        data = [data]
    images = [item if isinstance(item, Image) else ArrayImage(item, f"image {i}") for i, item in enumerate(data)]
    if not images:
        raise ArgumentError("Training needs at least one image. Received: none")
    for image in images:
        if image.paired != images[0].paired:
            first, other = (f"{i.name} is {'a pair of ' * i.paired}{i.dtype}" for i in (images[0], image))
            raise ArgumentError(f"All training images must be of one kind. Received: {first}, and {other}")
    return images


def check_match(name: str, *layouts: tuple[tuple[int, ...], np.dtype]) -> None:
    if len(set(layouts)) > 1:
        found = " and ".join(f"{dtype} {shape}" for shape, dtype in layouts)
        raise ArgumentError(f"The two images of a pair have one size and data type. Received: {found} for {name}")


def whole_window(arrays: Sequence[np.ndarray]) -> Crop | None:
    """The window of one or two arrays, unless a value in them is masked or not finite."""
    if any(np.ma.is_masked(a) or (a.dtype.kind == "f" and not np.isfinite(a).all()) for a in arrays):
        return None
    return Crop(*map(np.asarray, arrays))


@dataclass(frozen=True)
class Part:
    """A part of an image whose corner lies on the block grid."""

    image: Image
    box: Box


def split(images: Sequence[Image], patch: int, grid: int) -> tuple[list[Part], list[Part]]:
    """The parts to train on, and those to validate on. They share no pixel, and do not depend on the seed.

    Whole images are held out where there are enough. Otherwise each gives a strip at the end of its longer side,
    if it is large enough.
    """
    parts = [Part(image, Box.of_shape(image.shape)) for image in images if min(image.shape[:2]) >= patch]
    if not parts:
        largest = max(images, key=lambda image: min(image.shape[:2]))
        raise ArgumentError(
            f"Training needs an image of at least {patch} px a side, the size of a patch. "
            f"Received: at most {largest.shape[1]} x {largest.shape[0]} px, in {largest.name}"
        )
    if len(parts) >= _FILES_TO_SPLIT_BY_FILE:
        count = max(1, round(HELD_OUT * len(parts)))
        chosen = {(2 * index + 1) * len(parts) // (2 * count) for index in range(count)}
        held = [parts[index] for index in sorted(chosen)]
        # One mosaic among small chips is most of the data, and must not be the part that is held out.
        if sum(part.box.area for part in held) <= sum(part.box.area for part in parts) / 4:
            return [part for index, part in enumerate(parts) if index not in chosen], held
    kept, held = [], []
    for part in parts:
        height, width = part.box.shape
        length = max(height, width)
        cut = (length - max(patch, round(HELD_OUT * length))) // grid * grid
        if cut < 2 * patch:
            kept.append(part)
            continue
        first = Box(0, 0, cut, width) if height >= width else Box(0, 0, height, cut)
        kept.append(Part(part.image, first))
        held.append(Part(part.image, part.box.minus(first)[0]))
    return kept, held


class NothingToDraw(ArgumentError):
    """The imagery is all masked or blank."""


class Sampler:
    """Draws square windows, evenly over the parts' pixels, that hold no masked pixel and are not blank."""

    def __init__(self, parts: Sequence[Part], patch: int) -> None:
        self.parts, self.patch = parts, patch
        # Once one window has been found, the tries are unlimited, so that sparse imagery cannot end a run.
        self._has_data = False
        self._ends = np.cumsum([part.box.area for part in parts])

    def draw(self, rng: np.random.Generator, side: int, grid: int) -> Crop:
        """A window that starts on the grid: of this side where there is room, and never smaller than a patch."""
        for attempt in itertools.takewhile(lambda tried: tried < _TRIES or self._has_data, itertools.count()):
            part = self.parts[np.searchsorted(self._ends, rng.integers(self._ends[-1]), side="right")]
            # Between scattered holes only a small window fits.
            size = min(side if attempt < 4 or attempt % 4 == 0 else self.patch, *part.box.shape)
            top, left = (int(rng.integers((length - size) // grid + 1)) * grid for length in part.box.shape)
            window = part.image.window(Box(top, left, top + size, left + size).moved(*part.box.corner))
            if window is not None and (window.clean != window.clean[0, 0]).any():
                self._has_data = True
                return window
        raise NothingToDraw(
            f"No patch of {self.patch} px without masked pixels, and not blank, turned up in {_TRIES} tries. "
            "Crop the imagery to where it has data, or use a smaller patch."
        )
