"""SPIHT on independent blocks, as satellites' on-board processors code them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np
from numpy.typing import DTypeLike

from ..errors import ArgumentError, ContradictedCodecError
from ..geometry import Point
from . import scaling, spiht_check
from .base import Codec, Pass, check_options

FINEST_RATIO = 2.5
"""At this ratio of 8-bit samples, or twice it of 16-bit ones, the loss is too small for a model to reduce."""

_USUAL_RATIO, _USUAL_BLOCK = 8.0, 32
_BLOCKS = tuple(2**power for power in range(2, 11))


@dataclass(frozen=True)
class SPIHT(Codec):
    """SPIHT compression of each band in square blocks, all at the same ratio.

    Args:
        ratio: The size of the pixels over the size of the stream, at least 1. So 16 is half a bit for an 8-bit
            sample and one bit for a 16-bit one. None stands for every ratio, which only training accepts.
        block: The side of a block, a power of two from 4 to 1024.
        scales: Each band's (gain, offset) onto the 8-bit scale. `measure` fills it in for deeper data.

    Example:
        >>> clean = np.full((64, 64), 200, "uint8")
        >>> stream = SPIHT(16).encode(clean)
        >>> len(stream)
        256
        >>> bool((SPIHT(16).decode(stream[:32], clean.shape, clean.dtype) == clean).all())
        True
    """

    kind: ClassVar[str] = "spiht"
    check_reach: ClassVar[int] = 1  # Each block is judged alone.
    ratio: float | None = None
    block: int = _USUAL_BLOCK
    scales: tuple[tuple[float, float], ...] | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.ratio is not None and not 1 <= self.ratio < np.inf:
            raise ArgumentError(f"A SPIHT ratio is a number from 1 up. Received: ratio={self.ratio!r}")
        if self.block not in _BLOCKS:
            raise ArgumentError(f"A SPIHT block is a power of two from 4 to 1024. Received: block={self.block!r}")
        vars(self).update(block=int(self.block))

    @classmethod
    def from_spec(cls, level: float | None, options: Mapping[str, str]) -> Self:
        check_options(cls.kind, options, "block")
        return cls(level, int(options.get("block", cls.block)))

    @property
    def grid(self) -> int:
        return self.block

    @property
    def metric_block(self) -> int:
        return self.block

    @property
    def has_back_test(self) -> bool:
        return self.block <= _USUAL_BLOCK

    def __str__(self) -> str:
        level = "" if self.ratio is None else f":{self.ratio:.15g}"
        return f"spiht{level},block={self.block}"

    def encode(self, pixels: np.ndarray) -> bytes:
        """Codes an 8-bit or 16-bit image in exactly `pixels.nbytes // ratio` bytes, block headers included."""
        from . import spiht_stream

        _check_image(pixels.shape, pixels.dtype)
        return spiht_stream.encode(np.atleast_3d(pixels), self.block, int(pixels.nbytes / self._known_ratio()))

    def decode(self, stream: bytes, shape: Sequence[int], dtype: DTypeLike = "uint8") -> np.ndarray:
        """Decodes a stream, or any prefix of one, given the shape and data type of the image that was coded."""
        from . import spiht_stream

        _check_image(shape, np.dtype(dtype))
        return spiht_stream.decode(stream, self.block, (*shape, 1)[:3], np.dtype(dtype)).reshape(shape)

    def degrade(self, pixels: np.ndarray) -> np.ndarray:
        return self.decode(self.encode(pixels), pixels.shape, pixels.dtype)

    def coarseness(self, dtype: np.dtype, measured: float | None = None) -> float:
        return self.ratio / min(dtype.itemsize, 2) if self.ratio else _USUAL_RATIO

    def measure(self, samples: Sequence[np.ndarray]) -> Self:
        if self.scales is not None or (samples and samples[0].dtype == np.uint8):
            return self
        bands = range(samples[0].shape[2] if samples else 0)
        return replace(self, scales=tuple(_scale([sample[..., band] for sample in samples]) for band in bands))

    def passes(self, bands: int, dtype: np.dtype) -> list[Pass]:
        if self.scales is None and dtype != np.uint8:
            raise ArgumentError(f"SPIHT data of more than 8 bits must be measured first. Received: dtype={dtype}")
        parameters = {"ratio": np.array(self._known_ratio() / min(dtype.itemsize, 2), "float32")}
        # Deep data in which nothing could be measured has no scale, and is left as it is.
        scales = [(1.0, 0.0)] * bands if dtype == np.uint8 else self.scales or ()
        return [Pass((band,), parameters, gain, (offset,)) for band, (gain, offset) in enumerate(scales)]

    def check_windows(self, windows: Sequence[tuple[np.ndarray, np.ndarray | None]], origin: Point) -> None:
        fullness = np.concatenate([np.empty(0), *(self._fullness(*window).ravel() for window in windows)])
        if np.count_nonzero(fullness > spiht_check.IMPOSSIBLE) > 0.75 * np.count_nonzero(fullness):
            raise ContradictedCodecError(
                f"The pixels have more detail than {self} can store. "
                "It fits only a decoder's own pixels, with a block at their corner, not resampled or edited ones."
            )

    def borne_out(self, pixels: np.ndarray, valid: np.ndarray | None, origin: Point) -> np.ndarray | None:
        top, left = (start % self.block for start in origin)
        fits = self._fullness(pixels[top:, left:], None if valid is None else valid[top:, left:]) <= 1
        if fits.all():
            return None
        where, fits = np.ones(pixels.shape, bool), fits.repeat(self.block, axis=0).repeat(self.block, axis=1)
        where[top : top + fits.shape[0], left : left + fits.shape[1]] = fits
        return where

    def compress_again(self, pass_: Pass, images: np.ndarray) -> np.ndarray:
        margins = (0, 0), *((0, -length % self.block) for length in images.shape[1:3]), (0, 0)
        padded = np.pad(images.astype("float32"), margins, "edge")
        blocks = spiht_check.blocks_of(padded, self.block)
        blocks[:] = spiht_check.simulated(blocks, self._bits(images.dtype))
        decoded = np.rint(padded[:, : images.shape[1], : images.shape[2]])
        return decoded.clip(*self.value_range(images.dtype)).astype(images.dtype)

    def why_untouched(self) -> str | None:
        if self.ratio is not None and self.ratio <= FINEST_RATIO * (2 if self.scales else 1):
            return f"SPIHT at a ratio of {self.ratio:g} loses too little for a model to improve on it"
        return None

    def _bits(self, dtype: np.dtype) -> float:
        """The budget of one block of one band."""
        return 8 * min(dtype.itemsize, 2) * self.block**2 / self._known_ratio()

    def _fullness(self, pixels: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
        """As (rows, columns, bands), with 0 for a block that is partly masked or may have been clipped."""
        if min(pixels.shape[:2]) < self.block:
            return np.zeros((0, 0, pixels.shape[2]))
        blocks = spiht_check.blocks_of(pixels if valid is None else np.where(valid, pixels, 0), self.block)
        low, high = self.value_range(pixels.dtype)
        unknown = ((blocks == low) | (blocks == high) | (blocks == 0)).any(axis=(-2, -1))
        return np.where(unknown, 0, spiht_check.fullness(blocks, self._bits(pixels.dtype)))

    def _known_ratio(self) -> float:
        if self.ratio is None:
            raise ArgumentError(
                "This needs one SPIHT ratio, as in --codec spiht:16; only training takes the whole range."
            )
        return self.ratio


def _check_image(shape: Sequence[int], dtype: np.dtype) -> None:
    if dtype.kind not in "iu" or dtype.itemsize > 2:
        raise ArgumentError(f"SPIHT codes 8-bit and 16-bit integers. Received: dtype={dtype}")
    if len(shape) not in (2, 3) or min(shape) < 1:
        raise ArgumentError(f"An image is (height, width) or (height, width, bands). Received: shape={tuple(shape)}")


def _scale(windows: Sequence[np.ndarray]) -> tuple[float, float]:
    """The gain and offset that give a band the mean and the roughness of ordinary 8-bit imagery."""
    blocks = scaling.scene_blocks(windows)
    if not blocks.size:
        return 1.0, float(np.mean(windows[0])) - 128
    gain = scaling.typical_gain(blocks)
    return gain, scaling.centring_offset(blocks, gain)[0]
