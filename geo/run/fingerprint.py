"""What decides a result, as plain values. A run resumes, and a result counts as done, only if they are the same."""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from itertools import filterfalse
from typing import Any

import rasterio

from oto_tf.inference.models import Model
from oto_tf.weights import pretrained_names

from ...geometry import Box
from ..errors import SourceError
from ..read.access import is_remote, is_virtual, open_bytes, settings
from ..read.documents import is_document
from ..read.hooks.vsi import http_headers
from ..read.sources.files_behind import files_behind
from ..redaction import public_name
from .footprint import Footprint
from .job import Job
from .plan import Plan
from .source import RestoredSource

SOURCE_TAG, SETTINGS_TAG = "OTO_SOURCE", "OTO_SETTINGS"
_SAMPLE, _LOCAL_SAMPLES = 2**14, 64
_MAX_UNPLACED_REMOTE_FILES = 100


def source_versions(source: RestoredSource, footprint: Footprint) -> dict[str, Any]:
    """A value for each file behind the footprint that changes when the file does.

    Names are relative, so that the files can be moved together, and hold no secret.
    """
    raster = source.raster
    needed = {region.name for region in source.regions if _shows(region.box.grown(source.reach), footprint)}
    files = files_behind(raster.name, without={region.name for region in source.regions} - needed)
    # Behind a warped VRT nothing tells which files an area needs, and asking a server for all could take hours.
    unplaced = {file for file in files[1:] if is_remote(file) and file not in needed} if footprint.area else set()
    unasked = unplaced if len(unplaced) > _MAX_UNPLACED_REMOTE_FILES else set()
    folder = os.path.join(os.path.dirname(public_name(files[0])), "") if files else ""  # noqa: PTH118, PTH120
    # The name may choose a part of a file, such as a table or some bands.
    name = (public_name(raster.name) if is_remote(raster.name) else raster.name).replace(folder, "")
    versions: dict[str, Any] = {"": [_digest(name), *raster.shape, raster.count, raster.dtype.name]}
    for file in filterfalse(is_document, files):  # The name holds their digests.
        versions.setdefault(public_name(file).removeprefix(folder), []).append(file in unasked or _version(file))
    return versions


def origin_tags(
    source: RestoredSource, footprint: Footprint, versions: Mapping[str, Any], creation_options: Mapping[str, object]
) -> dict[str, str]:
    """The tags by which a result says which source it came from, and with which settings."""
    asked = settings_digest(source.model, source.codec, _area_of(footprint), creation_options)
    return {SOURCE_TAG: _digest(versions), SETTINGS_TAG: asked}


def settings_digest(model: Model | str, codec: object, area: object, creation_options: Mapping[str, object]) -> str:
    options = {key.upper(): str(value).upper() for key, value in creation_options.items()}
    return _digest([model if isinstance(model, str) else _name_of(model), codec and repr(codec), area, options])


def file_version(file: os.PathLike[str]) -> str:
    """A value that changes when a database does."""
    return _digest([_version(name) for name in files_behind(file) if not name.endswith(".aux.xml")])


def fingerprint(job: Job, plan: Plan, versions: Mapping[str, Any]) -> dict[str, Any]:
    """All that decides a chunk's pixels. The keys are stored in work folders, and messages quote them."""
    restorations = [decision.restoration for decision in job.decisions.values()]
    return {
        "model": [_name_of(model) for model in job.models],
        "revision": [_revision_of(model) for model in job.models],
        "source": versions,
        # A SPEC does not spell out custom tables, which the digest covers.
        "codec": [
            each and [str(each.codec), _digest(repr(each.codec)), *map(int, each.origin)] for each in restorations
        ],
        "area of interest": _area_of(job.footprint),
        "chunk size": list(plan.chunk),
    }


def _shows(box: Box, footprint: Footprint) -> bool:
    return footprint.area is None or bool((box & footprint.box).area and footprint.touches(box))


def _name_of(model: Model) -> str:
    """A pretrained model stays the same choice when its weights are updated."""
    return model.card.name if model.card.name in pretrained_names() else f"{model.card.name} {model.digest}"


def _revision_of(model: Model) -> dict[str, str]:
    # Builds of GDAL decode the same JPEG to different pixels.
    return {**model.revision, "decoder": f"GDAL {rasterio.__gdal_version__}"}


def _area_of(footprint: Footprint) -> dict[str, Any] | None:
    if footprint.area is None:
        return None
    return {"box": list(map(int, footprint.box)), "shape": _digest(footprint.area.shape.wkb_hex)}


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


def _version(name: str) -> dict[str, Any] | None:
    """A file's size, its time stamp or ETag, and a hash of samples that include its ends. None if it cannot be read."""
    with suppress(SourceError, OSError), open_bytes(name) as file:
        size, samples = file.seek(0, os.SEEK_END), hashlib.sha256()
        # Some tools keep the time stamp of a file that they change. A small local file is hashed whole.
        gaps, position = 1 if is_virtual(name) else _LOCAL_SAMPLES - 1, 0
        for index in range(gaps + 1):
            position = file.seek(max((size - _SAMPLE) * index // gaps, position))
            samples.update(sample := file.read(_SAMPLE))
            position += len(sample)
        if is_virtual(name):
            with settings():
                headers = http_headers(name)
            modified: object = headers.get("etag") or headers.get("last-modified")
        else:
            modified = os.fstat(file.fileno()).st_mtime_ns
        return {"size": size, "modified": modified, "ends": samples.hexdigest()[:16]}
    return None
