"""What a whole run will take, from a sample of its windows."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from affine import Affine
from rasterio.io import MemoryFile

from oto_tf.geometry import Box
from oto_tf.inference.models import SIZES, Model, choose
from oto_tf.inference.restoration import chunk_side, threads_for
from oto_tf.weights import pretrained_names

from .sampling import Sample, Window

_COG_TILE = 512  # Overviews are added until one fits in a tile.
# Reading, the scratch file and the overviews take about twice as long as compressing the result.
_FILE_WORK = 3


def output_cost(sample: Sample) -> tuple[int, float]:
    """The result's bytes, and the seconds that a run spends on files."""
    size = seconds = 0.0
    for window, weight in zip(sample.windows, sample.weights, strict=True):
        pixels = window.restored.data.transpose(2, 0, 1).astype(window.result.dtype)
        count, height, width = pixels.shape
        options = {"compress": "zstd", "zstd_level": 1, "predictor": {"f": 3, "c": 1}.get(pixels.dtype.kind, 2)}
        with MemoryFile() as file:
            layout = {"transform": Affine.scale(2), "blockysize": height, "dtype": pixels.dtype}
            with file.open("GTiff", width, height, count, **layout, **options) as target:
                started = time.thread_time()
                target.write(pixels)
            seconds += weight * window.result_share * (time.thread_time() - started)
            size += weight * window.result_share * len(file) * _with_overviews(max(window.result.shape))
    return round(size), seconds * _FILE_WORK / threads_for([])


def model_seconds(sample: Sample) -> dict[str, float]:
    """The seconds that each size of model, or the user's own, would take here on all cores."""
    restored = [pair for pair in zip(sample.windows, sample.weights, strict=True) if pair[0].restoration]
    if not restored:
        return {}
    window = max((window for window, _ in restored), key=lambda window: window.box.area)
    values = sum(weight * each.stored.size for each, weight in restored)
    return {name: values * _seconds_a_value(window, model) for name, model in _models(window).items()}


def _with_overviews(side: float) -> float:
    """The pixels of a result with its overviews, over those without."""
    return 1 + _with_overviews(side / 2) / 4 if side > _COG_TILE else 1


def _models(window: Window) -> dict[str, Model]:
    assert window.restoration
    codec, used = window.restoration.codec, window.restoration.model
    sizes = {size: choose(size, codec) for size in SIZES if f"{codec.kind}-{size}" in pretrained_names()}
    return sizes if used in sizes.values() else {used.card.name: used}


def _seconds_a_value(window: Window, model: Model) -> float:
    assert window.restoration
    box, threads = Box.of_shape(window.box.shape), threads_for([model])
    restoration = replace(window.restoration, model=model, extent=box, origin=(0, 0), masked=False)
    pixels = np.nan_to_num(window.stored.data)
    restoration.restore(box, pixels)  # The first call starts the engine.
    with ThreadPoolExecutor(threads) as pool:
        started = time.perf_counter()
        list(pool.map(restoration.restore, [box] * threads, [pixels] * threads))
        seconds = time.perf_counter() - started
    with_halo = (1 + 2 * model.card.halo / chunk_side(model)) ** 2
    return seconds * with_halo / (threads * pixels.size)
