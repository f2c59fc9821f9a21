"""Files and places: restoring rasters, mosaics and lazy arrays.

Importing this package gives xarray's objects the `.oto` accessor. Names resolve on first use, so that the command
line starts quickly.
"""

import importlib
from typing import TYPE_CHECKING

import lazy_loader
import wrapt

if TYPE_CHECKING:
    from .chipping import Chip, Chips, chips
    from .lazy.files import open
    from .lazy.stac import StacDriver
    from .previewing import Preview, preview
    from .restoring import Report, restore
    from .training import train
    from .viewing import view

__all__ = ["Chip", "Chips", "Preview", "Report", "StacDriver", "chips", "open", "preview", "restore", "train", "view"]

__getattr__, __dir__, _ = lazy_loader.attach(
    __name__,
    submodules=["compare", "evaluate", "scores"],
    submod_attrs={
        "chipping": ["Chip", "Chips", "chips"],
        "lazy.files": ["open"],
        "lazy.stac": ["StacDriver"],
        "previewing": ["Preview", "preview"],
        "restoring": ["Report", "restore"],
        "training": ["train"],
        "viewing": ["view"],
    },
)

wrapt.register_post_import_hook(lambda _: importlib.import_module(".lazy.accessor", __name__), "xarray")
