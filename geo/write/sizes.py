"""How large a result would be in each format that can hold it."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
from rich.filesize import decimal

from oto_tf.geometry import Box

from ..errors import DestinationError
from ..read.raster import Raster
from ..run.job import Job
from ..run.sampling import Sample
from .encoders.base import Encoder
from .output import FORMATS
from .quality import Window
from .windows import evenly, roughness

# As measured on training tiles: a restored result over its lossy source, and an exact one over the raw pixels.
_TIMES_THE_SOURCE, _EXACT_SHARE = {"jpg": 2.8, "jp2": 2.3}, {"png": 0.6, "jpg": 0.5, "jp2": 0.45}
_USUAL_SOURCE_SHARE, _OVERVIEWS = 0.07, 4 / 3
_WINDOWS = 6


def guessed(job: Job, pixels: int) -> dict[str, int]:
    """From the size of the source's files, without reading a pixel."""
    raw, share, sizes = pixels * job.raster.pixel_bytes, _stored_share(job), {}
    for name in _encoders([job.raster], job.footprint.box):
        is_lossy = job.models and name in _TIMES_THE_SOURCE and not job.raster.alpha_bands
        sizes[name] = round(raw * min(share * _TIMES_THE_SOURCE[name] if is_lossy else 1, _EXACT_SHARE[name]))
    return sizes


def measured(sample: Sample) -> dict[str, int]:
    """From coding a few restored windows, which range from the smoothest to the roughest."""
    if not sample.windows:
        return {}
    roughnesses = np.array([roughness(each.restored.filled(0)) for each in sample.windows])
    picks = evenly(roughnesses.argsort().tolist(), _WINDOWS)
    picked = [sample.windows[at] for at in picks]
    windows = [Window(each.stored.data, each.restored.data, ~np.ma.getmaskarray(each.stored)) for each in picked]
    # Each window counts as the picked one that is nearest to it in roughness.
    nearest = np.abs(roughnesses[:, None] - roughnesses[picks]).argmin(axis=1)
    areas = np.multiply(sample.weights, [each.box.area * each.result_share for each in sample.windows])
    scales = np.bincount(nearest, areas, len(picks)) / [each.box.area for each in picked]
    encoders = _encoders(dict.fromkeys(raster for each in sample.windows for raster in (each.result, each.file)))
    return {name: round(scales @ encoder.choose(windows).sizes) for name, encoder in encoders.items()}


def listed(sizes: dict[str, int]) -> str:
    return ", ".join(f"{decimal(size)} as .{name}" for name, size in sizes.items())


def _encoders(files: Iterable[Raster], box: Box | None = None) -> dict[str, Encoder]:
    encoders = {}
    for name in _EXACT_SHARE:
        with suppress(DestinationError):
            if kind := FORMATS[name].encoder:
                encoders[name] = [kind(file, (box or file.extent).shape, {}) for file in files][-1]
    return encoders


def _stored_share(job: Job) -> float:
    """The share of their raw size that the local lossy files take."""
    files = {
        job.source.file_of(region)
        for region, each in job.decisions.items()
        if each.restoration and each.basis == "header"
    }
    if not (sizes := {file: file.stamp[0] for file in files if isinstance(file.stamp, tuple)}):
        return _USUAL_SOURCE_SHARE
    largest = max(sizes, key=sizes.__getitem__)
    with largest.dataset() as dataset:
        stores_overviews = largest.driver in ("GTiff", "GPKG", "MBTiles") and dataset.overviews(1)
    raw = sum(file.extent.area * file.pixel_bytes for file in sizes)
    return float(sum(sizes.values()) / raw / (_OVERVIEWS if stores_overviews else 1))
