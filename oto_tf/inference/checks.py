"""Holding a model's correction back, cell by cell, where the pixels do not bear it out."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from ..codecs.base import Codec, Pass
from ..codecs.cells import CELL, Cells
from ..codecs.transforms import LUMA
from ..geometry import Box
from . import back_test
from .masks import fill_masked
from .signs import LINES, Signs

# A correction whose root mean square is below this many steps hardly ever leaves the quantisation intervals.
_SMALL_CORRECTION = 0.3
_SHARE_OF_STAIRS, _HIGH_STAIRS = 0.5, (0.6, 1.0)
_SHARE_IF_CLIPPED, _SHARE_IF_HARSH = 0.8, 0.4
_COLOUR_IF_SOFT = 0.6
_SLIVER = 1 / 24, 1 / 8


@dataclass(frozen=True)
class Checks:
    """The checks of one pass over one image.

    Attributes:
        codec: How the image was compressed.
        pass_: The pass.
        cells: The cells to check.
        held: What `stored` and `valid` cover.
        stored: The pass's (height, width, bands) as they were decoded.
        valid: Where they are valid, as (height, width, 1 or bands); None if everywhere.
        restore: Runs the model on a stack of images; None if it is not to be back-tested.
    """

    codec: Codec
    pass_: Pass
    cells: Cells
    held: Box
    stored: np.ndarray
    valid: np.ndarray | None
    restore: back_test.Images | None

    def apply(self, restored: np.ndarray, context: Box) -> None:
        """Holds back, in place, the model's result. It covers `context`."""
        inside, step = self.cells.whole & self.held & context, self.codec.step(self.pass_)
        stored, restored = self.stored[inside.within(self.held)], restored[inside.within(context)]
        shares, large = np.ones(len(self.cells), "float32"), np.zeros(len(self.cells), bool)
        if self.valid is not None:
            np.copyto(restored, stored, where=~self.valid[inside.within(self.held)])
            shares *= self._shares_of_slivers(self.valid)
        if self.codec.steps_vary:
            known = None if self.valid is None else self.cells.windows(self.valid, self.held).min(axis=-1)
            shares *= self.codec.support(self.pass_, self.cells.windows(self.stored, self.held), known)
            change = np.subtract(restored[..., 0], stored[..., 0], dtype="float32")
            energies, areas = self.cells.sums(np.square(change), inside)
            large = shares * np.sqrt(energies / areas) > _SMALL_CORRECTION * step
        # Mirrored more than once, any thin image would look like stripes.
        tested = self.restore is not None and min(self.cells.window_shape) >= CELL // 2
        clipped = self._test(shares) if tested else np.zeros(len(shares), bool)
        colours = self._shares_of_colour(tested)
        for index in np.flatnonzero((shares < 1) | large | (colours < 1)).tolist():
            part = (cell := self.cells[index]) & inside
            before, after = stored[part.within(inside)], restored[part.within(inside)]
            correction = shares[index] * np.subtract(after, before, dtype="float32")
            if colours[index] < 1:
                correction = colours[index] * correction + (1 - colours[index]) * (correction @ LUMA)[..., None]
            if clipped[index]:  # What is nearly black or white there was probably wholly so.
                low, high = self._ends
                correction[np.where(correction > 0, before < low + step / 6, before > high - step / 6)] = 0
            if large[index]:
                square = np.zeros((2, CELL, CELL, before.shape[2]), "float32")
                square[:, *part.within(cell)] = before, correction
                correction -= self.codec.excess(self.pass_, *square)[part.within(cell)]
            held_back = np.clip(before + correction, *self.codec.value_range(after.dtype))
            after[:] = held_back if after.dtype.kind == "f" else np.rint(held_back)

    def _test(self, shares: np.ndarray) -> np.ndarray:
        """Lowers the shares of the cells in which the model fails, and returns whether each cell is clipped."""
        assert self.restore is not None
        signs, known = self._signs, self._signs.valid
        (periodic, aligned), packed = signs.stripes(), signs.packed()
        unusual = (periodic + packed > 0) | signs.drawn() | self.codec.is_unusual(self.pass_, signs.mean_size)
        # What a codec keeps of these says little of the scene, so a model passes the back-test whatever that was.
        fades = (1 - periodic) * (1 - aligned) * (1 - packed) * (1 - signs.smooth())
        shares *= fades if known is None else np.where(known.all(axis=(1, 2)), fades, 1)  # A mask fakes those signs.
        clipped = signs.clipped(*self._ends)
        ceilings = np.interp(signs.harsh(clipped), (0, 1), (1, _SHARE_IF_HARSH))
        ceilings = np.min([ceilings, np.where(clipped, _SHARE_IF_CLIPPED, 1), self._shares_of_stairs(signs)], axis=0)
        if len(doubtful := np.flatnonzero(unusual & (shares * ceilings > 0))):
            windows = self._squares(self.stored, doubtful)
            valid = None if self.valid is None else self._squares(self.valid, doubtful).min(axis=-1)
            if valid is not None:
                windows = np.stack([fill_masked(*each, 0) for each in zip(windows, valid[..., None], strict=True)])
            compress = partial(self.codec.compress_again, self.pass_)
            shares[doubtful] *= back_test.safe_shares(windows, valid, compress, self.restore)
        np.minimum(shares, ceilings, out=shares)
        return clipped

    def _shares_of_slivers(self, valid: np.ndarray) -> np.ndarray:
        """Where a mask leaves little of a cell, the model sees mostly what we filled in."""
        part = self.cells.whole & self.held
        counts, areas = self.cells.sums(valid[part.within(self.held)].any(axis=2), part)
        return np.where(counts < areas, np.interp(counts / CELL**2, _SLIVER, (0, 1)), 1)

    def _shares_of_stairs(self, signs: Signs) -> np.ndarray:
        """Flat squares are either blocking or the pixels of an enlargement, which a back-test would move off the grid.

        The higher the steps between them, the less likely it is that the codec made them of a slope.
        """
        squares, heights = signs.stairs(self.codec.grid)
        heights /= self.codec.highest_stair(self.pass_) + 1e-6
        partly = 1 - squares * np.interp(heights, _HIGH_STAIRS, (0, 1))
        return np.where(squares < 1, partly, np.clip(1 - 1.5 * heights, 0, _SHARE_OF_STAIRS))

    def _shares_of_colour(self, tested: bool) -> np.ndarray:
        """How much of its correction to chroma each cell gets. A model guesses that from luma, as it goes on land."""
        shares = np.ones(len(self.cells), "float32")
        if self.stored.shape[2] != 3:
            return shares
        if self.codec.bands_alone:  # They have no chroma for the guards to hold back, so grey would be tinted.
            shares[np.equal(self._signs.lines, self._signs.lines[..., :1]).all(axis=(1, 2, 3))] = 0
        elif tested:
            shares *= (1 - self._signs.watery()) * np.interp(self._signs.soft(), (0, 1), (1, _COLOUR_IF_SOFT))
        return shares

    @cached_property
    def _signs(self) -> Signs:
        known = None if self.valid is None else self._lines(self.valid).min(axis=-1)
        return Signs(self._lines(self.stored), known, self.pass_.gain)

    @property
    def _ends(self) -> tuple[float, float]:
        """Black and white: the values at which the decoder clips."""
        return self.codec.value_range(self.stored.dtype)

    def _lines(self, values: np.ndarray) -> np.ndarray:
        rows = self._squares(values, part=(LINES, slice(None)))
        columns = self._squares(values, part=(slice(None), LINES))
        return np.concatenate([rows, columns.swapaxes(1, 2)], axis=1)

    def _squares(
        self, values: np.ndarray, indexes: np.ndarray | None = None, part: tuple[slice, ...] = ()
    ) -> np.ndarray:
        """As `Cells.windows`. Those of an image that is thinner than a cell are mirrored up to its size."""
        if self.cells.window_shape == (CELL, CELL):
            return self.cells.windows(values, self.held, indexes, part)
        margins = (0, 0), *((0, CELL - side) for side in self.cells.window_shape), (0, 0)
        return np.pad(self.cells.windows(values, self.held, indexes), margins, "symmetric")[:, *part]
