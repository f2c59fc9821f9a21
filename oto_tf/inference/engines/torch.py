"""Running a restorer with PyTorch."""

from collections.abc import Mapping

import numpy as np
from keras import ops

from ...geometry import Box
from ...restorers import Restorer


class TorchEngine:
    """The engine under `KERAS_BACKEND=torch`."""

    name = "PyTorch"

    def __init__(self, restorer: Restorer) -> None:
        self.restorer = restorer

    @staticmethod
    def has_gpu() -> bool:
        """A DataLoader's workers leave the GPU to the training, and if they were forked they cannot start CUDA."""
        import torch

        return torch.utils.data.get_worker_info() is None and bool(torch.cuda.is_available())

    @staticmethod
    def has_native_bfloat16() -> bool:
        import torch

        return TorchEngine.has_gpu() and torch.cuda.get_device_capability()[0] >= 8

    def run(self, pixels: np.ndarray, parameters: Mapping[str, np.ndarray], wanted: Box | None = None) -> np.ndarray:
        import torch

        batched = {name: ops.convert_to_tensor(parameters[name][None].copy()) for name in self.restorer.parameters}
        with torch.no_grad():
            results = (
                self.restorer.predict_pixels(ops.convert_to_tensor(image[None].copy()), batched) for image in pixels
            )
            return np.concatenate([result.cpu().numpy() for result in results])
