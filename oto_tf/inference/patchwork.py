"""Restoring an image whose parts were compressed in different ways. Each part sees the others as its context."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..geometry import Box, hull
from .restoration import Restoration

Sample = tuple[np.ndarray, np.ndarray | None]
"""A window's (height, width, bands) pixels, and where they are valid as (height, width, 1 or bands), or None."""
Reader = Callable[[Box], Sample]


class Patch(NamedTuple):
    """A part of an image, and how it is restored: everywhere, or only `where`, which is (height, width, 1 or bands)."""

    box: Box
    restoration: Restoration
    where: np.ndarray | None = None

    def moved(self, rows: int, columns: int) -> "Patch":
        extent, (row, column) = self.restoration.extent.moved(rows, columns), self.restoration.origin
        restoration = replace(self.restoration, extent=extent, origin=(row + rows, column + columns))
        return self._replace(box=self.box.moved(rows, columns), restoration=restoration)


def checked(restoration: Restoration, box: Box, read: Reader) -> list[Patch]:
    """The part of a box whose pixels bear out the codec. Its blocks are a fixed grid, so any box gives the same."""
    codec, (row, column) = restoration.codec, restoration.origin
    if not codec.check_reach:
        return [Patch(box, restoration)]
    around = box.snapped(codec.grid, restoration.origin).grown(codec.check_reach) & restoration.extent
    where = codec.borne_out(*read(around), (row - around.top, column - around.left))
    return _trimmed(Patch(box, restoration, None if where is None else where[box.within(around)]))


def beneath(upper: Sequence[Patch], lower: Iterable[Patch]) -> list[Patch]:
    """The upper patches, and what they leave of the lower ones."""
    result = list(upper)
    for box, restoration, where in lower:
        for above in upper:
            if (both := above.box & box).area:
                taken = np.zeros((*box.shape, 1 if above.where is None else above.where.shape[2]), bool)
                taken[both.within(box)] = True if above.where is None else above.where[both.within(above.box)]
                where = ~taken if where is None else where & ~taken
        result += _trimmed(Patch(box, restoration, where))
    return result


def _trimmed(patch: Patch) -> list[Patch]:
    """The patch without its empty margins; nothing if it is all empty."""
    if patch.where is None or patch.where.all():
        return [patch._replace(where=None)]
    rows, columns = np.flatnonzero(patch.where.any(axis=(1, 2))), np.flatnonzero(patch.where.any(axis=(0, 2)))
    if not len(rows):
        return []
    box = Box(int(rows[0]), int(columns[0]), int(rows[-1]) + 1, int(columns[-1]) + 1).moved(*patch.box.corner)
    return [Patch(box, patch.restoration, patch.where[box.within(patch.box)])]


def needed(patches: Iterable[Patch], box: Box) -> Box:
    """The pixels to read for a box, given the patches in it."""
    return hull([box, *(restoration.needed(part) for part, restoration, _ in patches)])


def restore(patches: Sequence[Patch], box: Box, held: Box, pixels: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
    """The box with its patches restored, and the rest as it is. `pixels` and `valid` cover `held`."""

    alike: dict[Restoration, list[Patch]] = {}
    for patch in patches:
        alike.setdefault(_in_phase(patch.restoration), []).append(patch)
    result = pixels[box.within(held)].copy()
    for restoration, group in alike.items():
        for whole, run in _runs(restoration, group):
            window = restoration.needed(whole).within(held)
            restored = restoration.restore(whole, pixels[window], None if valid is None else valid[window])
            for part, _, where in run:
                np.copyto(
                    result[part.within(box)], restored[part.within(whole)], where=True if where is None else where
                )
    return result


def _in_phase(restoration: Restoration) -> Restoration:
    """The same value for all restorations that differ only in which block's corner they name."""
    (row, column), period = restoration.origin, restoration.model.card.alignment
    return replace(restoration, origin=(row % period, column % period))


def _runs(restoration: Restoration, patches: list[Patch]) -> list[tuple[Box, list[Patch]]]:
    """Groups of patches, with their hulls, that each go through the model as one image, to spend little on halos."""

    def cost(box: Box) -> int:
        return restoration.context(box).area

    whole = hull(patch.box for patch in patches)
    if whole.area == sum(patch.box.area for patch in patches):
        return [(whole, patches)]
    runs = [(patch.box, [patch]) for patch in patches]
    # Down first, which makes files of their strips, and then across.
    for order in (lambda run: run[0].corner[::-1], lambda run: run[0].corner):
        runs, waiting = [], sorted(runs, key=order)
        for box, run in waiting:
            while runs and cost(both := hull([runs[-1][0], box])) <= cost(runs[-1][0]) + cost(box):
                box, run = both, runs.pop()[1] + run
            runs.append((box, run))
    return [(whole, patches)] if cost(whole) <= sum(cost(box) for box, _ in runs) else runs
