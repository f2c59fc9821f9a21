"""Restorers: a network, its inputs for one codec, and that codec's guards, as one Keras model."""

from .base import Restorer
from .blind import BlindRestorer
from .jpeg import JpegRestorer
from .jpeg2000 import Jpeg2000Restorer
from .pairs import PairRestorer
from .spiht import SpihtRestorer

__all__ = ["BlindRestorer", "Jpeg2000Restorer", "JpegRestorer", "PairRestorer", "Restorer", "SpihtRestorer"]
