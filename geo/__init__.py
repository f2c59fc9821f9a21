"""Files and places: restoring rasters, mosaics and lazy arrays.

Names resolve on first use, so that the command line starts quickly.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .pipeline import Report, restore

__all__ = ["Report", "restore"]

_HOMES = {"Report": "pipeline", "restore": "pipeline"}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
