"""Holding a model's correction back, cell by cell, where the pixels do not bear it out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..codecs.base import Codec, Pass
from ..codecs.cells import CELL, Cells
from ..geometry import Box
from . import back_test
from .masks import fill_masked

# A correction whose root mean square is below this many steps hardly ever leaves the quantisation intervals.
_SMALL_CORRECTION = 0.3


@dataclass(frozen=True)
class Checks:
    """The checks of one pass over one image.

    Attributes:
        codec: How the image was compressed.
        pass_: The pass.
        step: Its typical quantisation step.
        cells: The cells to check.
        held: What `stored` and `valid` cover.
        stored: The pass's (height, width, bands) as they were decoded.
        valid: Where they are valid, as (height, width, 1 or bands); None if everywhere.
        restore: Runs the model on a stack of images; None if it is not to be back-tested.
    """

    codec: Codec
    pass_: Pass
    step: float
    cells: Cells
    held: Box
    stored: np.ndarray
    valid: np.ndarray | None
    restore: Callable[[np.ndarray], np.ndarray] | None

    def apply(self, restored: np.ndarray, context: Box) -> None:
        """Holds back, in place, the model's result. It covers `context`."""
        inside, step = self.cells.whole & self.held & context, self.step
        stored, restored = self.stored[inside.within(self.held)], restored[inside.within(context)]
        if self.valid is not None:
            np.copyto(restored, stored, where=~self.valid[inside.within(self.held)])
        shares, large = np.ones(len(self.cells), "float32"), np.zeros(len(self.cells), bool)
        if self.codec.steps_vary:
            shares *= self.codec.support(self.pass_, self.cells.windows(self.stored, self.held), self._known())
            change = np.subtract(restored[..., 0], stored[..., 0], dtype="float32")
            large = shares * self.cells.root_mean_squares(change, inside) > _SMALL_CORRECTION * step
        clipped = self._back_test(shares)
        for index in np.flatnonzero((shares < 1) | large).tolist():
            part = (cell := self.cells[index]) & inside
            before, after = stored[part.within(inside)], restored[part.within(inside)]
            correction = shares[index] * np.subtract(after, before, dtype="float32")
            if clipped[index]:  # What is nearly black or white there was probably wholly so.
                low, high = self._ends
                correction[np.where(correction > 0, before < low + step / 2, before > high - step / 2)] = 0
            if large[index]:
                square = np.zeros((2, CELL, CELL, before.shape[2]), "float32")
                square[:, *part.within(cell)] = before, correction
                correction -= self.codec.excess(self.pass_, *square)[part.within(cell)]
            held_back = np.clip(before + correction, *self.codec.value_range(after.dtype))
            after[:] = held_back if after.dtype.kind == "f" else np.rint(held_back)

    def _back_test(self, shares: np.ndarray) -> np.ndarray:
        """Lowers the shares of the cells in which the model fails, and returns whether each cell is clipped."""
        if self.restore is None or self.cells.window_shape != (CELL, CELL):
            return np.zeros(len(shares), bool)
        known = None if self.valid is None else self._lines(self.valid).min(axis=-1)
        lines, ends = self._scaled(self._lines(self.stored)), self._scaled(self._ends)
        signs = back_test.look_at(lines, known, ends, self.codec.bands_alone)
        if len(doubtful := np.flatnonzero((signs.unusual | self.codec.is_unusual(self.pass_)) & (shares > 0))):
            windows, known = self.cells.windows(self.stored, self.held, doubtful), self._known(doubtful)
            if known is not None:
                windows = np.stack([fill_masked(*each, 0) for each in zip(windows, known[..., None], strict=True)])
            compress = partial(self.codec.compress_again, self.pass_)
            shares[doubtful] *= back_test.safe_shares(windows, known, compress, self.restore)
        np.minimum(shares, self.codec.clipped_share, out=shares, where=signs.clipped)
        return signs.clipped

    @property
    def _ends(self) -> np.ndarray:
        """Black and white: the values at which the decoder clips, as (2, 1)."""
        return np.array(self.codec.value_range(self.stored.dtype), "float32")[:, None]

    def _known(self, indexes: np.ndarray | None = None) -> np.ndarray | None:
        return None if self.valid is None else self.cells.windows(self.valid, self.held, indexes).min(axis=-1)

    def _lines(self, values: np.ndarray) -> np.ndarray:
        rows = self.cells.windows(values, self.held, part=(back_test.LINES, slice(None)))
        columns = self.cells.windows(values, self.held, part=(slice(None), back_test.LINES))
        return np.concatenate([rows, columns.swapaxes(1, 2)], axis=1)

    def _scaled(self, values: np.ndarray) -> np.ndarray:
        if self.pass_.gain == 1 and not any(self.pass_.offset):
            return values
        return (values - np.array(self.pass_.offset, "float32")) * np.float32(self.pass_.gain)
