"""JPEG: quantisation tables and the way that bands were coded."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, product
from typing import Any, ClassVar, Self

import numpy as np

from ..errors import ArgumentError, ContradictedCodecError
from ..geometry import Point
from . import jpeg_check, jpeg_search, scaling
from .base import Codec, Pass, check_options, round_trip
from .jpeg_tables import Table, libjpeg9_quality, standard_tables

# Chroma halved across, chroma halved down, bands coded alone, one band. A model takes a mode by its index here.
MODE_FLAGS = {"420": (1, 1, 0, 0), "422": (1, 0, 0, 0), "444": (0, 0, 0, 0), "rgb": (0, 0, 1, 0), "grey": (0, 0, 0, 1)}
MODES = tuple(MODE_FLAGS)
_SUBSAMPLED = ("420", "422")
_PILLOW_SUBSAMPLING = {"444": 0, "422": 1, "420": 2}
_FULL_RANGE_GAIN = 1 / 16
_USUAL_STEP = 16.0
_FALLING, _FLAT = 0.1, 1.6  # In octaves, from low frequencies to high ones. The standard luma table rises by 2.6.
_FLAT_STEPS, _BUSY = 3.0, 10.0  # In levels. Finer tables get little correction anyway.
_PATCHES_FOR_ORIGIN, _ORIGIN_SIDE = 6, 96
_PATCHES_FOR_CHROMA = 2
# Caps on the standard deviation after scaling. Blurry data would leave the 8-bit range, and cause false detail.
_LARGEST_DEVIATION, _COLOUR_DEVIATION = 60.0, 35.0
USELESS_STEP, FULL_STEP = 2.0, 8.0
"""The correction fades out below the second typical step. At the first, only subsampled chroma can still gain."""


@dataclass(frozen=True, init=False)
class JPEG(Codec):
    """JPEG compression, by its quality or its tables.

    Args:
        quality: 1 to 100, for libjpeg's standard tables. With neither this nor `tables`, the value stands
            for every quality, which only training accepts.
        mode: "420", "422" or "444" for YCbCr with that subsampling; "rgb" for red, green and blue coded alone;
            "grey" for any other bands coded alone. Bands past the third, and those of an image with fewer
            than three, are always coded alone.
        tables: One or two tables (luma, chroma) of 64 steps, in row-major order, not zigzag.
        bits: 8 or 12.

    Attributes:
        gain: `(pixels - offset) * gain` is on the 8-bit scale. It is None until 12-bit data has been measured.
        offset: One value for each band, or none for zeros.
        slack: How far a later, finer JPEG may have moved each of the 64 coefficients; empty if there was none.

    Example:
        >>> clean = np.zeros((16, 16, 3), "uint8")
        >>> JPEG(quality=75).degrade(clean).shape
        (16, 16, 3)
    """

    kind: ClassVar[str] = "jpeg"
    detectable: ClassVar[bool] = True
    check_reach: ClassVar[int] = jpeg_check.REACH
    tables: tuple[Table, Table] | None
    mode: str
    bits: int
    gain: float | None
    offset: tuple[float, ...]
    slack: tuple[float, ...]

    def __init__(self, quality: int | None = None, mode: str = "420", *, tables: Any = None, bits: int = 8) -> None:
        if mode not in MODES:
            raise ArgumentError(f"A JPEG mode is one of {', '.join(MODES)}. Received: mode={mode!r}")
        if bits not in (8, 12):
            raise ArgumentError(f"JPEG has 8 or 12 bits. Received: bits={bits!r}")
        if quality is not None:
            if tables is not None:
                raise ArgumentError("Give a JPEG quality or tables, not both.")
            if quality not in range(1, 101):
                raise ArgumentError(f"A JPEG quality is a whole number from 1 to 100. Received: quality={quality!r}")
            tables = standard_tables(int(quality))
        if tables is not None:
            steps = np.asarray(tables)
            if steps.size not in (64, 128) or not np.all((steps >= 1) & (steps <= 65535) & (steps % 1 == 0)):
                raise ArgumentError("JPEG tables are one or two sets of 64 whole numbers from 1 to 65535.")
            rows = steps.astype(int).reshape(-1, 64).tolist()
            tables = tuple(rows[0]), tuple(rows[-1 if mode in _PILLOW_SUBSAMPLING else 0])
        vars(self).update(tables=tables, mode=mode, bits=bits, gain=1.0 if bits == 8 else None, offset=(), slack=())

    @classmethod
    def from_spec(cls, level: float | None, options: Mapping[str, str]) -> Self:
        check_options(cls.kind, options, "mode", "bits")
        return cls(level, options.get("mode", "420"), bits=int(options.get("bits", 8)))  # type: ignore[arg-type]

    @property
    def grid(self) -> int:
        return 8

    @property
    def quality(self) -> int | None:
        """The standard quality that has exactly these tables, if there is one."""
        used = 2 if self.mode in _PILLOW_SUBSAMPLING else 1
        tables = self.tables or ()
        return next((q for q in range(100, 0, -1) if standard_tables(q)[:used] == tables[:used]), None)

    def __str__(self) -> str:
        level = "" if self.tables is None else f":{self.quality or libjpeg9_quality(self.tables) or 'custom'}"
        return f"jpeg{level},mode={self.mode}" + (",bits=12" if self.bits == 12 else "")

    def __repr__(self) -> str:
        level = f"quality={self.quality}" if self.quality else f"tables={self.tables}"
        return f"JPEG({level}, mode={self.mode!r}, bits={self.bits})"

    def degrade(self, pixels: np.ndarray) -> np.ndarray:
        if pixels.dtype != np.uint8 or self.bits != 8:
            raise ArgumentError(f"JPEG is simulated for 8-bit pixels only. Received: dtype={pixels.dtype}, {self}")
        image = np.atleast_3d(pixels)
        luma, chroma = self._known_tables()
        result = np.empty_like(image)
        together = 3 if self.mode in _PILLOW_SUBSAMPLING and image.shape[2] >= 3 else 0
        if together:
            subsampling = _PILLOW_SUBSAMPLING[self.mode]
            result[..., :3] = round_trip(image[..., :3], "JPEG", qtables=[luma, chroma], subsampling=subsampling)
        for band in range(together, image.shape[2]):
            result[..., band] = round_trip(image[..., band], "JPEG", qtables=[luma])
        return result.reshape(pixels.shape)

    def coarseness(self, dtype: np.dtype, measured: float | None = None) -> float:
        return self._typical_step() / 2 ** (self.bits - 8) if self.tables else _USUAL_STEP

    @property
    def dtype(self) -> np.dtype:
        return np.dtype("uint8" if self.bits == 8 else "uint16")

    @property
    def is_measured(self) -> bool:
        return self.gain is not None

    @property
    def has_back_test(self) -> bool:
        return True

    @property
    def bands_alone(self) -> bool:
        return self.mode == "rgb"

    @property
    def sample_grid(self) -> int:
        return jpeg_search.SAMPLE_GRID if self.bits == 8 else self.grid

    def find_origin(self, samples: Sequence[np.ndarray]) -> Point:
        """The corner, unless the steps show better at another offset. A smooth patch may fit at several."""
        if self.tables is None:
            return 0, 0

        def graded(at: Point) -> Iterator[jpeg_check.Grades]:
            return (grades for sample in samples for _, grades in self._grades(sample, None, at))

        if any(grades.balance > 0 and grades.prove() for grades in graded((0, 0))):
            return 0, 0
        small = [np.rint(sample).astype("uint8") for sample in samples] if self.bits == 8 else []
        for patch in (jpeg_search.detailed_patches(small) or samples)[:_PATCHES_FOR_ORIGIN]:
            first = patch[:_ORIGIN_SIDE, :_ORIGIN_SIDE, : 3 if self.mode in _PILLOW_SUBSAMPLING else 1]
            grades = {at: self._grades(first, None, at)[0][1] for at in product(range(8), range(8))}
            if proven := [at for at in grades if grades[at].prove()]:
                row, column = max(proven, key=lambda at: grades[at].balance)
                return max((0, 0), (row, column), key=lambda at: sum(each.balance for each in graded(at)))
        return 0, 0

    def check_windows(self, windows: Sequence[tuple[np.ndarray, np.ndarray | None]], origin: Point) -> None:
        balance, fitting = 0, None
        for pixels, valid in windows:
            planes = [grades for _, grades in self._grades(pixels, valid, origin)]
            if not any(grades.prove() for grades in planes):
                balance += sum(grades.balance for grades in planes)
            elif not (fitting := self._with_better_subsampling(pixels, valid, origin)):
                return
        if fitting:
            raise ContradictedCodecError(f"The pixels do not have the subsampling of {self}. They fit {fitting}.")
        if balance < 0:
            found = jpeg_search.search([pixels for pixels, _ in windows])
            cause = (
                f"They fit {JPEG(*found[:2])}."
                if found
                else "It fits only a decoder's own pixels, with all their bands in order, not resampled or edited ones."
            )
            raise ContradictedCodecError(f"The pixels do not lie on the quantisation steps of {self}. {cause}")

    def borne_out(self, pixels: np.ndarray, valid: np.ndarray | None, origin: Point) -> np.ndarray | None:
        verdicts = [(bands, grades.borne_out()) for bands, grades in self._grades(pixels, valid, origin)]
        if all(blocks.all() for _, blocks in verdicts):
            return None
        planes = [blocks for bands, blocks in verdicts for _ in (bands if len(verdicts) > 1 else bands[:1])]
        (height, width), (top, left) = pixels.shape[:2], (-start % 8 for start in origin)
        return np.dstack(planes).repeat(8, axis=0).repeat(8, axis=1)[top : top + height, left : left + width]

    def is_proven_in(self, pixels: np.ndarray, valid: np.ndarray | None, origin: Point) -> bool:
        """Whether some part of a window lies on its steps beyond chance."""
        return any(grades.prove() for _, grades in self._grades(pixels, valid, origin))

    def resaved(self, slack: Sequence[float]) -> Self:
        """The same codec, for pixels that a finer JPEG has since moved by up to this much in each coefficient."""
        result = copy.copy(self)
        vars(result).update(slack=tuple(slack))
        return result

    def measure(self, samples: Sequence[np.ndarray]) -> Self:
        """Scales 12-bit data by its contrast, as it seldom fills its range. 8-bit JPEG needs no samples."""
        if self.is_measured:
            return self
        gain, offset = _FULL_RANGE_GAIN, self.offset
        if samples and len(blocks := scaling.scene_blocks(samples)):
            deviation = _COLOUR_DEVIATION if self.mode in _SUBSAMPLED else _LARGEST_DEVIATION
            for_range = deviation / float(blocks.std(axis=(0, 1, 2)).max())
            gain = max(gain, min(scaling.typical_gain(blocks), for_range, 255 / max(self._known_tables()[0]), 1.0))
            offset = scaling.centring_offset(blocks, gain)
        measured = copy.copy(self)
        vars(measured).update(gain=gain, offset=offset)
        return measured

    def why_untouched(self) -> str | None:
        if self.gain is None or self.tables is None or self.mode in _SUBSAMPLED:
            return None
        if self._typical_step() * self.gain > USELESS_STEP:
            return None
        return "its JPEG tables are so fine that a model would do more harm than good"

    def passes(self, bands: int, dtype: np.dtype) -> list[Pass]:
        gain = self.gain or _FULL_RANGE_GAIN
        tables = np.array(self._known_tables(), "float32") * gain

        def one_pass(indexes: tuple[int, ...], mode: str) -> Pass:
            used = tables if mode in _PILLOW_SUBSAMPLING else tables[[0, 0]]
            offset = tuple(self.offset[index] for index in indexes) if self.offset else (0.0,)
            return Pass(indexes, {"tables": used, "mode": np.array(MODES.index(mode), "int32")}, gain, offset)

        colour = [one_pass((0, 1, 2), self.mode)] if bands >= 3 and self.mode != "grey" else []
        return colour + [one_pass((band,), "grey") for band in range(3 * len(colour), bands)]

    def step(self, pass_: Pass) -> float:
        return self._typical_step()

    def highest_stair(self, pass_: Pass) -> float:
        """One step of a block's mean, and a slope that leaves its first frequency at zero."""
        return float(pass_.parameters["tables"][0, :2] @ (1 / 8, 1 / 10))

    def compress_again(self, pass_: Pass, images: np.ndarray) -> np.ndarray:
        # Only baseline JPEG is simulated, on the scale at which the model sees the data. Of larger steps libjpeg warns.
        baseline = JPEG(mode=self.mode, tables=np.rint(pass_.parameters["tables"]).clip(1, 255))
        scaled = images if self.bits == 8 else np.rint((images - pass_.offset) * pass_.gain).clip(0, 255)
        decoded = np.stack([baseline.degrade(image) for image in scaled.astype("uint8")])
        if self.bits == 8:
            return decoded.astype(images.dtype)
        return np.rint(decoded / pass_.gain + pass_.offset).clip(*self.value_range(images.dtype)).astype(images.dtype)

    def is_unusual(self, pass_: Pass, contrasts: np.ndarray) -> np.ndarray:
        """Most encoders quantise chroma as coarsely as luma, or more, and high frequencies more than low ones."""
        octaves, frequency = np.log2(pass_.parameters["tables"]), np.indices((8, 8)).sum(axis=0).ravel()
        (luma, chroma), low, high = octaves.mean(axis=1), octaves[:, frequency < 4], octaves[:, frequency > 6]
        rises = high.mean(axis=1) - low.mean(axis=1)
        # A flat table keeps nearly every coefficient of a busy cell, which leaves a model nothing to guess.
        is_flat = rises[0] < _FLAT and 2**luma > _FLAT_STEPS
        return (chroma < luma - 1 or (rises < -_FALLING).any()) | (is_flat & (contrasts > max(_BUSY, 2**luma / 2)))

    def value_range(self, dtype: np.dtype) -> tuple[float, float]:
        return 0, 2**self.bits - 1

    def _with_better_subsampling(self, pixels: np.ndarray, valid: np.ndarray | None, origin: Point) -> "JPEG | None":
        """The same tables in another mode, if a window's chroma clearly fits that and not this one."""
        if self.mode not in _PILLOW_SUBSAMPLING or pixels.shape[2] < 3 or self.bits != 8:
            return None
        colours = np.rint(pixels if valid is None else np.where(valid, pixels, 0))[origin[0] :, origin[1] :, :3]
        usable = (
            patch[:-8, :-8].astype("float32")
            for patch in jpeg_search.detailed_patches([colours.astype("uint8")])
            if patch.min() > 0 and patch.max() < 255 and self._grades(patch, None, (0, 0))[0][1].balance > 0
        )
        patches, tables = list(islice(usable, _PATCHES_FOR_CHROMA)), self._known_tables()
        mode = patches and jpeg_search.better_subsampling(np.stack(patches), tables, self.mode)
        return JPEG(mode=mode, tables=tables) if mode else None

    def _grades(
        self, pixels: np.ndarray, valid: np.ndarray | None, origin: Point
    ) -> list[tuple[tuple[int, ...], jpeg_check.Grades]]:
        """The bands of each plane that the luma table quantised, and the grades of its blocks."""
        steps, slack = (
            np.array(each, "float32").reshape(8, 8) for each in (self._known_tables()[0], self.slack or [0] * 64)
        )
        together = 3 if self.mode in _PILLOW_SUBSAMPLING and pixels.shape[2] >= 3 else 1
        planes = [tuple(range(together)), *((band,) for band in range(together, pixels.shape[2]))]
        corner, result = (origin[0] % 8, origin[1] % 8), []
        for bands in planes:
            part = np.s_[..., bands[0] : bands[-1] + 1]
            known = valid if valid is None or valid.shape[2] == 1 else valid[part]
            result.append((bands, jpeg_check.grade_at(corner, pixels[part], known, steps, slack, 2**self.bits - 1)))
        return result

    def _typical_step(self) -> float:
        return float(np.exp(np.log(self._known_tables()[0]).mean()))

    def _known_tables(self) -> tuple[Table, Table]:
        if self.tables is None:
            raise ArgumentError("This needs one JPEG quality, as in jpeg:75; only training takes the whole range.")
        return self.tables
