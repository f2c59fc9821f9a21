"""Restoring an image whose parts were compressed in different ways. Each part sees the others as its context."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..geometry import Box, hull
from .restoration import Restoration


class Patch(NamedTuple):
    """A part of an image, and how it is restored."""

    box: Box
    restoration: Restoration

    def moved(self, rows: int, columns: int) -> "Patch":
        extent, (row, column) = self.restoration.extent.moved(rows, columns), self.restoration.origin
        restoration = replace(self.restoration, extent=extent, origin=(row + rows, column + columns))
        return self._replace(box=self.box.moved(rows, columns), restoration=restoration)


def needed(patches: Iterable[Patch], box: Box) -> Box:
    """The pixels to read for a box, given the patches in it."""
    return hull([box, *(restoration.needed(part) for part, restoration in patches)])


def restore(patches: Sequence[Patch], box: Box, held: Box, pixels: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
    """The box with its patches restored, and the rest as it is. `pixels` and `valid` cover `held`."""

    def inputs(restoration: Restoration, part: Box) -> tuple[np.ndarray, np.ndarray | None]:
        window = restoration.needed(part).within(held)
        return pixels[window], None if valid is None else valid[window]

    alike: dict[Restoration, list[Box]] = {}
    for part, restoration in patches:
        alike.setdefault(_in_phase(restoration), []).append(part)
    result = pixels[box.within(held)].copy()
    for restoration, parts in alike.items():
        for run in _runs(restoration, parts):
            restored = restoration.restore(whole := hull(run), *inputs(restoration, whole))
            for part in run:
                result[part.within(box)] = restored[part.within(whole)]
    return result


def _in_phase(restoration: Restoration) -> Restoration:
    """The same value for all restorations that differ only in which block's corner they name."""
    (row, column), period = restoration.origin, restoration.model.card.alignment
    return replace(restoration, origin=(row % period, column % period))


def _runs(restoration: Restoration, parts: list[Box]) -> list[list[Box]]:
    """The parts in groups that each go through the model as one image, so that few pixels are spent on halos."""

    def cost(run: list[Box]) -> int:
        return restoration.context(hull(run)).area

    runs: list[list[Box]] = []
    for part in sorted(parts):
        runs.append([part])
        while len(runs) > 1 and cost(runs[-2] + runs[-1]) <= cost(runs[-2]) + cost(runs[-1]):
            runs[-2:] = [runs[-2] + runs[-1]]
    return [parts] if cost(parts) <= sum(map(cost, runs)) else runs
