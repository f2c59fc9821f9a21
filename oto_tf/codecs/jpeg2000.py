"""JPEG 2000: how it was coded, and its quantisation as estimated from decoded pixels."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from itertools import compress
from typing import ClassVar, Self

import numpy as np

from ..errors import ArgumentError
from . import dead_zone, scaling, wavelet
from .base import Codec, Pass, check_options, round_trip
from .transforms import FROM_YCC, LUMA, TO_YCC

# Below the first gap, rounding to whole levels is most of the error. From the second on, the residual counts in full.
_USELESS_GAP, _FULL_GAP = 1.5, 4.5
_USUAL_GAP = 8.0
_SOFT, _SHARP, _NOISE_LIKE = 0.5, 1.5, 2.6
_SWITCHES = {"yes": True, "no": False}


@dataclass(frozen=True)
class QuantisationEstimate:
    """What was measured of one coded component: a band, or the luma of three.

    Attributes:
        bands: The one or three bands.
        gap: The smallest stored wavelet coefficient, in the data's own units; 0 if none was found.
        sharpness: Energy of second differences over that of first differences; 3 for noise, near 0 when oversampled.
        gain: `(pixels - offset) * gain` is on the 8-bit scale.
        offset: One value for each band.
        grey: Whether it has no colour: it is one band, or three equal ones.
        difference: The mean absolute difference between adjacent pixels, in the data's own units.
    """

    bands: tuple[int, ...]
    gap: float
    sharpness: float
    gain: float
    offset: tuple[float, ...]
    grey: bool = False
    difference: float = 1.0

    @property
    def strength(self) -> float:
        """The share of a network's correction that is safe to apply, from 0 to 1."""
        gap = self.gap * min(1.0, self.gain)
        for_gap = min(gap / _FULL_GAP, 1) if gap > _USELESS_GAP else 0
        if self.gain != 1:
            # Blurry data that is scaled to a typical contrast leaves the 8-bit range, where the network is unreliable.
            for_gap *= np.clip(self.sharpness / _SOFT, 0.5, 1)
        # In imagery that is nearly as sharp as noise, an error well below the pixels' differences cannot be predicted.
        for_noise = max((_NOISE_LIKE - self.sharpness) / (_NOISE_LIKE - _SHARP), (self.gap / self.difference) ** 2)
        return float(for_gap * min(1, for_noise))

    def as_pass(self) -> Pass:
        # The engine keeps a session for each gap, so there are only eight to an octave.
        gap = self.gap and 2 ** (round(8 * math.log2(self.gap * self.gain)) / 8)
        values = {"gap": gap, "grey": self.grey, "strength": self.strength}
        parameters = {name: np.array(value, "float32") for name, value in values.items()}
        return Pass(self.bands, parameters, self.gain, self.offset)


