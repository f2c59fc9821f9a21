"""Remove compression artifacts from aerial and satellite imagery with One-Two-One networks.

Names resolve on first use, so that importing the package does not import TensorFlow.
"""

from typing import TYPE_CHECKING

import lazy_loader
import wrapt

from . import backend as backend  # It must be there to notice a fork.
from .registration import register_stand_ins

if TYPE_CHECKING:
    from . import codecs, layers, metrics
    from .errors import OtoError
    from .inference.arrays import restore
    from .networks import ARCNN, OTO
    from .saving import load
    from .serving.exporting import export
    from .training import train

__version__ = "0.2.0"
__all__ = ["ARCNN", "OTO", "OtoError", "codecs", "export", "layers", "load", "metrics", "restore", "train"]

__getattr__, __dir__, _ = lazy_loader.attach(
    __name__,
    submodules=["codecs", "geo", "layers", "metrics", "serving"],
    submod_attrs={
        "inference.arrays": ["restore"],
        "errors": ["OtoError"],
        "networks": ["ARCNN", "OTO"],
        "saving": ["load"],
        "serving.exporting": ["export"],
        "training": ["train"],
    },
)

wrapt.register_post_import_hook(register_stand_ins, "keras")
