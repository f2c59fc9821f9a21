"""The pretrained models' files, named KIND-SIZE."""

import os
from functools import cache
from pathlib import Path

from ..errors import ArgumentError

_WEIGHTS = Path(__file__).parent
CALIBRATION = _WEIGHTS / "estimate.json"
"""The fit from which `oto preview` estimates these models' gain."""


@cache
def pretrained_names() -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in _WEIGHTS.glob("*.keras")))


def locate(model: str | os.PathLike[str], *others: str) -> Path:
    """The file of a pretrained model's name, or the path itself if it exists. The caller also takes `others`."""
    if model in pretrained_names():
        return _WEIGHTS / f"{model}.keras"
    if not Path(model).is_file():
        choices = ", ".join([*others, *pretrained_names()])
        raise ArgumentError(f"A model is one of {choices}, or an existing .keras file. Received: {model}")
    return Path(model)


def graphs_of(name: str) -> Path:
    """The file of a pretrained model's graphs, in int8 if it was tuned for that, which `make graphs` writes."""
    return _WEIGHTS / f"{name}.onnx.zip"
