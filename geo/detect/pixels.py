"""Sampling a raster, and detecting JPEG in its pixels that its headers do not show."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice

import numpy as np

from oto_tf.codecs import JPEG
from oto_tf.codecs.jpeg_forensics import find_earlier_jpeg, find_jpeg, find_jpegs, may_be_coarser
from oto_tf.codecs.jpeg_search import FINE_QUALITY, SAMPLE_GRID
from oto_tf.geometry import SAMPLE_SIDE, Box, Point, sample_boxes
from oto_tf.inference.patchwork import Sample
from oto_tf.inference.prepare import ImageInfo, whole_samples

from ..errors import SourceError
from ..read.access import is_remote
from ..read.raster import Raster
from .headers import Detection

_ENOUGH_SAMPLES, _TOP_ROWS = 16, 1024
_UNLIKE = 1.3  # Steps that are nearer than this restore alike, and one patch may not tell them apart.
_FRINGE = 12  # Levels.
# Below this size the search for an earlier JPEG is a noticeable part of the work, unless the later one is fine.
_SMALL_TILE, _USUAL_COARSENESS = 2**20, JPEG(80).coarseness(np.dtype("uint8"))


def detect_in_pixels(raster: Raster, restored_before: bool = False, limit: int | None = None) -> Detection:
    """The JPEG that a raster, or else most parts of it, were decoded from, if at most `limit` windows prove one."""
    if raster.dtype != np.uint8 or not raster.image_bands:
        return Detection()
    windows = list(islice(sample_windows(raster, SAMPLE_GRID, (0, 0)), limit))
    # Masked pixels are blacked out, because the search skips blocks that were clipped to black.
    found = find_jpeg([pixels if valid is None else pixels * valid for pixels, valid in windows])
    parts: Counter[tuple[JPEG, Point]] = Counter()
    for pixels, valid in () if restored_before else windows:
        known = [found] if found and not may_be_coarser(pixels, *found) else []
        parts.update(find_jpegs(pixels, valid, tries=1, known=known))
    found = found or max(parts, key=parts.__getitem__, default=None)
    # Our tag survives a later JPEG compression. Fine steps do not prove one, as a gentle restoration may keep them.
    if not found or (restored_before and (found[0].quality or 0) >= FINE_QUALITY):
        return Detection()
    usual = found[0].coarseness(raster.dtype)
    others = tuple(part for part in parts if not 1 / _UNLIKE < part[0].coarseness(raster.dtype) / usual < _UNLIKE)
    return Detection(*found, others=others, loss=f"once JPEG of quality {found[0].quality}")


def detect_earlier(raster: Raster, header: Detection) -> Detection:
    """A much coarser JPEG that was saved again as the one in the headers, if a few windows prove one."""
    if not isinstance(later := header.codec, JPEG) or raster.dtype != np.uint8:
        return Detection()
    thorough = raster.extent.area >= _SMALL_TILE or later.coarseness(raster.dtype) <= _USUAL_COARSENESS
    if raster.in_mosaic and not thorough:
        return Detection()
    # A file that is decoded from the top would be decoded twice for a window lower down.
    area = raster.extent & Box(0, 0, _TOP_ROWS, raster.shape[1]) if raster.sequential else raster.extent
    boxes = sample_boxes(area, SAMPLE_SIDE, header.origin)  # Each then lies in one tile of the usual sizes.
    try:
        windows = [raster.read_image(box) for box in boxes[:: 1 + len(boxes) // 4]]
    except SourceError:
        if is_remote(raster.name):
            raise
        return Detection()  # The damage may lie outside the area of interest. If not, reading that will fail.
    found = find_earlier_jpeg(whole_samples(windows), later, thorough)
    if not found:
        return Detection()
    return Detection(found[0], (header.origin[0] + found[1][0], header.origin[1] + found[1][1]))


def has_fringe(raster: Raster, windows: Iterable[Sample]) -> bool:
    """Whether pixels beside nodata are often near it, as lossy coding leaves them. A later cut has a clean edge."""
    near = edges = 0
    for pixels, valid in windows:
        if valid is not None and (is_nodata := raster.is_nodata(pixels, raster.image_bands)) is not None:
            for axis in (0, 1):
                across = np.diff(is_nodata.all(axis=2), axis=axis)
                steps = np.abs(np.diff(pixels.astype("float32"), axis=axis)[across]).max(axis=1)
                near, edges = near + int((steps < _FRINGE).sum()), edges + steps.size
    return near > edges / 3


def image_info(raster: Raster, origin: Point, from_header: bool = False) -> ImageInfo:
    return ImageInfo(raster.extent, len(raster.image_bands), raster.dtype, raster.may_be_masked, origin, from_header)


def sample_windows(raster: Raster, grid: int, origin: Point) -> Iterator[Sample]:
    """A fixed and bounded set of windows, read on demand. If all are empty, a finer set follows."""
    for parts in (1, 4) if raster.may_be_masked and not raster.sequential else (1,):
        whole, has_data = 0, False
        for cell in raster.extent.tiles(*(max(math.ceil(length / parts), 1024) for length in raster.shape)):
            for box in sample_boxes(cell, grid, origin):
                image, valid = raster.read_image(box)
                whole, has_data = whole + (valid is None), has_data or valid is None or bool(valid.any())
                yield image, valid
            if whole >= _ENOUGH_SAMPLES:
                break
        if has_data:
            return
