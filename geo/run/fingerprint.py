"""Digests of all that decides a result's pixels. A run resumes only if they have not changed."""

import hashlib
import json
import os
import posixpath
from collections.abc import Mapping

from ..limits import MAX_CHUNK
from ..read.access import is_virtual, open_bytes
from ..read.raster import Raster, stamp_of
from .chunking import plans_for
from .job import Job
from .plan import TILE_MULTIPLE, Plan

_CHUNK_SIZE = "chunk size"
_REMOTE_SAMPLE = 2**14


def fingerprint(job: Job, plan: Plan) -> dict[str, str]:
    """The keys are stored in work folders, and error messages quote them."""
    restorations = [(region, decision.restoration) for region, decision in job.decisions.items()]
    parts = {
        "source": sorted(json.dumps([posixpath.basename(f.label), f.shape, _version(f)]) for f in job.files),
        "model": [model.digest for model in job.models],
        "codec": [each and (repr(each.codec), each.origin, region.box, region.offset) for region, each in restorations],
        "area of interest": job.footprint.area and job.footprint.area.shape.wkb_hex,
        _CHUNK_SIZE: plan.chunk,
    }
    return {name: _digest(part) for name, part in parts.items()}


def earlier_plan(job: Job, earlier: Mapping[str, object]) -> Plan | None:
    """The plan of the run with this fingerprint. Only a digest of its chunk size is stored, so every size is tried."""
    plans = plans_for(job, range(TILE_MULTIPLE, MAX_CHUNK + 1, TILE_MULTIPLE))
    return next((plan for plan in plans if _digest(plan.chunk) == earlier.get(_CHUNK_SIZE)), None)


def _digest(part: object) -> str:
    return hashlib.sha256(json.dumps(part).encode()).hexdigest()


def _version(raster: Raster) -> object:
    """A value that changes when a file or its mask does. A remote file has no time stamp, so its ends are hashed."""
    name = raster.name
    if raster.stamp is None:
        # The name may be that of a part, such as a table of a GeoPackage.
        with raster.dataset() as dataset:
            name = next(iter(dataset.files), name)
    if not is_virtual(name):
        return stamp_of(name), stamp_of(f"{name}.msk"), raster.nodata, [colour.name for colour in raster.colours]
    with open_bytes(name) as file:
        head, size = file.read(_REMOTE_SAMPLE), file.seek(0, os.SEEK_END)
        file.seek(max(size - _REMOTE_SAMPLE, 0))
        return size, hashlib.sha256(head + file.read()).hexdigest()