@dataclass(frozen=True)
class JPEG2000(Codec):
    """JPEG 2000 compression.

    Restoring needs no ratio: `measure` finds in the pixels how coarsely they were quantised. It needs the pixels as
    they were decoded, cropped if at all on a multiple of 8 px.

    Args:
        ratio: Raw size over coded size, for `degrade`. With neither this nor `psnr`, the value stands for every ratio.
        psnr: A target in dB of the data type's range, in place of a ratio.
        reversible: The 5/3 filter, not the 9/7. It is lossy too once the stream is cut short.
        levels: Wavelet levels, one fewer than GDAL's `RESOLUTIONS`.
        colour_transform: Whether bands 1 to 3 were coded as luma and chroma. None leaves it to `measure`.
        bits: Bits of each sample that are in use, if fewer than the data type has.
        losses: The quantisation estimates that `measure` made.

    Example:
        >>> clean = np.random.default_rng(0).integers(0, 256, (128, 128, 3), "uint8")
        >>> codec = JPEG2000(ratio=8)
        >>> codec.measure([codec.degrade(clean)]).why_untouched() is None
        True
    """

    kind: ClassVar[str] = "jpeg2000"
    detectable: ClassVar[bool] = True
    needs_calibration: ClassVar[bool] = True
    steps_vary: ClassVar[bool] = True
    ratio: float | None = None
    _: KW_ONLY
    psnr: float | None = None
    reversible: bool = False
    levels: int = 5
    colour_transform: bool | None = None
    bits: int | None = None
    losses: tuple[QuantisationEstimate, ...] | None = None

    def __post_init__(self) -> None:
        if self.ratio is not None and self.psnr is not None:
            raise ArgumentError("Give a JPEG 2000 ratio or a PSNR, not both.")
        if self.ratio is not None and not 1 <= self.ratio < math.inf:
            raise ArgumentError(f"A JPEG 2000 ratio is 1 or more. Received: ratio={self.ratio!r}")
        if self.psnr is not None and not 0 < self.psnr < math.inf:
            raise ArgumentError(f"A JPEG 2000 target PSNR is above 0 dB. Received: psnr={self.psnr!r}")
        if self.levels not in range(33):
            raise ArgumentError(f"JPEG 2000 has 0 to 32 wavelet levels. Received: levels={self.levels!r}")
        if self.bits is not None and self.bits not in range(1, 39):
            raise ArgumentError(f"JPEG 2000 has 1 to 38 bits. Received: bits={self.bits!r}")

    @classmethod
    def from_spec(cls, level: float | None, options: Mapping[str, str]) -> Self:
        check_options(cls.kind, options, "psnr", "reversible", "levels", "ycc", "bits")
        for name in ("reversible", "ycc"):
            if options.get(name, "no") not in _SWITCHES:
                raise ArgumentError(f"The option {name} of jpeg2000 is yes or no. Received: {name}={options[name]}")
        return cls(
            level,
            psnr=float(options["psnr"]) if "psnr" in options else None,
            reversible=options.get("reversible") == "yes",
            levels=int(options.get("levels", cls.levels)),
            colour_transform=_SWITCHES.get(options.get("ycc", "")),
            bits=int(options["bits"]) if "bits" in options else None,
        )

    def __str__(self) -> str:
        options = {
            "psnr": self.psnr and f"{self.psnr:g}",
            "reversible": "yes" if self.reversible else None,
            "levels": None if self.levels == JPEG2000.levels else self.levels,
            "ycc": {True: "yes", False: "no", None: None}[self.colour_transform],
            "bits": self.bits,
        }
        head = self.kind if self.ratio is None else f"{self.kind}:{self.ratio:g}"
        return ",".join([head, *(f"{name}={value}" for name, value in options.items() if value is not None)])

    @property
    def grid(self) -> int:
        return 2**dead_zone.LEVELS

    def degrade(self, pixels: np.ndarray) -> np.ndarray:
        """Encodes and decodes with OpenJPEG.

        Bands 1 to 3 of an 8-bit image share one stream and its budget. Other bands, and all 16-bit ones, get
        a stream each.
        """
        if self.ratio is None and self.psnr is None:
            raise ArgumentError("This needs one ratio, as in jpeg2000:20; only training takes the whole range.")
        if pixels.dtype.kind not in "iu" or pixels.dtype.itemsize > 2:
            raise ArgumentError(f"JPEG 2000 is simulated for 8- and 16-bit integers. Received: dtype={pixels.dtype}")
        # The coder centres unsigned samples itself, so shifting signed ones changes nothing.
        lowest = np.iinfo(pixels.dtype).min
        image = (np.atleast_3d(pixels).astype("int32") - lowest).astype(f"uint{8 * pixels.dtype.itemsize}")
        together = 3 if image.shape[2] >= 3 and image.itemsize == 1 else 0
        if self.colour_transform and image.shape[2] >= 3 and not together:
            raise ArgumentError(f"The colour transform is simulated for 8 bits only. Received: dtype={pixels.dtype}")
        parts = [image[..., :3]] if together else []
        parts += [image[..., band] for band in range(together, image.shape[2])]
        decoded = np.dstack([self._round_trip(part) for part in parts]).astype("int32") + lowest
        return decoded.clip(*self.value_range(pixels.dtype)).astype(pixels.dtype).reshape(pixels.shape)

    def coarseness(self, dtype: np.dtype, measured: float | None = None) -> float:
        return min((each.gap * each.gain for each in self.losses or () if each.gap), default=measured or _USUAL_GAP)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype("uint8" if self.bits in (8, None) else "uint16")

    @property
    def is_measured(self) -> bool:
        return self.losses is not None

    @property
    def has_back_test(self) -> bool:
        return True

    def measure(self, samples: Sequence[np.ndarray]) -> Self:
        if self.is_measured:
            return self
        windows = [window for window in map(np.atleast_3d, samples) if min(window.shape[:2]) >= self.grid]
        bands = windows[0].shape[2] if windows else 0
        estimates = []
        if bands >= 3 and self.colour_transform is not False:
            colour = self._measure(windows, (0, 1, 2))
            # Where bands were coded alone, luma shows only green's gap, times green's weight in it.
            if self.colour_transform or colour.gap > 0.8 * self._measure(windows, (1,)).gap:
                estimates.append(colour)
        estimates += [self._measure(windows, (band,)) for band in range(3 * len(estimates), bands)]
        return replace(self, losses=tuple(estimates))

    def of_tile(self, samples: Sequence[np.ndarray]) -> Self | None:
        """This measured codec, with the gaps that one tile's windows show; None if they show none."""
        estimates, windows = self.losses or (), [window for window in samples if min(window.shape[:2]) >= self.grid]
        gaps = [each.gap and self._gap(windows, each.bands)[0] for each in estimates]

        def in_tile(usual: QuantisationEstimate, gap: float) -> QuantisationEstimate:
            # Whole half octaves from the usual gap are near enough, and let most tiles share a run of the model.
            return replace(usual, gap=usual.gap * 2 ** (round(2 * math.log2(gap / usual.gap)) / 2)) if gap else usual

        return replace(self, losses=tuple(map(in_tile, estimates, gaps))) if any(gaps) else None

    def support(self, pass_: Pass, windows: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
        estimate = self._estimate(pass_)
        planes = self._first_component(windows[..., : len(estimate.bands)]).astype("float32", copy=False)
        return dead_zone.DeadZone(planes, self.reversible, self.levels, valid).support(estimate.gap)

    def excess(self, pass_: Pass, stored: np.ndarray, correction: np.ndarray) -> np.ndarray:
        """Only the first component's steps are known, so chroma is not limited."""
        estimate = self._estimate(pass_)
        weights = np.array(
            [1] if len(estimate.bands) == 1 else [0.25, 0.5, 0.25] if self.reversible else LUMA, "float32"
        )
        stored, correction = (each[..., : len(weights)] @ weights for each in (stored, correction))
        return dead_zone.excess(stored, correction, estimate.gap, self.reversible, self.levels)[..., None]

    def step(self, pass_: Pass) -> float:
        return self._estimate(pass_).gap

    def compress_again(self, pass_: Pass, images: np.ndarray) -> np.ndarray:
        """A rate says nothing of one small window, so this quantises directly, and every component alike."""
        colour = images.shape[-1] == 3
        planes = np.moveaxis(images.astype("float32") @ TO_YCC if colour else images.astype("float32"), -1, 1)
        step = dead_zone.STEP * self.step(pass_)
        planes = np.moveaxis(dead_zone.quantised(planes, step, self.reversible, self.levels), 1, -1)
        decoded = np.rint(planes @ FROM_YCC if colour else planes)
        return decoded.clip(*self.value_range(images.dtype)).astype(images.dtype)

    def why_untouched(self) -> str | None:
        if self.losses is None or any(estimate.strength for estimate in self.losses):
            return None
        if not self.levels:
            return "it is JPEG 2000 with no wavelet levels, which no model restores"
        if self.reversible:
            return "it is lossless JPEG 2000, or too close to that for its pixels to show any loss"
        return "its JPEG 2000 quantisation is too fine, or its scene too smooth or unusual, for the pixels to show it"

    def passes(self, bands: int, dtype: np.dtype) -> list[Pass]:
        if self.losses is None:
            raise ArgumentError("A JPEG 2000 codec must see the pixels first: call codec.measure([pixels]).")
        measured = sum(len(estimate.bands) for estimate in self.losses)
        if self.losses and bands > measured:
            raise ArgumentError(f"This JPEG 2000 codec was measured on {measured} bands. Received: bands={bands}")
        return [estimate.as_pass() for estimate in self.losses if estimate.strength and max(estimate.bands) < bands]

    def value_range(self, dtype: np.dtype) -> tuple[float, float]:
        low, high = super().value_range(dtype)
        if self.bits is None or dtype.kind == "f":
            return low, high
        half = 2 ** (self.bits - 1)
        return (max(low, -half), min(high, half - 1)) if dtype.kind == "i" else (low, min(high, 2 * half - 1))

    def _estimate(self, pass_: Pass) -> QuantisationEstimate:
        return next(estimate for estimate in self.losses or () if estimate.bands[0] == pass_.bands[0])

    def _round_trip(self, pixels: np.ndarray) -> np.ndarray:
        return round_trip(
            pixels,
            "JPEG2000",
            no_jp2=True,
            irreversible=not self.reversible,
            mct=int(pixels.ndim == 3 and self.colour_transform is not False),
            # OpenJPEG refuses more levels than the shorter side can be halved.
            num_resolutions=min(self.levels + 1, min(pixels.shape[:2]).bit_length()),
            quality_mode="dB" if self.ratio is None else "rates",
            quality_layers=[self.ratio or self.psnr],
        )

    def _gap(self, windows: Sequence[np.ndarray], bands: tuple[int, ...]) -> tuple[float, list[bool]]:
        planes = [self._first_component(np.nan_to_num(window[..., bands], posinf=0, neginf=0)) for window in windows]
        return wavelet.find_gap(planes, self.reversible, self.levels)

    def _measure(self, windows: Sequence[np.ndarray], bands: tuple[int, ...]) -> QuantisationEstimate:
        gap, coded = self._gap(windows, bands)
        windows = [np.nan_to_num(window[..., bands], posinf=0, neginf=0) for window in windows]
        dtype = windows[0].dtype
        if not gap:
            return QuantisationEstimate(bands, 0.0, 0.0, 1.0, (0.0,) * len(bands), len(bands) == 1)
        blocks = scaling.scene_blocks(windows)
        if dtype.itemsize > 1:
            gain = scaling.typical_gain(blocks)
            offset = scaling.centring_offset(blocks, gain)
        else:
            gain, offset = 1.0, (float(np.iinfo(dtype).min),) * len(bands)
        grey = bool((blocks == blocks[..., :1]).all())
        if any(coded) and not all(coded):  # The other windows will be left, so they have no say in the strength.
            blocks = scaling.scene_blocks(list(compress(windows, coded)))
        luma = blocks @ LUMA if len(bands) == 3 else blocks[..., 0]
        first, second = (sum(np.square(np.diff(luma, n, axis)).mean() for axis in (1, 2)) for n in (1, 2))
        # Rounding alone gives the second differences an energy of 1.
        sharpness = float((second - 1) / first)
        return QuantisationEstimate(bands, gap, sharpness, gain, offset, grey, scaling.neighbour_difference(blocks))

    def _first_component(self, window: np.ndarray) -> np.ndarray:
        if window.shape[-1] == 1:
            return window[..., 0]
        if self.reversible:
            red, green, blue = (window[..., band].astype("int32") for band in range(3))
            return (red + 2 * green + blue) >> 2
        return (window.astype("float32", order="C").reshape(-1, 3) @ LUMA).reshape(window.shape[:-1])
