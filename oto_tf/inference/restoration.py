"""The restoring function that every interface shares, and the geometry that makes it seamless."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from ..backend import cpu_count
from ..codecs.base import Codec, Pass
from ..codecs.cells import CELL, Cells
from ..errors import ArgumentError
from ..geometry import Box, Point, hull, round_up
from .checks import Checks
from .engines.base import Model
from .masks import FILL_REACH, fill_masked

_MID_GREY = 128
_MAX_THREADS = 32  # More would wait for reading and writing, and only cost memory.
_LARGEST_REUSED_BLOCK = 31 * 2**20


@dataclass(frozen=True)
class Restoration:
    """A measured codec and its model, applied to an image whose block grid passes through `origin`.

    Attributes:
        codec: How the image was compressed.
        model: What restores it.
        extent: Where the image is.
        origin: A corner of one of its blocks.
        masked: Whether any of it may be masked.
    """

    codec: Codec
    model: Model
    extent: Box
    origin: Point = (0, 0)
    masked: bool = False

    def context(self, box: Box) -> Box:
        """The box with its halo: all that the result inside it depends on. Its corner may lie outside the image."""
        card = self.model.card
        halo = card.halo + (round_up(FILL_REACH, card.alignment) if self.masked else 0)
        return self._aligned(box).grown(halo) & self.extent.snapped(card.alignment, self.origin)

    def needed(self, box: Box) -> Box:
        """The pixels to read for a box."""
        return hull([self.context(box), self._cells(box).around]) & self.extent

    def restore(self, box: Box, pixels: np.ndarray, valid: np.ndarray | None = None) -> np.ndarray:
        """The box with its valid pixels restored. Any box gives the whole image's result.

        Args:
            box: What to return.
            pixels: (height, width, bands) of `needed(box)`.
            valid: Where they are valid, as (height, width, 1 or bands); None if everywhere.
        """
        held, valid = self.needed(box), None if valid is None or valid.all() else valid
        result = pixels[box.within(held)].copy()
        if valid is not None and not valid[box.within(held)].any():
            return result
        context = replace(self, masked=self.masked and valid is not None).context(box)
        inside, given = context & held, (pixels, valid)
        pixels, valid = pixels[inside.within(held)], None if valid is None else valid[inside.within(held)]
        if inside != context:
            rows, columns = inside.within(context)
            margins = (rows.start, context.shape[0] - rows.stop), (columns.start, context.shape[1] - columns.stop)
            pixels = np.pad(pixels, (*margins, (0, 0)), "edge")
            valid = None if valid is None else np.pad(valid, (*margins, (0, 0)), "edge")
        wanted, aligned = box.within(context), (self._aligned(box) & context).moved(-context.top, -context.left)
        for pass_ in self.passes(pixels.shape[-1], pixels.dtype):
            bands = as_index(pass_.bands)
            known = None if valid is None else valid if valid.shape[2] == 1 else valid[..., bands]
            known = None if known is None or known.all() else known
            restored = self._run(pixels[..., bands], known, pass_, aligned)
            restored = self._checked(restored, context, pass_, box, *given)[wanted]
            result[..., bands] = restored if known is None else np.where(known[wanted], restored, result[..., bands])
        return result

    def passes(self, bands: int, dtype: np.dtype) -> list[Pass]:
        """The codec's passes, regrouped to fit the model."""
        passes, card = self.codec.passes(bands, dtype), self.model.card
        if card.kind is not None or card.bands == 1 or not passes:
            return passes
        # A network that is not conditioned takes as many bands together as it was built for.
        if bands < card.bands:
            if bands > 1:
                raise ArgumentError(f"The model {card.name} takes {card.bands} bands. Received: {bands}")
            return passes
        together = replace(passes[0], bands=tuple(range(card.bands)), offset=passes[0].offset[:1])
        return [together, *(pass_ for pass_ in passes if pass_.bands[0] >= card.bands)]

    def _aligned(self, box: Box) -> Box:
        """What the model must get right for a box. Where the steps vary, the checks look at whole cells."""
        box = box.snapped(CELL, self.origin) if self.codec.steps_vary else box
        return box.snapped(self.model.card.alignment, self.origin)

    def _cells(self, box: Box) -> Cells:
        return Cells(box, self.extent, self.origin, self.codec.grid)

    def _checked(
        self, restored: np.ndarray, context: Box, pass_: Pass, box: Box, pixels: np.ndarray, valid: np.ndarray | None
    ) -> np.ndarray:
        """A pass's result on `context`, held back where it must be. The rest is what `restore` was given."""
        if not self.codec.has_back_test:
            return restored
        bands, restored = as_index(pass_.bands), np.require(restored, requirements="W")
        valid = valid if valid is None or valid.shape[2] == 1 else valid[..., bands]
        stored = pixels[..., bands] if valid is None else np.where(valid, pixels[..., bands], 0)
        # A network that is not conditioned was trained by the user, for this imagery.
        run = partial(self._run_windows, pass_) if self.model.card.kind else None
        checks = Checks(self.codec, pass_, self._cells(box), self.needed(box), stored, valid, run)
        checks.apply(restored, context)
        return restored

    def _run_windows(self, pass_: Pass, windows: np.ndarray) -> np.ndarray:
        """Restores (windows, side, side, bands), whether or not the side is aligned."""
        side = windows.shape[1]
        margin = 0, -side % self.model.card.alignment
        return self._run(np.pad(windows, ((0, 0), margin, margin, (0, 0)), "edge"), None, pass_)[:, :side, :side]

    def _run(self, pixels: np.ndarray, valid: np.ndarray | None, pass_: Pass, wanted: Box | None = None) -> np.ndarray:
        as_stored = pixels.dtype == np.uint8 and pass_.gain == 1 and not any(pass_.offset)
        offset = np.array(pass_.offset, "float32")
        scaled = pixels if as_stored else (pixels.astype("float32") - offset) * np.float32(pass_.gain)
        if valid is not None:
            # A model of pairs takes stored values, whose middle it has recorded.
            scaled = fill_masked(scaled, valid, self.model.card.provenance.get("means", _MID_GREY))
        stack = scaled.reshape(-1, *scaled.shape[-3:])
        restored = self.model.engine().run(stack, pass_.parameters, wanted).reshape(scaled.shape)
        if as_stored:
            return restored
        restored = restored / np.float32(pass_.gain) + offset
        restored = np.clip(restored, *self.codec.value_range(pixels.dtype), out=restored)
        return (restored if pixels.dtype.kind == "f" else np.rint(restored, out=restored)).astype(pixels.dtype)


