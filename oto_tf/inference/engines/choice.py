"""Which runtime restores in this process, on which device, and in which precision."""

from typing import Any, NamedTuple

from ...backend import keras_may_have_gpu, start_keras
from ...card import ModelCard
from ...errors import OtoError
from .base import setting


class Runtime(NamedTuple):
    name: str
    precision: str
    device: str

    def __str__(self) -> str:
        return f"{self.name} in {self.precision} on the {self.device}"


ONNX = "ONNX Runtime"


def choose_runtime(card: ModelCard) -> Runtime:
    """Keras's backend if it has a GPU, and otherwise ONNX Runtime. `OTO_ENGINE` and `OTO_PRECISION` overrule that."""
    engine, precision = setting("OTO_ENGINE"), setting("OTO_PRECISION")
    if engine == "auto" and (precision == "bfloat16" or (keras_may_have_gpu() and _keras_has_gpu())):
        engine = "keras"
    if engine != "keras":
        return Runtime(ONNX, "int8" if precision == "auto" and card.provenance.get("int8") else "float32", "CPU")
    chosen = keras_engine()
    if precision == "auto":
        precision = "bfloat16" if chosen.has_native_bfloat16() else "float32"
    # Networks that are not conditioned on a codec take uncentred pixels, which need float32.
    return Runtime(chosen.name, precision if card.kind else "float32", "GPU" if chosen.has_gpu() else "CPU")


def keras_engine() -> Any:
    """The class of the engine on Keras's backend."""
    start_keras()
    import keras

    from .jax import JaxEngine
    from .tensorflow import TensorFlowEngine
    from .torch import TorchEngine

    engines = {"tensorflow": TensorFlowEngine, "jax": JaxEngine, "torch": TorchEngine}
    if (backend := keras.backend.backend()) not in engines:
        raise OtoError(f"Restoring with Keras needs KERAS_BACKEND=tensorflow, jax or torch. Received: {backend}")
    return engines[backend]


def _keras_has_gpu() -> bool:
    try:
        return bool(keras_engine().has_gpu())
    except OtoError:  # On another backend, or in a forked worker, the CPU is all that we can use.
        return False
