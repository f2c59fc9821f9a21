"""What every codec value provides."""

import io
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
from PIL import Image

from ..errors import ArgumentError, DecodedValueError
from ..geometry import Point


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
    """The first word of the codec's SPEC, and the name of its modules and pretrained models."""
    detectable: ClassVar[bool] = False
    """Whether a file can show that it has this codec. If not, the user or the user's model has to say so."""
    known: ClassVar[bool] = True
    """Whether it can be simulated, and the values that its decoder gives can be told from others."""
    needs_calibration: ClassVar[bool] = False
    """Whether even 8-bit data must be measured before it can be restored."""
    steps_vary: ClassVar[bool] = False
    """Whether its steps vary from place to place unannounced, so that it has `support` and `excess`."""
    check_reach: ClassVar[int] = 0
    """How far around a pixel `borne_out` looks; 0 if the codec leaves no mark that can be checked."""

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

    @abstractmethod
    def coarseness(self, dtype: np.dtype, measured: float | None = None) -> float:
        """A number that grows with the loss, comparable within one kind. `measured` is what training recorded."""

    @property
    def dtype(self) -> np.dtype:
        """The data type to assume when there are no pixels to look at."""
        return np.dtype("uint8")

    @property
    def is_measured(self) -> bool:
        """Whether `measure` has nothing left to find."""
        return False

    @property
    def has_back_test(self) -> bool:
        """Whether a cell of 64 px can be compressed again, to test a model on it."""
        return False

    @property
    def bands_alone(self) -> bool:
        """Whether the three bands of a pass were each coded alone, and not as luma and chroma."""
        return False

    @property
    def sample_grid(self) -> int:
        """Sample windows start on a multiple of this."""
        return self.grid

    @property
    def metric_block(self) -> int | None:
        """The block size at which the paper scores this codec, if it is not the metrics' default."""
        return None

    def find_origin(self, samples: Sequence[np.ndarray]) -> Point:
        """Where the first whole block starts in decoded windows; their corner, unless the pixels show otherwise."""
        return 0, 0

    def check_windows(self, windows: Sequence[tuple[np.ndarray, np.ndarray | None]], origin: Point) -> None:  # noqa: B027
        """Refuses windows, each with its valid pixels, that contradict the codec and nowhere bear it out."""

    def borne_out(self, pixels: np.ndarray, valid: np.ndarray | None, origin: Point) -> np.ndarray | None:
        """Where pixels may have been decoded from this codec, as (height, width, 1 or bands); None if everywhere."""
        return None

    def measure(self, samples: Sequence[np.ndarray]) -> Self:
        """Fills in whatever depends on the data, from decoded (height, width, bands) windows cut on the grid.

        It is called once for a source, so that all chunks agree. A measured codec returns itself.
        """
        return self

    def support(self, pass_: Pass, windows: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
        """From 0 to 1, how well each of some (windows, height, width, bands) bears out the steps of a pass."""
        raise NotImplementedError

    def excess(self, pass_: Pass, stored: np.ndarray, correction: np.ndarray) -> np.ndarray:
        """The part of a (side, side, bands) cell's correction that strays from what the file stored."""
        raise NotImplementedError

    def step(self, pass_: Pass) -> float:
        """The typical quantisation step of a pass, in the data's own units; 0 if it has no one step."""
        return 0.0

    def highest_stair(self, pass_: Pass) -> float:
        """The highest step, on the 8-bit scale, that it leaves between flat blocks of 8 px where there was a slope."""
        return 0.0

    def compress_again(self, pass_: Pass, images: np.ndarray) -> np.ndarray:
        """Compresses (images, height, width, bands) of whole blocks as coarsely as a pass's bands were."""
        return np.stack([self.degrade(image) for image in images])

    def is_unusual(self, pass_: Pass, contrasts: np.ndarray) -> np.ndarray:
        """Whether the settings are unlike those that models know, for cells whose neighbours differ by so much."""
        return np.zeros(len(contrasts), bool)

    def why_untouched(self) -> str | None:
        """Why no model can improve this data, as a clause such as "it is lossless"; None if one can."""
        return None

    def value_range(self, dtype: np.dtype) -> tuple[float, float]:
        """The smallest and largest value that a restored pixel may take."""
        if dtype.kind == "f":
            return -np.inf, np.inf
        return np.iinfo(dtype).min, np.iinfo(dtype).max

    def check_values(self, values: np.ndarray) -> None:
        """Refuses values that the decoder cannot have given, since a model would make garbage of them."""
        low, high = self.value_range(values.dtype)
        if not values.size or not self.known or (values.dtype == np.uint8 and low <= 0 and high >= 255):
            return
        smallest, largest = values.min(), values.max()
        rescaled = values.dtype.kind == "f" and max(-smallest, largest) <= 2 and (values % 1).any()
        if smallest < low or largest > high or rescaled:
            expected = f", from {low} to {high}" if np.isfinite(high) else ""
            raise DecodedValueError(
                f"Pixels must have the values that the {self.kind} decoder gave{expected}, not rescaled ones. "
                f"Received: {values.dtype} from {smallest:g} to {largest:g}"
            )


def round_trip(pixels: np.ndarray, image_format: str, **options: Any) -> np.ndarray:
    """Encodes and decodes with Pillow."""
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, image_format, **options)
    return np.asarray(Image.open(stream))


def check_options(kind: str, options: Mapping[str, str], *known: str) -> None:
    """Refuses a SPEC option that the codec does not have."""
    if unknown := sorted(set(options) - set(known)):
        raise ArgumentError(f"The options of {kind} are: {', '.join(known) or 'none'}. Received: {unknown[0]}")
