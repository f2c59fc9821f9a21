"""Restoring a random sample of a source's windows, at a cost that does not depend on its size."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, islice
from pathlib import Path

import numpy as np

from oto_tf.codecs import Codec
from oto_tf.geometry import Box
from oto_tf.inference.models import ModelLike
from oto_tf.inference.restoration import Restoration

from ..detect.decision import FileDecision
from ..errors import SourceError
from ..read.mosaics.regions import Region
from ..read.raster import Raster
from ..read.sources.folders import find_rasters
from ..read.sources.listing import Sources
from .blocks import restore_file
from .source import RestoredSource

SIDE = 256
WINDOWS = 16
_TRIES_A_WINDOW = 8  # Where most of a raster is masked.
_MOST_TILES = 2**22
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
        result: The raster that it shows in, which may take only some of its bands, or resample it.
        density: About how many of its pixels lie behind one of that raster's.
    """

    file: Raster
    decision: FileDecision
    box: Box
    restoration: Restoration | None
    stored: np.ma.MaskedArray
    restored: np.ma.MaskedArray
    seen: np.ndarray | None
    result: Raster
    density: float

    @property
    def result_share(self) -> float:
        """How many of the result's values there are for one of its own."""
        return len(self.result.image_bands) / self.stored.shape[2] / self.density


@dataclass(frozen=True)
class Sample:
    """Windows that have data.

    Attributes:
        windows: The windows.
        weights: How many such windows each stands for.
        pixels: How many pixels the source has.
        errors: Why some of a folder's files could not be read.
    """

    windows: list[Window]
    weights: list[float]
    pixels: int
    errors: tuple[str, ...] = ()


def sample(source: Sources, model: ModelLike, codec: Codec | str | None) -> Sample:
    """A folder is taken as separate files, as `oto restore` takes it, and only some of them are opened."""
    if not (isinstance(source, str | os.PathLike) and Path(source).is_dir()):
        return _sample(RestoredSource.open(source, model, codec), WINDOWS)
    windows, weights, pixels, errors = [], [], 0.0, []
    for file, count, stands_for in (picks := _picks(find_rasters(source))):
        try:
            part = _sample(RestoredSource.open(file, model, codec), count)
        except SourceError as error:
            errors.append(error)
            continue
        windows += part.windows
        weights += [weight * stands_for for weight in part.weights]
        pixels += part.pixels * stands_for
    if errors and len(errors) == len(picks):
        raise errors[0]
    return Sample(windows, weights, round(pixels), tuple(map(str, errors)))


def _picks(files: Sequence[Path]) -> list[tuple[Path, int, float]]:
    """Some files, each with its number of windows and how many such files it stands for."""
    sizes = np.array([file.stat().st_size + 1 if file.exists() else 1 for file in files], float)
    # A large file gets more of the windows. By bytes alone, one that is lossless would crowd out those to restore.
    chances = (sizes / sizes.sum() + 1 / len(files)) / 2
    picks = np.searchsorted(chances.cumsum(), (np.arange(WINDOWS) + 0.5) / WINDOWS)
    counts = np.bincount(picks, minlength=len(files)).tolist()
    if len(files) <= WINDOWS:
        return [(file, max(count, 1), 1) for file, count in zip(files, counts, strict=True)]
    return [(files[at], counts[at], counts[at] / WINDOWS / chances[at]) for at in np.flatnonzero(counts).tolist()]


def _sample(source: RestoredSource, count: int) -> Sample:
    areas = [(region, region.box) for region in source.regions if region.name]
    found = _sample_in(source, areas, count)
    left = [window.restoration is None for window in found.windows]
    if 4 * left.count(False) >= count or not (tiles := _stored_tiles(source)):
        return found
    stored = _sample_in(source, tiles, count)
    if sum(window.restoration is not None for window in stored.windows) <= left.count(False):
        return found
    windows, weights = compress(found.windows, left), compress(found.weights, left)
    return Sample([*stored.windows, *windows], [*stored.weights, *weights], found.pixels)


def _stored_tiles(source: RestoredSource) -> list[tuple[Region, Box]]:
    """Where a few sparse files have JPEG tiles. Blind tries seldom find them."""
    tiles = []
    for region in source.regions if len(source.regions) <= WINDOWS else ():
        is_large = region.name and region.copied and region.located and region.box.area >= WINDOWS * SIDE**2
        if is_large and (store := source.decision(region).tiles):
            with source.file_of(region).dataset() as dataset:
                boxes = (store.box_of(at).moved(*region.offset) for at in store.spread(dataset, _MOST_TILES))
            tiles += [(region, part) for box in boxes if (part := box & region.box).area]
    return tiles


def _sample_in(source: RestoredSource, areas: list[tuple[Region, Box]], count: int) -> Sample:
    windows, weights, tried = [], [], 0
    for region, box in islice(_places(source.raster, areas), _TRIES_A_WINDOW * count):
        tried += box.area
        parts = [part for part in source.regions_in(box) if part.name and (part == region or not region.located)]
        if parts and (window := _window(source, max(parts, key=lambda part: (part.box & box).area), box)):
            windows.append(window)
            weights.append(box.area * window.density / window.box.area)
        if len(windows) == count:
            break
    pixels = min(sum(box.area for _, box in areas), source.raster.extent.area)
    return Sample(windows, [weight * pixels / tried for weight in weights], pixels)


def _places(raster: Raster, areas: list[tuple[Region, Box]]) -> Iterator[tuple[Region, Box]]:
    """The areas' tiles in a fixed random order. A narrow last row or column joins its neighbour."""
    boxes = [box for _, box in areas]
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
        yield areas[index][0], Box(top, left, bottom, right)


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
    restoration, density = largest and largest.restoration, region.density if region.redirected else 1
    return Window(file, decision, box, restoration, stored, restored, seen, source.raster, density)
