"""The fixed grid of cells on which a restoration is checked. Each is judged alone, so all chunks and areas agree."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ..geometry import Box, Point, round_up

CELL = 64


@dataclass(frozen=True)
class Cells:
    """The cells that a box touches, row by row.

    A cell is judged by its *window*: itself, or at the image's edge the nearest whole square that starts on a block.

    Attributes:
        box: What is restored.
        extent: Where the image is.
        origin: A corner of a cell, and of one of the codec's blocks.
        block: The side of those blocks.
    """

    box: Box
    extent: Box
    origin: Point
    block: int

    def __len__(self) -> int:
        return self.whole.area // CELL**2

    def __getitem__(self, index: int) -> Box:
        row, column = divmod(index, self.whole.shape[1] // CELL)
        return Box(0, 0, CELL, CELL).moved(self.whole.top + row * CELL, self.whole.left + column * CELL)

    @cached_property
    def whole(self) -> Box:
        """The box that the cells fill."""
        return self.box.snapped(CELL, self.origin)

    @property
    def around(self) -> Box:
        """The box that holds all the windows."""
        (tops, height), (lefts, width) = self._spans
        return Box(tops[0], lefts[0], tops[-1] + height, lefts[-1] + width)

    @property
    def window_shape(self) -> tuple[int, int]:
        """A cell's, unless the image is smaller."""
        return self._spans[0][1], self._spans[1][1]

    def windows(
        self, values: np.ndarray, held: Box, indexes: np.ndarray | None = None, part: tuple[slice, ...] = ()
    ) -> np.ndarray:
        """The windows of an array that covers `held`, as (cells, height, width, ...); or a part of some of them."""
        (tops, height), (lefts, width) = self._spans
        rows, columns = np.divmod(np.arange(len(self)) if indexes is None else indexes, len(lefts))
        shape = len(values) - height + 1, values.shape[1] - width + 1, height, width, *values.shape[2:]
        squares = as_strided(values, shape, values.strides[:2] + values.strides, writeable=False)
        return squares[:, :, *part][np.take(tops, rows) - held.top, np.take(lefts, columns) - held.left]

    def sums(self, plane: np.ndarray, held: Box) -> tuple[np.ndarray, np.ndarray]:
        """Each cell's sum and area, of a plane that covers `held`: the part of the cells that is in the image."""
        rows, columns = (np.arange(self.whole[axis] - held[axis], held.shape[axis], CELL).clip(0) for axis in (0, 1))
        sums = np.add.reduceat(np.add.reduceat(plane, columns, axis=1, dtype="float32"), rows, axis=0)
        areas = np.outer(np.diff([*rows, held.shape[0]]), np.diff([*columns, held.shape[1]]))
        return sums.ravel(), areas.ravel()

    @cached_property
    def _spans(self) -> list[tuple[list[int], int]]:
        """For each axis, where the windows start, and their length."""
        whole, spans = self.whole, []
        for axis, phase in enumerate(self.origin):
            start, stop = self.extent[axis], self.extent[axis + 2]
            first = min(phase + round_up(start - phase, self.block), stop - 1)
            length = min(CELL, stop - first)
            last = first + (stop - length - first) // self.block * self.block
            spans.append(([min(max(at, first), last) for at in range(whole[axis], whole[axis + 2], CELL)], length))
        return spans
