"""What every codec value provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np

from ..errors import ArgumentError


@dataclass(frozen=True)
class Pass:
    """One run of a model over some bands of an image.

    Attributes:
        bands: One band, or three that the model takes together.
        parameters: The model's inputs other than the pixels, by name, without a batch axis.
        gain: The model sees `(pixels - offset) * gain`, which is on the 8-bit scale.
        offset: One value for all bands, or one for each.
    """

    bands: tuple[int, ...]
    parameters: Mapping[str, np.ndarray] = field(default_factory=dict)
    gain: float = 1.0
    offset: tuple[float, ...] = (0.0,)


class Codec(ABC):
    """How an image was compressed: a small, frozen, hashable value. `str(codec)` is its SPEC."""

    kind: ClassVar[str]
    """The first word of the codec's SPEC and of its pretrained models' names."""

    @classmethod
    @abstractmethod
    def from_spec(cls, level: float | None, options: Mapping[str, str]) -> Self:
        """Builds the codec from a SPEC's number and options. No number means the whole range, for training."""

    @property
    @abstractmethod
    def grid(self) -> int:
        """The period of the block grid in pixels. Crops that start on a multiple of it keep their phase."""

    @abstractmethod
    def degrade(self, pixels: np.ndarray) -> np.ndarray:
        """Encodes and decodes an image of shape (height, width) or (height, width, bands)."""

    @abstractmethod
    def passes(self, bands: int, dtype: np.dtype) -> list[Pass]:
        """The model runs that restore an image. Bands that no pass names are left as they are."""

    def measure(self, samples: Sequence[np.ndarray]) -> Self:
        """Fills in whatever depends on the data, from decoded (height, width, bands) windows cut on the grid.

        It is called once for a source, so that all chunks agree. A measured codec returns itself.
        """
        return self

    def why_untouched(self) -> str | None:
        """Why no model can improve this data, as a clause such as "it is lossless"; None if one can."""
        return None

    def value_range(self, dtype: np.dtype) -> tuple[float, float]:
        """The smallest and largest value that a restored pixel may take."""
        if dtype.kind == "f":
            return -np.inf, np.inf
        return np.iinfo(dtype).min, np.iinfo(dtype).max


def check_options(kind: str, options: Mapping[str, str], *known: str) -> None:
    """Refuses a SPEC option that the codec does not have."""
    if unknown := sorted(set(options) - set(known)):
        raise ArgumentError(f"The options of {kind} are: {', '.join(known) or 'none'}. Received: {unknown[0]}")
