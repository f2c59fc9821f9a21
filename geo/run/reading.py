"""Reading a box on demand, long after its source was opened: for lazy arrays, chips and views."""

import warnings

import numpy as np

from oto_tf.codecs import JPEG
from oto_tf.geometry import Box
from oto_tf.inference.models import Model, choose
from oto_tf.inference.restoration import chunk_side

from ..errors import SourceError
from ..read import handles
from ..read.raster import Block, Raster, stamp_of
from . import workers
from .plan import Plan
from .source import RestoredSource


def side_for(model: Model | str) -> int:
    """The chunk side for a model. For a size, the codec is not known yet, so the JPEG model stands in."""
    return chunk_side(choose(model, JPEG()) if isinstance(model, str) else model)


def read_stored(raster: Raster, box: Box) -> Block:
    check_unchanged(raster)
    with handles.cache_of(raster.cache_for(box.shape[0])):
        return raster.read(box)


def read_restored(source: RestoredSource, box: Box, side: int | None = None) -> Block:
    """A box of any size, restored a piece at a time, with a warning for each reason to leave part of it as it is."""
    workers.prepare()
    raster = source.raster
    check_unchanged(raster)
    side = side or side_for(source.model)
    with handles.cache_of(raster.cache_for(box.shape[0])):
        regions = source.regions_in(box)
        for region in source.regions_in(box.grown(source.reach)):
            if region.restorable and region.name != raster.name:
                check_unchanged(source.file_of(region))
        for reason in {source.decision(region).reason for region in regions} - {None}:
            subject = "Part of " if len(source.regions) > 1 else ""
            warnings.warn(f"{subject}{raster.label} was left as it is, because {reason}.", stacklevel=1)
        if box.area <= 2 * side**2:
            return source.read(box)
        pixels, mask = np.empty((*box.shape, raster.count), raster.dtype), np.empty(box.shape, bool)
        for piece in Plan.cover(box, side, box.shape[1]):
            pixels[piece.within(box)], mask[piece.within(box)] = source.read(piece)
        return Block(pixels, mask if raster.has_mask else None)


def check_unchanged(raster: Raster) -> None:
    if stamp_of(raster.name) != raster.stamp:
        raise SourceError(f"{raster.label} has changed or gone since it was opened. Open it again.")
