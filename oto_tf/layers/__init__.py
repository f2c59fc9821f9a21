"""Keras layers. Importing this module registers them, and the models, for `keras.models.load_model`."""

import importlib

from .conditioning import Conditioning, ModulatedConv2D
from .fusion import Fusion, Scale
from .quantisation import ClipToInterval
from .reshaping import CropLike, DepthToSpace, PadToMultiple, SpaceToDepth
from .restoration import Restore
from .units import CnnUnit, DenseUnit, ResUnit

__all__ = [
    "ClipToInterval",
    "CnnUnit",
    "Conditioning",
    "CropLike",
    "DenseUnit",
    "DepthToSpace",
    "Fusion",
    "ModulatedConv2D",
    "PadToMultiple",
    "ResUnit",
    "Restore",
    "Scale",
    "SpaceToDepth",
]

# The models are made of the layers above, so they come last.
importlib.import_module("oto_tf.networks")
importlib.import_module("oto_tf.restorers")
importlib.import_module("oto_tf.keras_metrics")
