"""What our rates are measured against, on the same machine in the same run."""

import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from oto_tf.inference import models
from oto_tf.inference.engines.tensorflow import TensorFlowEngine

_MATRIX = 4096


def seconds(work: Callable[[], Any], runs: int = 3) -> float:
    """The median wall time of some runs."""
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def precision() -> str:
    return "bfloat16" if TensorFlowEngine.has_native_bfloat16() else "float32"


def matrix_product() -> float:
    """Multiply-adds a second of one large product, in the engine's precision."""
    matrix = tf.cast(tf.random.normal((_MATRIX, _MATRIX)), precision())
    return _MATRIX**3 / _traced_seconds(lambda a: a @ a, matrix)


def network_alone(name: str, side: int) -> float:
    """Pixels a second of a pretrained network, without its guards, casts, halo or files."""
    network = models.resolve(name).engine().restorer.network
    inputs = [tf.random.normal((1, side, side, 3)), tf.zeros((1, network.architecture.conditions))]
    return side**2 / _traced_seconds(network, inputs if len(network.inputs) == 2 else inputs[0])


def dncnn3(side: int = 512) -> float:
    """Pixels a second of DnCNN-3's architecture on luma, untrained, in the engine's precision."""
    hidden = [keras.layers.Conv2D(64, 3, padding="same", activation="relu", dtype=precision()) for _ in range(19)]
    model = keras.Sequential([*hidden, keras.layers.Conv2D(1, 3, padding="same", dtype=precision())])
    return side**2 / _traced_seconds(model, tf.random.normal((1, side, side, 1)))


def ffmpeg_spp(jpeg: Path, pixels: int) -> float:
    """Pixels a second of `ffmpeg -vf spp=6:3` from a .jpg to an uncompressed file, less its start-up."""
    if not shutil.which("ffmpeg"):
        raise SystemExit("ffmpeg is not on PATH: apt-get install ffmpeg")
    target, quiet = jpeg.with_suffix(".yuv"), ["ffmpeg", "-nostdin", "-v", "error", "-y"]
    start_up = seconds(lambda: subprocess.run([*quiet, "-version"], check=True, capture_output=True))
    whole = seconds(lambda: subprocess.run([*quiet, "-i", jpeg, "-vf", "spp=6:3", target], check=True), runs=1)
    target.unlink()
    return pixels / (whole - start_up)


def _traced_seconds(function: Callable[[Any], Any], inputs: Any) -> float:
    traced = tf.function(function, autograph=False)
    traced(inputs)
    return seconds(lambda: traced(inputs), runs=7)
