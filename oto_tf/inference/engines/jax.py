"""Running a restorer with JAX."""

from collections.abc import Mapping

import numpy as np

from ...restorers import Restorer


class JaxEngine:
    """The engine under `KERAS_BACKEND=jax`, which compiles the restorer once for each chunk shape."""

    def __init__(self, restorer: Restorer) -> None:
        import jax

        self.restorer = restorer
        self._compiled = jax.jit(restorer.predict_pixels)

    @staticmethod
    def has_native_bfloat16() -> bool:
        import jax

        return float(getattr(jax.devices()[0], "compute_capability", 0)) >= 8

    def run(self, pixels: np.ndarray, parameters: Mapping[str, np.ndarray]) -> np.ndarray:
        batched = {name: parameters[name][None] for name in self.restorer.parameters}
        return np.concatenate([self._compiled(image[None], batched) for image in pixels])
