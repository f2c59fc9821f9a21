"""Choosing a job's plan: the chunk size that suits its models and files, and the chunks that can be skipped."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from oto_tf.geometry import Box
from oto_tf.inference.restoration import chunk_side

from ..read.raster import SWATH, Raster
from .job import Job
from .plan import TILE_MULTIPLE, Plan

_COPYING_CHUNK = 1024
# A light network on few bands has the memory for larger chunks, which spend less on halos.
_LIGHT_CHUNK, _LIGHT_COST, _LIGHT_PIXEL_BYTES = 1280, 40_000, 8


def plan_for(job: Job, side: int | None = None) -> Plan:
    return next(plans_for(job, [_default_side(job) if side is None else side]))


def plans_for(job: Job, sides: Iterable[int]) -> Iterator[Plan]:
    # Chunks are shaped for the widest file that is decoded in whole rows, so that it is decoded only once.
    row_width = max([SWATH, *(file.swath for file in job.files if file.sequential)])
    swath = max(file.swath for file in job.files)
    return (replace(Plan.cover(job.footprint.box, side, row_width), swath=swath) for side in sides)


def chunks_with_data(job: Job, plan: Plan) -> list[Box]:
    """The plan's chunks, without those outside the area of interest or in the gaps of a mosaic."""
    covered = np.full(plan.grid, _may_fill_gaps(job.raster))
    for region in job.source.regions_in(plan.box.grown(1)):
        covered[plan.cells(region.box if region.opaque else region.box.grown(1))] = True
    return [chunk for chunk in plan if covered.flat[plan.index(chunk)] and job.footprint.touches(chunk)]


def _default_side(job: Job) -> int:
    side = min(map(chunk_side, job.models), default=_COPYING_CHUNK)
    light = all(model.is_local and model.card.multiply_adds <= _LIGHT_COST for model in job.models)
    if job.models and light and job.raster.pixel_bytes <= _LIGHT_PIXEL_BYTES:
        side = _LIGHT_CHUNK
    # Where small files form a regular grid, a chunk takes whole files, because a cut file would need halos.
    corner = job.footprint.box.corner
    period = math.gcd(*(a - b for region in job.decisions for a, b in zip(region.box.corner, corner, strict=True)))
    period = math.lcm(period, TILE_MULTIPLE)
    return side // period * period if 0 < period <= side else side


def _may_fill_gaps(raster: Raster) -> bool:
    """Where no image band has a source, a VRT can still have alpha, a mask, or an undeclared nodata value."""
    if raster.has_mask or raster.alpha_bands:
        return True
    with raster.dataset() as dataset:
        return dataset.driver == "VRT" and "<HideNoDataValue>" in dataset.tags(ns="xml:VRT")["xml:VRT"]
