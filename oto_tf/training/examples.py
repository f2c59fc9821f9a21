"""Turning a window of imagery into a training example, for each codec. Worker processes run this, without Keras."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np

from .. import metrics
from ..codecs import JPEG, JPEG2000, SPIHT, Codec
from ..codecs.base import Pass
from ..codecs.transforms import LUMA
from ..errors import ArgumentError
from .augment import Augmentation, log_uniform
from .images import Sampler, Window

FIXED_POINT = 16
"""Encoded tiles are int16 in steps of one level over this, which holds scaled 16-bit data at half float32's size."""

_JPEG_MODES = {"420": 0.58, "grey": 0.20, "rgb": 0.10, "444": 0.07, "422": 0.05}
# A network that is told the codec's settings also sees others, or it would do harm on files that have them.
_OTHER_SETTINGS = 0.25


class Example(NamedTuple):
    """A square tile from which patches are cut: (side, side, bands) arrays, and values that hold for all of it."""

    pixels: Mapping[str, np.ndarray]
    values: Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Examples(ABC):
    """Makes the examples of one codec.

    Attributes:
        codec: The codec, perhaps without its number; None for pairs.
        patch: The side of a patch.
        grid: Patches start on a multiple of this.
        told: Whether the network is told the codec's settings. If not, it is one of the paper's, and takes luma.
        augmentation: None for validation.
    """

    codec: Codec | None
    patch: int
    grid: int
    told: bool
    augmentation: Augmentation | None

    bands: ClassVar[int] = 3
    """The bands that a network that is told takes together."""

    @property
    def tile(self) -> int:
        return max(224, self.patch + 2 * self.grid) if self.augmentation else max(128, self.patch)

    def read(self, sampler: Sampler, rng: np.random.Generator) -> tuple[Window, int]:
        """A window, and the side of the tile to make of it."""
        zoom = self.augmentation.zoom(rng) if self.augmentation else 1.0
        window = sampler.draw(rng, round(self.tile / zoom), 1)
        side = max(min(round(len(window.clean) * zoom), self.tile), self.patch) // self.grid * self.grid
        return Window(window.clean[:side, :side]) if zoom == 1 else window, side

    @abstractmethod
    def make(self, window: Window, side: int, rng: np.random.Generator) -> Example: ...

    def _scene(self, window: Window, side: int, colour: bool, rng: np.random.Generator) -> np.ndarray:
        """An augmented float32 tile of the first three bands, or else of luma or any one band."""
        pixels, bands = window.clean, window.clean.shape[2]
        if colour:
            pixels = pixels[..., :3]
        elif bands >= 3 and pixels.dtype == np.uint8 and not self.told:
            pixels = metrics.luma(pixels[..., :3])[..., None]
        elif bands >= 3 and pixels.dtype == np.uint8 and rng.random() < 0.5:
            pixels = np.rint(pixels[..., :3] @ LUMA).astype("uint8")[..., None]
        else:
            pixels = pixels[..., rng.integers(bands), None]
        return self.augmentation.apply(pixels, side, rng) if self.augmentation else pixels.astype("float32")

    def _strays(self, rng: np.random.Generator) -> bool:
        return self.told and self.augmentation is not None and rng.random() < _OTHER_SETTINGS


class JpegExamples(Examples):
    """Clean tiles with tables and a mode. The device compresses each patch, so a patch may start anywhere."""

    codec: JPEG

    def make(self, window: Window, side: int, rng: np.random.Generator) -> Example:
        codec = self._settings(rng)
        if not self.told or window.clean.shape[2] < 3:
            codec = JPEG(mode="grey", tables=codec.tables)
        clean = _stored(self._scene(window, side, codec.mode != "grey", rng), np.dtype("uint8"))
        values = dict(codec.passes(clean.shape[2], clean.dtype)[0].parameters)
        values["dct_resampling"] = (rng.random(2) < (0.25, 0.4)).astype("int32")
        return Example({"clean": _widened(clean, 3 if self.told else 1)}, values)

    def _settings(self, rng: np.random.Generator) -> JPEG:
        strays = self._strays(rng)
        if self.codec.tables is not None and not strays:
            return self.codec
        mode = self.codec.mode
        if strays or mode == JPEG().mode:
            mode = str(rng.choice(list(_JPEG_MODES), p=list(_JPEG_MODES.values())))
        qualities = log_uniform(rng, 6, 45), rng.uniform(30, 100), rng.uniform(68, 95)
        codec = JPEG(round(rng.choice(qualities, p=(0.3, 0.3, 0.4))), mode)
        if self.augmentation is None or rng.random() > 0.12:
            return codec
        # Cameras and other encoders have tables of their own: flatter or steeper, and less regular.
        logs = np.log(np.array(codec.tables))
        level = logs.mean(axis=1, keepdims=True)
        logs = level + rng.normal(0, 0.25, (2, 1)) + (logs - level) * rng.uniform(0, 1.3) + rng.normal(0, 0.1, (2, 64))
        return JPEG(mode=mode, tables=np.exp(logs).round().clip(1, 255))


