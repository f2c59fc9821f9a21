"""Keras layers. Importing this module registers them, and the models, for `keras.models.load_model`."""

import importlib

from ..blocks.conditioning import Conditioning, ModulatedConv2D
from ..blocks.fusion import Fusion, Scale
from ..blocks.quantisation import ClipToInterval
from ..blocks.reshaping import CropLike, DepthToSpace, PadToMultiple, SpaceToDepth
from ..blocks.units import CnnUnit, DenseUnit, ResUnit
from .restoration import Restore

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
importlib.import_module("oto_tf.metrics.keras_metrics")
