"""Running a restorer with TensorFlow."""

import os
import re
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ...backend import check_not_forked
from ...geometry import Box
from ...restorers import Restorer
from .base import setting

# Two chunks keep a GPU busy while one is in transit; more would only fill its memory.
_CHUNKS_ON_GPU = 2


class TensorFlowEngine:
    """One traced function from stored pixels to stored pixels, for any size and any codec parameters."""

    name = "TensorFlow"

    def __init__(self, restorer: Restorer) -> None:
        import tensorflow as tf

        if setting("OTO_PRECISION") == "float32":
            tf.config.experimental.enable_tensor_float_32_execution(False)
        self.restorer = restorer
        self.traces: dict[tuple[str, int], Any] = {}
        self._tracing = threading.Lock()
        self._slots = threading.Semaphore(_CHUNKS_ON_GPU if self.has_gpu() else 1024)

    @staticmethod
    def has_gpu() -> bool:
        import tensorflow as tf

        return bool(tf.config.get_visible_devices("GPU"))

    @staticmethod
    def has_native_bfloat16() -> bool:
        import tensorflow as tf

        if gpus := tf.config.get_visible_devices("GPU"):
            return tf.config.experimental.get_device_details(gpus[0]).get("compute_capability", (0, 0)) >= (8, 0)
        # Only oneDNN uses these instructions. Without them bfloat16 is emulated, and slower than float32.
        cpu = Path("/proc/cpuinfo")
        native = cpu.exists() and re.search(r"\b(avx512|amx)_bf16\b", cpu.read_text())
        return bool(native) and os.environ.get("TF_ENABLE_ONEDNN_OPTS") != "0"

    def run(self, pixels: np.ndarray, parameters: Mapping[str, np.ndarray], wanted: Box | None = None) -> np.ndarray:
        import tensorflow as tf

        check_not_forked()
        traced = self._traced(pixels.dtype.name, pixels.shape[-1])
        batched = {name: parameters[name][None].astype(dtype) for name, (_, dtype) in self.restorer.parameters.items()}
        with self._slots:
            return np.asarray(traced(tf.constant(pixels), tf.nest.map_structure(tf.constant, batched)))

    def _traced(self, dtype: str, bands: int) -> Any:
        import tensorflow as tf

        with self._tracing:
            if (dtype, bands) not in self.traces:
                specs = {name: tf.TensorSpec((1, *shape), of) for name, (shape, of) in self.restorer.parameters.items()}
                function = tf.function(self.restorer.predict_pixels, autograph=False)
                pixels = tf.TensorSpec((None, None, None, bands), dtype)
                self.traces[dtype, bands] = function.get_concrete_function(pixels, specs)
            return self.traces[dtype, bands]
