"""Restoring a random sample of a source's windows, at a cost that does not depend on its size."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from oto_tf.codecs import Codec
from oto_tf.geometry import Box
from oto_tf.inference.models import ModelLike
from oto_tf.inference.restoration import Restoration

from ..detect.decision import FileDecision
from ..read.mosaics.regions import Region
from ..read.raster import Raster
from ..read.sources.folders import find_rasters
from ..read.sources.listing import Sources
from .blocks import restore_file
from .source import RestoredSource

SIDE = 256
WINDOWS = 16
_TRIES_A_WINDOW = 8  # Where most of a raster is masked.
_STREAMED_PIXELS = 2**26  # Only the start of a stream is sampled.


@dataclass(frozen=True)
class Window:
    """A window of one file.

    Attributes:
        file: The file.
        decision: What is done with it.
        box: Where the window lies in it.
        restoration: How most of the window is restored, if any of it is.
        stored: Its image bands, masked where they are not valid.
        restored: The same after restoring.
        seen: Where the model sees the stored values, as (height, width, 1 or bands); None if everywhere.
        result_shape: The height and width of the result that it goes into.
    """

    file: Raster
    decision: FileDecision
    box: Box
    restoration: Restoration | None
    stored: np.ma.MaskedArray
    restored: np.ma.MaskedArray
    seen: np.ndarray | None
    result_shape: tuple[int, int]


@dataclass(frozen=True)
class Sample:
    """Windows that have data, how many such windows each stands for, and the source's number of pixels."""

    windows: list[Window]
    weights: list[float]
    pixels: int


def sample(source: Sources, model: ModelLike, codec: Codec | str | None) -> Sample:
    """A folder is taken as separate files, as `oto restore` takes it, and only some of them are opened."""
    if not (isinstance(source, str | os.PathLike) and Path(source).is_dir()):
        return _sample(RestoredSource.open(source, model, codec), WINDOWS)
    files = find_rasters(source)
    sizes = np.array([file.stat().st_size + 1 if file.exists() else 1 for file in files], float)
    # Evenly spaced bytes pick the files, so a large one gets more of the windows.
    picks = np.searchsorted(sizes.cumsum(), (np.arange(WINDOWS) + 0.5) / WINDOWS * sizes.sum())
    counts, few = np.bincount(picks, minlength=len(files)), len(files) <= WINDOWS
    windows, weights, pixels = [], [], 0.0
    for index in range(len(files)) if few else np.flatnonzero(counts):
        part = _sample(RestoredSource.open(files[index], model, codec), max(counts[index], 1))
        stands_for = 1 if few else counts[index] / WINDOWS * sizes.sum() / sizes[index]
        windows += part.windows
        weights += [weight * stands_for for weight in part.weights]
        pixels += part.pixels * stands_for
    return Sample(windows, weights, round(pixels))


def _sample(source: RestoredSource, count: int) -> Sample:
    regions = [region for region in source.regions if region.name]
    windows, tried = [], 0
    for region, box in islice(_places(source.raster, regions), _TRIES_A_WINDOW * count):
        tried += box.area
        parts = [part for part in source.regions_in(box) if part.name and (part == region or not region.located)]
        if parts and (window := _window(source, max(parts, key=lambda part: (part.box & box).area), box)):
            windows.append(window)
        if len(windows) == count:
            break
    pixels = min(sum(region.box.area for region in regions), source.raster.extent.area)
    return Sample(windows, [pixels / max(tried, 1)] * len(windows), pixels)


def _places(raster: Raster, regions: list[Region]) -> Iterator[tuple[Region, Box]]:
    """The regions' tiles in a fixed random order. A narrow last row or column joins its neighbour."""
    boxes = [region.box for region in regions]
    if raster.is_stream:
        boxes = [box & Box(0, 0, max(_STREAMED_PIXELS // box.right, SIDE), box.right) for box in boxes]
    grids = np.maximum((np.array([box.shape for box in boxes], "int64").reshape(-1, 2) + SIDE // 2) // SIDE, 1)
    starts = np.concatenate([[0], grids.prod(axis=1).cumsum()])
    for number in np.random.default_rng(0).choice(starts[-1], min(starts[-1], _TRIES_A_WINDOW * WINDOWS), False):
        index = np.searchsorted(starts, number, "right") - 1
        (down, across), box = grids[index].tolist(), boxes[index]
        row, column = divmod(int(number - starts[index]), across)
        top, left = box.top + row * SIDE, box.left + column * SIDE
        bottom, right = (
            box.bottom if row == down - 1 else top + SIDE,
            box.right if column == across - 1 else left + SIDE,
        )
        yield regions[index], Box(top, left, bottom, right)


def _like(box: Box, whole: Box, file: Raster) -> Box:
    """A window of a file that is restored and then resampled, about as far along it as `box` is in `whole`."""
    top, left = (
        max(file.shape[axis] - SIDE, 0) * (box[axis] - whole[axis]) // max(whole.shape[axis] - box.shape[axis], 1)
        for axis in (0, 1)
    )
    return Box(0, 0, SIDE, SIDE).moved(top, left)


def _window(source: RestoredSource, region: Region, box: Box) -> Window | None:
    file = source.file_of(region) if region.restorable else source.raster
    box = region.in_file(box) if region.copied else _like(box, region.box, file) if region.redirected else box
    decision = source.decision(region)
    if not (box := box & file.extent).area:
        return None
    blocks = restore_file(file, decision, box)
    stored, restored = (file.masked(block)[..., file.image_bands] for block in blocks)
    if not stored.count():
        return None
    largest = max(decision.patches_of(file, box), key=lambda patch: patch.box.area, default=None)
    seen = decision.image_of(file, blocks[0])[1]
    return Window(file, decision, box, largest and largest.restoration, stored, restored, seen, source.raster.shape)