def as_index(bands: Sequence[int]) -> slice | list[int]:
    """A slice where possible, because it copies nothing."""
    return slice(bands[0], bands[-1] + 1) if tuple(bands) == tuple(range(bands[0], bands[-1] + 1)) else list(bands)


def reach(model: Model) -> int:
    """How far from a box the pixels that it needs may lie, whatever the grid's origin and the mask."""
    card = model.card
    return card.halo + round_up(FILL_REACH, card.alignment) + card.alignment + CELL


def chunk_side(model: Model) -> int:
    """A chunk side that keeps the halo cheap. The paper's networks, at full resolution, need more memory a pixel."""
    return 512 if model.card.kind is None and model.card.multiply_adds > 100_000 else 1024


def threads_for(models: Sequence[Model], cores: int | None = None) -> int:
    """How many chunks to restore at once. Each takes one core."""
    return max([min(cores or cpu_count(), _MAX_THREADS), *(model.in_flight for model in models)])


@contextmanager
def chunk_threads(count: int, models: Sequence[Model]) -> Iterator[ThreadPoolExecutor]:
    """A pool that is waited for on leaving. Ctrl-C first cancels the requests that served models have under way."""
    _reuse_large_arrays()
    with ThreadPoolExecutor(count) as pool:
        try:
            yield pool
        except KeyboardInterrupt:
            for model in models:
                model.interrupt()
            raise


@cache
def _reuse_large_arrays() -> None:
    """Once glibc has freed a large block, it reuses each chunk's arrays instead of mapping new pages for them."""
    bytes(_LARGEST_REUSED_BLOCK)
