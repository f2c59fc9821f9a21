"""Remove compression artifacts from aerial and satellite imagery with One-Two-One networks.

Names resolve on first use, so that importing the package does not import TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import codecs, layers, metrics
    from .arrays import restore
    from .errors import OtoError
    from .networks import ARCNN, OTO
    from .saving import load
    from .serving.exporting import export
    from .training import train

__version__ = "0.1.0"
__all__ = ["ARCNN", "OTO", "OtoError", "codecs", "export", "layers", "load", "metrics", "restore", "train"]

_MODULES = {"codecs", "geo", "layers", "metrics", "serving"}
_HOMES = {
    "ARCNN": "networks",
    "OTO": "networks",
    "OtoError": "errors",
    "load": "saving",
    "restore": "arrays",
    "export": "serving.exporting",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f".{name}", __name__)
    if name in _HOMES:
        return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*_MODULES, *_HOMES})
