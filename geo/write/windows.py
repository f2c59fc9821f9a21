"""The windows of a finished result on which its quality is chosen. They do not depend on the chunk size."""

import numpy as np
from rasterio.io import DatasetReader

from oto_tf.geometry import SAMPLE_SIDE, Box

from ..run.job import Job
from .quality import Window

_CANDIDATES, _FEWEST, _MOST = 256, 4, 12


def windows_of(job: Job, result: DatasetReader) -> list[Window]:
    """Windows of the image bands that range evenly from the smoothest to the roughest, where the risks lie."""
    bands, corner = [band + 1 for band in job.raster.image_bands], job.footprint.box.corner

    def restored(box: Box) -> np.ndarray:
        return result.read(bands, window=((box.top, box.bottom), (box.left, box.right))).transpose(1, 2, 0)

    roughness = {
        box: np.abs(np.diff(restored(box)[::8].astype("int32"), axis=1)).sum() / box.area for box in _cells(job)
    }
    ranked = sorted([box for box in roughness if roughness[box]] or roughness, key=roughness.__getitem__)
    ranks = np.linspace(0, len(ranked) - 1, min(max(len(ranked) // 4, _FEWEST), _MOST)).round().astype(int)
    windows = []
    for box in sorted({ranked[rank] for rank in ranks}):  # Some sources are decoded from the top.
        place = box.moved(*corner)
        stored, valid = job.raster.image_of(job.footprint.mask(job.raster.read(place), place))
        if valid is None or valid.any():
            windows.append(Window(stored, np.ascontiguousarray(restored(box)), valid))
    return windows


def _cells(job: Job) -> list[Box]:
    """All cells of a small result, or a seeded sample of those that have a source. A narrow one joins its neighbour."""
    whole = job.footprint.box
    grid = np.maximum((np.array(whole.shape) + SAMPLE_SIDE // 2) // SAMPLE_SIDE, 1)
    if grid.prod() <= _CANDIDATES:
        places = np.argwhere(np.ones(grid))
    else:
        boxes = np.array([box for region in job.decisions if (box := region.box & whole).area] or [whole])
        random, areas = np.random.default_rng(0), (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
        picked = random.choice(boxes, _CANDIDATES, p=areas / areas.sum())
        places = np.minimum((random.integers(picked[:, :2], picked[:, 2:]) - whole.corner) // SAMPLE_SIDE, grid - 1)
    ends = np.where(places == grid - 1, whole.shape, (places + 1) * SAMPLE_SIDE)
    return sorted({Box(*edges) for edges in np.hstack([places * SAMPLE_SIDE, ends]).tolist()})
