"""Sampling a raster, and detecting JPEG in its pixels when the headers show none."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from oto_tf.codecs.jpeg_forensics import find_jpeg
from oto_tf.codecs.jpeg_search import HIGHEST_QUALITY, SAMPLE_GRID
from oto_tf.geometry import Point, sample_boxes
from oto_tf.inference.prepare import ImageInfo, Sample, whole_samples

from ..read.raster import Raster
from .headers import Detection

_ENOUGH_SAMPLES = 16


def detect_in_pixels(raster: Raster, highest_quality: int = HIGHEST_QUALITY, limit: int | None = None) -> Detection:
    """The JPEG that a raster was decoded from, if at most `limit` windows prove one."""
    windows = islice(sample_windows(raster, SAMPLE_GRID, (0, 0)), limit)
    found = find_jpeg(whole_samples(list(windows))) if raster.dtype == np.uint8 and raster.image_bands else None
    if not found or (quality := found[0].quality or 0) > highest_quality:
        return Detection()
    return Detection(*found, loss=f"once JPEG of quality {quality}")


def image_info(raster: Raster, origin: Point, from_header: bool = False) -> ImageInfo:
    return ImageInfo(raster.extent, len(raster.image_bands), raster.dtype, raster.may_be_masked, origin, from_header)


def sample_windows(raster: Raster, grid: int, origin: Point) -> Iterator[Sample]:
    """A fixed and bounded set of windows, read on demand. If all are empty, a finer set follows."""
    for parts in (1, 4) if raster.may_be_masked and not raster.sequential else (1,):
        whole, has_data = 0, False
        for cell in raster.extent.tiles(*(max(math.ceil(length / parts), 1024) for length in raster.shape)):
            for box in sample_boxes(cell, grid, origin):
                image, valid = raster.image_of(raster.read(box))
                whole, has_data = whole + (valid is None), has_data or valid is None or bool(valid.any())
                yield image, valid
            if whole >= _ENOUGH_SAMPLES:
                break
        if has_data:
            return
