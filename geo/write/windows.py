"""The windows of a finished result on which its quality is chosen. They do not depend on the chunk size."""

from heapq import nlargest

import numpy as np
from rasterio.io import DatasetReader

from oto_tf.geometry import SAMPLE_SIDE, Box

from ..run.job import Job
from .quality import HARMLESS_NOISE, Window

_CANDIDATES, _FEWEST, _MOST, _AT_RISK = 256, 4, 8, 3


def windows_of(job: Job, result: DatasetReader) -> list[Window]:
    """Typical windows of the image bands, from the smoothest to the roughest, and those most at risk.

    One step for all endangers the windows that were corrected least, and one rate those that are rough as well.
    """
    bands, corner = [band + 1 for band in job.raster.image_bands], job.footprint.box.corner

    def restored(box: Box) -> np.ndarray:
        return result.read(bands, window=((box.top, box.bottom), (box.left, box.right))).transpose(1, 2, 0)

    roughnesses = {box: roughness(restored(box)) for box in _cells(job)}
    ranked = sorted([box for box in roughnesses if roughnesses[box]] or roughnesses, key=roughnesses.__getitem__)
    typical = set(evenly(ranked, min(max(len(ranked) // 4, _FEWEST), _MOST)))
    windows: dict[Box, Window] = {}
    risks: dict[float, dict[Box, float]] = {0.5: {}, 2: {}}
    for box in sorted(ranked):  # Some sources are decoded from the top.
        place = box.moved(*corner)
        stored, valid = job.raster.image_of(job.footprint.mask(job.raster.read(place), place))
        if valid is None or valid.any():
            window = windows[box] = Window(stored, np.ascontiguousarray(restored(box)), valid, box in typical)
            correction = window.distance(stored) + HARMLESS_NOISE
            for power, risk in risks.items():
                risk[box] = roughnesses[box] ** power / correction
            at_risk = {each for risk in risks.values() for each in nlargest(_AT_RISK, risk, key=risk.__getitem__)}
            windows = {each: windows[each] for each in windows if each in typical or each in at_risk}
    return list(windows.values())


def roughness(pixels: np.ndarray) -> float:
    return float(np.abs(np.diff(pixels[::8].astype("float32"), axis=1)).sum() / pixels[::8].size)


def evenly[Item](ranked: list[Item], count: int) -> list[Item]:
    """Items from the first to the last."""
    return [ranked[rank] for rank in np.linspace(0, len(ranked) - 1, min(len(ranked), count)).round().astype(int)]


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
