"""Choosing a job's plan: the chunk size that suits its models and files, and the chunks that can be skipped."""

import math
from dataclasses import replace

import numpy as np

from oto_tf.geometry import Box
from oto_tf.inference.restoration import chunk_side

from ..read.mosaics.finding import filled_gaps
from ..read.raster import SWATH
from .job import Job
from .plan import TILE_MULTIPLE, Plan
from .scheduling import default_threads

_COPYING_CHUNK = 1024


def plan_for(job: Job, side: int | None = None, workers: int | None = None) -> Plan:
    # Chunks are shaped for the widest file that is decoded in whole rows, so that it is decoded only once.
    row_width = max([SWATH, *(file.swath for file in job.files if file.sequential)])
    plan = Plan.cover(job.footprint.box, _default_side(job) if side is None else side, row_width)
    if side is None and job.models:
        plan = plan.shared_by(workers or default_threads(job.models))
    return replace(plan, swath=max(file.swath for file in job.files))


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
