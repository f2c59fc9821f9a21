"""Running a restorer with JAX."""

from collections.abc import Mapping

import numpy as np

from ...backend import check_not_forked
from ...geometry import Box
from ...restorers import Restorer
from .base import setting


class JaxEngine:
    """The engine under `KERAS_BACKEND=jax`, which compiles the restorer once for each chunk shape."""

    name = "JAX"

    def __init__(self, restorer: Restorer) -> None:
        import jax

        self.restorer = restorer
        self._compiled = jax.jit(restorer.predict_pixels)
        self._precision = "highest" if setting("OTO_PRECISION") == "float32" else None  # Not TensorFloat-32.

    @staticmethod
    def has_gpu() -> bool:
        import jax

        return jax.default_backend() != "cpu"

    @staticmethod
    def has_native_bfloat16() -> bool:
        import jax

        return float(getattr(jax.devices()[0], "compute_capability", 0)) >= 8

    def run(self, pixels: np.ndarray, parameters: Mapping[str, np.ndarray], wanted: Box | None = None) -> np.ndarray:
        import jax

        check_not_forked()
        batched = {name: parameters[name][None] for name in self.restorer.parameters}
        with jax.default_matmul_precision(self._precision):
            return np.concatenate([self._compiled(image[None], batched) for image in pixels])
