"""What every model and engine provides."""

import os
from collections.abc import Mapping
from typing import Protocol, runtime_checkable

import numpy as np

from ...card import ModelCard
from ...errors import ArgumentError
from ...geometry import Box

_SETTINGS = {"OTO_PRECISION": ("auto", "float32", "bfloat16"), "OTO_ENGINE": ("auto", "onnx", "keras")}


class Engine(Protocol):
    """Something that runs a restorer. It may be called from several threads at once."""

    def run(self, pixels: np.ndarray, parameters: Mapping[str, np.ndarray], wanted: Box | None = None) -> np.ndarray:
        """Restores (images, height, width, bands) of uint8 or float32 to the same, given one `Pass`'s parameters.

        The height and width are multiples of the model's alignment, as are the edges of `wanted`. Outside that box
        the result may be anything.
        """
        ...


@runtime_checkable
class Model(Protocol):
    """A chosen model: hashable, picklable, and cheap until its engine is asked for."""

    @property
    def card(self) -> ModelCard: ...

    @property
    def digest(self) -> str:
        """Differs between any two models that could give different pixels."""
        ...

    @property
    def revision(self) -> dict[str, str]:
        """What decides its pixels in this process: its "weights", its "guards", and the "engine", in words."""
        ...

    @property
    def is_local(self) -> bool:
        """Whether it runs in this process, and not on a server."""
        ...

    @property
    def in_flight(self) -> int:
        """The fewest chunks at once that keep it busy."""
        ...

    def interrupt(self) -> None:
        """Fails the requests that it has under way, so that Ctrl-C need not wait for them."""
        ...

    def engine(self) -> Engine:
        """The engine, started on the first call in each process."""
        ...


def setting(name: str) -> str:
    """The value of one of the environment variables in `_SETTINGS`."""
    if (value := os.environ.get(name, "auto")) not in _SETTINGS[name]:
        raise ArgumentError(f"{name} is one of {', '.join(_SETTINGS[name])}. Received: {value!r}")
    return value
