"""What the examples of all codecs share."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ... import metrics
from ...card import Provenance
from ...codecs import Codec
from ...codecs.base import Pass
from ...codecs.transforms import LUMA
from ...errors import ArgumentError
from ..augment import Augmentation
from ..images import Crop, Sampler
from ..synthetic import log_uniform

FIXED_POINT = 16
"""Encoded tiles are int16 in steps of one level over this, which holds scaled 16-bit data at half float32's size."""

# A network that is conditioned on the codec's settings also sees others, or it would do harm on files that have them.
_OTHER_SETTINGS = 0.25


class Example(NamedTuple):
    """A square tile from which patches are cut: (side, side, bands) arrays, and values that hold for all of it."""

    pixels: Mapping[str, np.ndarray]
    values: Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Examples(ABC):
    """Makes the examples of one codec.

    Attributes:
        codec: The codec, perhaps without its number.
        patch: The side of a patch.
        grid: Patches start on a multiple of this.
        conditioned: Whether the network takes the codec's settings. If not, it is the paper's, and takes luma.
        augmentation: None for validation.
    """

    codec: Codec
    patch: int
    grid: int
    conditioned: bool
    augmentation: Augmentation | None

    bands: ClassVar[int]
    """The bands that a conditioned network takes together."""
    cuts_anywhere: ClassVar[bool] = False
    """Whether a patch may start off the grid, because it is compressed after it is cut."""
    oversampled: ClassVar[float] = 0.15
    """The share of windows that are enlarged."""

    @staticmethod
    def block(codec: Any) -> int:
        """A patch's side is a multiple of this."""
        return codec.grid

    @staticmethod
    def check(codec: Any, dtype: np.dtype) -> None:
        """Refuses imagery that the codec cannot be simulated on."""
        if dtype.kind == "f" or dtype.itemsize > 2:
            raise ArgumentError(f"{codec.kind} codes 8-bit and 16-bit integers. Received: imagery of {dtype}")

    @property
    def provenance(self) -> Provenance:
        """What the model records of its codec."""
        return {"codec": str(self.codec)}

    @property
    def identity(self) -> dict[str, Any]:
        """What a checkpoint records of it."""
        return {"codec": self.provenance["codec"], "tables": None, "block": self.grid}

    @property
    def tile(self) -> int:
        return max(224, self.patch + 2 * self.grid) if self.augmentation else max(128, self.patch)

    def read(self, sampler: Sampler, rng: np.random.Generator) -> tuple[Crop, int]:
        """A window, and the side of the tile to make of it."""
        zoom = self.augmentation.zoom(rng) if self.augmentation else 1.0
        window = sampler.draw(rng, round(self.tile / zoom), 1)
        side = max(min(round(len(window.clean) * zoom), self.tile), self.patch) // self.grid * self.grid
        return Crop(window.clean[:side, :side]) if zoom == 1 else window, side

    @abstractmethod
    def make(self, window: Crop, side: int, rng: np.random.Generator) -> Example: ...

    def _scene(self, window: Crop, side: int, colour: bool, rng: np.random.Generator) -> np.ndarray:
        """An augmented float32 tile of the first three bands, or else of luma or any one band."""
        pixels, bands = window.clean, window.clean.shape[2]
        if colour:
            pixels = pixels[..., :3]
        elif bands >= 3 and pixels.dtype == np.uint8 and not self.conditioned:
            pixels = metrics.luma(pixels[..., :3])[..., None]
        elif bands >= 3 and pixels.dtype == np.uint8 and rng.random() < 0.5:
            pixels = np.rint(pixels[..., :3] @ LUMA).astype("uint8")[..., None]
        else:
            pixels = pixels[..., rng.integers(bands), None]
        return self.augmentation.apply(pixels, side, rng) if self.augmentation else pixels.astype("float32")

    def _strays(self, rng: np.random.Generator) -> bool:
        return self.conditioned and self.augmentation is not None and rng.random() < _OTHER_SETTINGS


def stored(scene: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return np.rint(scene).clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype, order="C")


def deepened(scene: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An 8-bit scene as a 16-bit sensor might give it. Dithering fills the levels in between."""
    dither = rng.uniform(-0.5, 0.5, scene.shape) * rng.random()
    values = (scene + dither) * log_uniform(rng, 2, 60) + rng.choice((0, 1000))
    return stored(np.where(scene > 0, values, 0), np.dtype("uint16"))


def widened(pixels: np.ndarray, bands: int) -> np.ndarray:
    return np.repeat(pixels, bands // pixels.shape[2], axis=2)


def encoded(clean: np.ndarray, decoded: np.ndarray, step: Pass, bands: int) -> Example:
    """Both tiles on the scale on which restoring shows them to the model."""

    def scaled(pixels: np.ndarray) -> np.ndarray:
        levels = (pixels - np.array(step.offset, "float32")) * np.float32(step.gain * FIXED_POINT)
        return widened(stored(levels, np.dtype("int16")), bands)

    return Example({"clean": scaled(clean), "pixels": scaled(decoded)}, step.parameters)
