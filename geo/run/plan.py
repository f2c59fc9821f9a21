"""Cutting a raster into chunks. Pure geometry, with no I/O."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np

from oto_tf.errors import ArgumentError
from oto_tf.geometry import Box, round_up

from ..limits import MAX_CHUNK

# A chunk is one tile of the scratch file, and a TIFF tile's sides are multiples of this.
TILE_MULTIPLE = 16
_ROW_OF_CHUNKS_PIXELS = 2**24
_LEAST_ROWS = 256  # Flatter chunks would be largely halo.


@dataclass(frozen=True)
class Plan:
    """Equal chunks over a box, from its corner.

    Attributes:
        box: What is written.
        chunk: The height and width of a chunk.
        swath: Chunks are taken row by row within columns of about this many pixels.
    """

    box: Box
    chunk: tuple[int, int]
    swath: int

    @classmethod
    def cover(cls, box: Box, side: int, swath: int) -> Plan:
        """Chunks of about `side` squared. They are flatter in a very wide swath, so that a row fits the cache."""
        if not isinstance(side, Integral) or side < 1:
            raise ArgumentError(f"A chunk's side is a whole number of pixels from 1 up. Received: chunk={side}")
        side = min(int(side), MAX_CHUNK)
        height = min(side, max(_ROW_OF_CHUNKS_PIXELS // swath, side // 4))
        wanted = height, min(side * side // height, MAX_CHUNK)
        rows, columns = (round_up(min(a, b), TILE_MULTIPLE) for a, b in zip(wanted, box.shape, strict=True))
        return cls(box, (rows, columns), swath)

    def shared_by(self, threads: int) -> Plan:
        """The plan with flatter chunks, if the box is too small to give each thread one."""
        rows, columns = self.chunk
        share = -(-self.box.area // (min(columns, self.box.shape[1]) * max(threads, 1)))
        return replace(self, chunk=(min(rows, max(round_up(share, TILE_MULTIPLE), _LEAST_ROWS)), columns))

    @property
    def grid(self) -> tuple[int, int]:
        """The number of chunks down and across."""
        down, across = (-(-length // side) for length, side in zip(self.box.shape, self.chunk, strict=True))
        return down, across

    def __len__(self) -> int:
        return self.grid[0] * self.grid[1]

    def __iter__(self) -> Iterator[Box]:
        for swath in self.box.tiles(self.box.shape[0], round_up(self.swath, self.chunk[1])):
            yield from swath.tiles(*self.chunk)

    def chunks(self, cells: np.ndarray) -> list[Box]:
        """The chunks that are true in booleans of the shape `grid`, in the plan's order."""
        (rows, columns), (height, width), (top, left) = np.nonzero(cells), self.chunk, self.box.corner
        order = np.argsort(columns // -(-self.swath // width), kind="stable")
        corners = zip((top + rows[order] * height).tolist(), (left + columns[order] * width).tolist(), strict=True)
        return [Box(y, x, y + height, x + width) & self.box for y, x in corners]

    def area(self, cells: np.ndarray) -> int:
        """How many pixels those chunks have."""
        heights, widths = (
            np.minimum(side, length - np.arange(0, length, side))
            for side, length in zip(self.chunk, self.box.shape, strict=True)
        )
        return sum(int(height * widths[row].sum()) for height, row in zip(heights, cells, strict=True))

    def index(self, chunk: Box) -> int:
        """A chunk's place in row-major order."""
        row, column = (chunk.top - self.box.top) // self.chunk[0], (chunk.left - self.box.left) // self.chunk[1]
        return row * self.grid[1] + column

    def cells(self, box: Box) -> tuple[slice, slice]:
        """The rows and columns of the grid whose chunks a box touches."""
        rows, columns = (box & self.box).within(self.box)
        height, width = self.chunk
        bottom, right = -(-rows.stop // height), -(-columns.stop // width)
        return slice(rows.start // height, bottom), slice(columns.start // width, right)

    def merged(self, indexes: set[int]) -> list[Box]:
        """These chunks merged into a few boxes, measured from the corner of `box`."""
        across, (height, width) = self.grid[1], self.chunk
        runs: dict[tuple[int, int], list[list[int]]] = {}
        for start in sorted(index for index in indexes if index % across == 0 or index - 1 not in indexes):
            stop = start + 1
            while stop % across and stop in indexes:
                stop += 1
            row, first = divmod(start, across)
            rows = runs.setdefault((first, first + stop - start), [])
            if rows and rows[-1][1] == row:
                rows[-1][1] += 1
            else:
                rows.append([row, row + 1])
        return [
            Box(top * height, left * width, bottom * height, right * width) & Box.of_shape(self.box.shape)
            for (left, right), rows in runs.items()
            for top, bottom in rows
        ]
