"""Keras layers: the blocks that networks are built from, and `Restore`."""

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
