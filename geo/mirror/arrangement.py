"""Telling from their seams how a cache's tiles lie. A z/x/y folder does not say, and other folders look like one."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from oto_tf.geometry import Box, Point

_SEAM_SHARE = 0.7  # Of the difference between unrelated edges.
_ENOUGH_DIFFERENCE = 400  # In levels, summed over seams: about ten of ordinary ground.


class Arrangement(NamedTuple):
    """How stored rows and columns map to the ground: TMS counts from the south, and WMTS puts the row first."""

    from_south: bool = False
    swapped: bool = False

    def placed(self, place: Point) -> Point:
        row, column = place[::-1] if self.swapped else place
        return -row if self.from_south else row, column

    def box_of(self, place: Point, shape: tuple[int, ...]) -> Box:
        row, column = self.placed(place)
        return Box.of_shape(shape).moved(row * shape[0], column * shape[1])


_KNOWN = Arrangement(), Arrangement(from_south=True), Arrangement(swapped=True)


def arrangement_of(samples: Iterable[Mapping[Point, np.ndarray]]) -> Arrangement | None:
    """The one in which groups of nearby tiles continue each other; None if they do so in none."""
    totals = np.zeros((len(_KNOWN), 2))
    for pictures in samples:
        totals += [_differences({each.placed(place): pixels for place, pixels in pictures.items()}) for each in _KNOWN]
        if totals[:, 1].min() > _ENOUGH_DIFFERENCE:
            break
    seams, unrelated = totals[best := int(totals[:, 0].argmin())]
    return _KNOWN[best] if seams < _SEAM_SHARE * unrelated else None


def _differences(pictures: Mapping[Point, np.ndarray]) -> np.ndarray:
    """The summed difference across each seam, and that between the far edges of the same two tiles."""
    total = np.zeros(2)
    for (row, column), first in pictures.items():
        for axis, place in enumerate([(row + 1, column), (row, column + 1)]):
            if (second := pictures.get(place)) is not None and second.shape[:2] == first.shape[:2]:
                near = np.moveaxis(first[..., 0], axis, 0)[[-1, 0]].astype(int)
                total += np.abs(near - np.moveaxis(second[..., 0], axis, 0)[[0, -1]]).mean(axis=1)
    return total
