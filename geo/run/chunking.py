"""Choosing a job's plan: the chunk size that suits its models and files, and the chunks that can be skipped."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from oto_tf.geometry import Box
from oto_tf.inference.restoration import chunk_side

from ..read.mosaics.finding import filled_gaps
from ..read.raster import SWATH
from .job import Job
from .plan import TILE_MULTIPLE, Plan

_COPYING_CHUNK = 1024
_LARGEST_CHUNK_BYTES, _MANY_BANDS_CHUNK = 2**27, 512


def plan_for(job: Job, side: int | None = None) -> Plan:
    return next(plans_for(job, [_default_side(job) if side is None else side]))


def plans_for(job: Job, sides: Iterable[int]) -> Iterator[Plan]:
    # Chunks are shaped for the widest file that is decoded in whole rows, so that it is decoded only once.
    row_width = max([SWATH, *(file.swath for file in job.files if file.sequential)])
    swath = max(file.swath for file in job.files)
    return (replace(Plan.cover(job.footprint.box, side, row_width), swath=swath) for side in sides)


def chunks_with_data(job: Job, plan: Plan) -> list[Box]:
    """The plan's chunks, without those outside the area of interest or in the gaps of a mosaic."""
    return plan.chunks(cells_with_data(job, plan))


def cells_with_data(job: Job, plan: Plan) -> np.ndarray:
    """The same as booleans on the plan's grid, which stay small where a list of chunks would not."""
    covered = np.zeros(plan.grid, bool)
    for region in job.source.regions_in(plan.box.grown(1)):
        covered[plan.cells(region.box if region.opaque else region.box.grown(1))] = True
    for box in filled_gaps(job.raster):
        if (box & plan.box).area:
            covered[plan.cells(box.grown(1))] = True
    if job.footprint.area is not None:
        for chunk in plan.chunks(covered):
            covered.flat[plan.index(chunk)] = job.footprint.touches(chunk)
    return covered


def _default_side(job: Job) -> int:
    side = min(map(chunk_side, job.models), default=_COPYING_CHUNK)
    # Where small files form a regular grid, a chunk takes whole files, because a cut file would need halos.
    corner = job.footprint.box.corner
    period = math.gcd(*(a - b for region in job.decisions for a, b in zip(region.box.corner, corner, strict=True)))
    period = math.lcm(period, TILE_MULTIPLE)
    return side // period * period if 0 < period <= side else side