class SpihtExamples(Examples):
    codec: SPIHT
    bands = 1

    def make(self, window: Window, side: int, rng: np.random.Generator) -> Example:
        scene, codec = self._scene(window, side, False, rng), self.codec
        clean = _stored(scene, window.clean.dtype)
        if codec.ratio is None or self._strays(rng):
            beyond = self.augmentation is not None and rng.random() < 0.25
            if self.told and self.augmentation and clean.dtype == np.uint8 and rng.random() < 0.12:
                clean = _deepened(scene, rng)
            ratio = log_uniform(rng, 2.5, 128) if beyond else log_uniform(rng, 8, 64)
            codec = replace(codec, ratio=ratio * clean.itemsize)
        decoded = codec.degrade(clean)
        return _encoded(clean, decoded, codec.measure([decoded]).passes(1, clean.dtype)[0], 1)


class Jpeg2000Examples(Examples):
    codec: JPEG2000

    def make(self, window: Window, side: int, rng: np.random.Generator) -> Example:
        codec, dtype = self.codec, window.clean.dtype
        any_settings = (codec.ratio is None and codec.psnr is None) or self._strays(rng)
        colour = self.told and window.clean.shape[2] >= 3 and dtype == np.uint8 and codec.colour_transform is not False
        colour = colour and not (any_settings and rng.random() < 0.35)
        scene = self._scene(window, side, colour, rng)
        deepen = any_settings and self.told and not colour and dtype == np.uint8 and rng.random() < 0.45
        clean = _deepened(scene, rng) if deepen else _stored(scene, dtype)
        if any_settings:
            codec = self._settings(clean, rng)
        decoded = codec.degrade(clean)
        loss = (replace(codec, colour_transform=colour).measure([decoded]).losses or ())[0]
        if not loss.gap:
            # Restoring leaves such an image alone, so it teaches only that: change nothing at the finest gap.
            decoded, loss = clean, replace(loss, gain=256.0 ** (1 - clean.itemsize))
        elif self.augmentation:
            # A file has one measured gap, and its tiles stray from it.
            loss = replace(loss, gap=loss.gap * float(np.exp(rng.normal(0, 0.15))))
        return _encoded(clean, decoded, loss.as_pass(), 3 if self.told else 1)

    def _settings(self, clean: np.ndarray, rng: np.random.Generator) -> JPEG2000:
        reversible = self.codec.reversible or rng.random() < 0.12
        codec = JPEG2000(reversible=reversible, levels=int(rng.choice((3, 5))))
        if clean.itemsize > 1 or rng.random() < 0.4:
            bits_a_pixel = log_uniform(rng, 0.2, 4)
            return replace(codec, ratio=8 * clean.itemsize * clean.shape[2] / bits_a_pixel)
        return replace(codec, psnr=rng.uniform(27, 52))


class PairExamples(Examples):
    """Matched tiles as they are. Only the unknown codec could say what a flipped or shifted one would look like."""

    def read(self, sampler: Sampler, rng: np.random.Generator) -> tuple[Window, int]:
        window = sampler.draw(rng, self.tile, self.grid)
        return window, len(window.clean)

    def make(self, window: Window, side: int, rng: np.random.Generator) -> Example:
        assert window.degraded is not None
        dtype = "uint8" if window.clean.dtype == np.uint8 else "float32"
        return Example({"clean": window.clean.astype(dtype), "pixels": window.degraded.astype(dtype)}, {})


def examples_class(codec: Codec | None, dtype: np.dtype) -> type[Examples]:
    """What makes a codec's examples, if it can from imagery of this data type."""
    if codec is None:
        return PairExamples
    if isinstance(codec, JPEG) and (dtype != np.uint8 or codec.bits != 8):
        raise ArgumentError(f"JPEG is trained on 8-bit imagery; give pairs for more. Received: {dtype} and {codec}")
    if dtype.kind == "f" or dtype.itemsize > 2:
        raise ArgumentError(f"{codec.kind} codes 8-bit and 16-bit integers. Received: imagery of {dtype}")
    kinds: dict[str, type[Examples]] = {"jpeg": JpegExamples, "jpeg2000": Jpeg2000Examples, "spiht": SpihtExamples}
    return kinds[codec.kind]


def _stored(scene: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return np.rint(scene).clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype, order="C")


def _deepened(scene: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An 8-bit scene as a 16-bit sensor might give it. Dithering fills the levels in between."""
    dither = rng.uniform(-0.5, 0.5, scene.shape) * rng.random()
    values = (scene + dither) * log_uniform(rng, 2, 60) + rng.choice((0, 1000))
    return _stored(np.where(scene > 0, values, 0), np.dtype("uint16"))


def _widened(pixels: np.ndarray, bands: int) -> np.ndarray:
    return np.repeat(pixels, bands // pixels.shape[2], axis=2)


def _encoded(clean: np.ndarray, decoded: np.ndarray, step: Pass, bands: int) -> Example:
    """Both tiles on the scale on which restoring shows them to the model."""

    def scaled(pixels: np.ndarray) -> np.ndarray:
        levels = (pixels - np.array(step.offset, "float32")) * np.float32(step.gain * FIXED_POINT)
        return _widened(_stored(levels, np.dtype("int16")), bands)

    return Example({"clean": scaled(clean), "pixels": scaled(decoded)}, step.parameters)
