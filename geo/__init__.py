"""Files and places: restoring rasters, mosaics and lazy arrays.

Importing this package gives xarray's objects the `.oto` accessor. Names resolve on first use, so that the command
line starts quickly.
"""

import importlib
from typing import TYPE_CHECKING, Any

import wrapt

if TYPE_CHECKING:
    from .chipping import Chip, Chips, chips
    from .lazy.files import open
    from .pipeline import Report, restore
    from .training import train

__all__ = ["Chip", "Chips", "Report", "chips", "open", "restore", "train"]

_HOMES = {
    "Chip": "chipping",
    "Chips": "chipping",
    "Report": "pipeline",
    "chips": "chipping",
    "open": "lazy.files",
    "restore": "pipeline",
    "train": "training",
}

wrapt.register_post_import_hook(lambda _: importlib.import_module(".lazy.accessor", __name__), "xarray")


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
