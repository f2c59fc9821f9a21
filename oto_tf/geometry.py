"""Rectangles of pixels. Pure arithmetic, with no I/O."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

Point = tuple[int, int]
"""A (row, column) position."""

SAMPLE_SIDE = 256
SAMPLES_ACROSS = 4


def round_up(value: int, multiple: int) -> int:
    # It also takes tensors, and ONNX divides negative integers towards zero.
    return (value + multiple - 1) // multiple * multiple


class Box(NamedTuple):
    """The rows `top` to `bottom` and the columns `left` to `right`, ends excluded."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def of_shape(cls, shape: tuple[int, ...]) -> "Box":
        return cls(0, 0, shape[0], shape[1])

    @property
    def corner(self) -> Point:
        return self.top, self.left

    @property
    def shape(self) -> tuple[int, int]:
        return max(self.bottom - self.top, 0), max(self.right - self.left, 0)

    @property
    def area(self) -> int:
        return self.shape[0] * self.shape[1]

    def __and__(self, other: "Box") -> "Box":
        """The overlap, whose area is 0 if there is none."""
        top, left = max(self.top, other.top), max(self.left, other.left)
        return Box(top, left, max(min(self.bottom, other.bottom), top), max(min(self.right, other.right), left))

    def moved(self, rows: int, columns: int) -> "Box":
        return Box(self.top + rows, self.left + columns, self.bottom + rows, self.right + columns)

    def grown(self, margin: int) -> "Box":
        return Box(self.top - margin, self.left - margin, self.bottom + margin, self.right + margin)

    def snapped(self, period: int, origin: Point = (0, 0)) -> "Box":
        """The smallest box around this one whose edges lie on a grid through `origin`."""
        top, left, bottom, right = self.moved(-origin[0], -origin[1])
        box = Box(top // period * period, left // period * period, round_up(bottom, period), round_up(right, period))
        return box.moved(*origin)

    def within(self, outer: "Box") -> tuple[slice, slice]:
        """The slices that take this box out of an array that covers `outer`."""
        top, left, bottom, right = self.moved(-outer.top, -outer.left)
        return slice(top, bottom), slice(left, right)

    def tiles(self, height: int, width: int) -> Iterator["Box"]:
        """Covers the box, row by row from its corner, with boxes of at most this size."""
        for top in range(self.top, self.bottom, height):
            for left in range(self.left, self.right, width):
                yield Box(top, left, top + height, left + width) & self

    def minus(self, other: "Box") -> list["Box"]:
        """Up to four boxes that cover what `other` leaves of this one."""
        cut = self & other
        if not cut.area:
            return [self]
        around = (
            Box(self.top, self.left, cut.top, self.right),
            Box(cut.bottom, self.left, self.bottom, self.right),
            Box(cut.top, self.left, cut.bottom, cut.left),
            Box(cut.top, cut.right, cut.bottom, self.right),
        )
        return [box for box in around if box.area]


def hull(boxes: Iterable[Box]) -> Box:
    """The smallest box around some boxes."""
    tops, lefts, bottoms, rights = zip(*boxes, strict=True)
    return Box(min(tops), min(lefts), max(bottoms), max(rights))


def sample_boxes(extent: Box, period: int, origin: Point = (0, 0)) -> list[Box]:
    """A fixed, bounded set of windows spread over `extent` that do not overlap, each starting on a grid."""

    def starts(first: int, stop: int, phase: int) -> list[int]:
        first += (phase - first) % period
        side = round_up(SAMPLE_SIDE, period)
        count = min(SAMPLES_ACROSS, round_up(max(stop - first, 0), side) // side)
        spare = max(stop - first - count * side, 0)
        return [first + i * side + spare * (2 * i + 1) // (2 * count) // period * period for i in range(count)]

    rows, columns = starts(extent.top, extent.bottom, origin[0]), starts(extent.left, extent.right, origin[1])
    return [Box(top, left, top + SAMPLE_SIDE, left + SAMPLE_SIDE) & extent for top in rows for left in columns]
