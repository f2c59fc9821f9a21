"""The .jpg format. The result of a whole .jpg keeps that file's segments as they are."""

import mmap
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
from rasterio.enums import ColorInterp

from oto_tf.geometry import round_up

from ...detect import mark
from ...detect.headers import detect
from ...errors import DestinationError
from ...read.raster import Raster
from ...run.fingerprint import SETTINGS_TAG, SOURCE_TAG
from .. import gdal_copy
from ..metadata import Layout
from ..quality import WORTH_CODING, Setting, Trial, Window
from . import jpeg_stream, sidecars
from .base import Encoder, given_quality
from .jpeg_stream import segment

_LARGEST_SIDE, _STRIP_PIXELS = 65_500, 2**22
_LONGEST_SEGMENT, _ICC_PIECE = 65_533, 65_000
_APP1, _APP2 = 0xE1, 0xE2
_JFIF = segment(0xE0, b"JFIF\0\1\1\0\0\1\0\1\0\0")


def ladder_for(quality: float | None) -> list[Setting]:
    return jpeg_stream.LADDER if quality is None else [{"QUALITY": str(max(round(quality), 1))}]


def or_as_stored(trial: Trial) -> Trial:
    """The empty setting keeps the source's own coding, where even the finest step would lose most of the gain."""
    return Trial({}, 1, 1, trial.sizes) if "STEP" in trial.setting and trial.lost > WORTH_CODING else trial


class Jpeg(Encoder):
    name = "JPEG"

    def __init__(self, raster: Raster, shape: tuple[int, int], options: Mapping[str, object]) -> None:
        super().__init__(raster, shape, options)
        plain = raster.count in (1, 3) and {ColorInterp.alpha, ColorInterp.palette}.isdisjoint(raster.colours)
        self._require(plain and raster.dtype == np.uint8, "one or three bands of 8 bits, with no alpha or palette")
        self._require(max(shape) <= _LARGEST_SIDE, f"at most {_LARGEST_SIDE:,} px each way")
        if unknown := sorted(set(self.options) - {"QUALITY"}):
            raise DestinationError(f"The only creation option of a .jpg is QUALITY. Received: {unknown[0]}")
        self.ladders = [ladder_for(given_quality(options))]
        self._original: Path | None = None

    def prepare(self, layout: Layout) -> list[str]:
        if self.raster.driver == "JPEG" and layout.whole_file:
            with self.raster.dataset() as dataset:
                if dataset.tags(ns="IMAGE_STRUCTURE").get("SOURCE_COLOR_SPACE") not in ("CMYK", "YCbCrK"):
                    self._original = layout.whole_file
                    return list(layout.in_sidecars)
        too_long = [noun for noun, _, part in _parts(layout) if len(part) > _LONGEST_SEGMENT]
        return [*layout.not_kept, *(f"{noun}, too long for a .jpg" for noun in too_long)]

    round_trip = staticmethod(jpeg_stream.round_trip)

    def choose(self, windows: Sequence[Window]) -> Trial:
        return or_as_stored(super().choose(windows)) if self._original else super().choose(windows)

    def is_lossless(self, setting: Setting) -> bool:
        return not setting

    def describe(self, setting: Setting) -> str:
        return super().describe(setting) if "QUALITY" in setting else f"JPEG with steps of {setting.get('STEP')}"

    def write(self, layout: Layout, result: Path, setting: Setting) -> None:
        with ExitStack() as stack:
            around: jpeg_stream.Bytes
            if self._original:
                file = stack.enter_context(self._original.open("rb"))
                around = stack.enter_context(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            else:
                segments = [segment(code, part) for _, code, part in _parts(layout) if len(part) <= _LONGEST_SEGMENT]
                around = b"".join([jpeg_stream.START, _JFIF, *segments, jpeg_stream.END])
            # A source that keeps its own coding is still worth restoring.
            coded, text = (self._coded(layout, setting), layout.mark) if setting else (None, self._unrestored(layout))
            if coded:
                stack.callback(coded.close)
            jpeg_stream.rewrap(around, coded, text, stack.enter_context(result.open("wb")))
        if not layout.mirrored:
            sidecars.write_georeferencing(layout.vrt, result)
            sidecars.write_mask(layout.vrt, result)

    def _unrestored(self, layout: Layout) -> str:
        with self.raster.dataset() as dataset:
            earlier = mark.tags_in(detect(dataset).mark)
        return mark.text_of(earlier | {key: mark.tags_in(layout.mark)[key] for key in (SOURCE_TAG, SETTINGS_TAG)})

    def _coded(self, layout: Layout, setting: Setting) -> Generator[bytes]:
        height, width = self.shape
        rows = round_up(_STRIP_PIXELS // width, jpeg_stream.STRIP_MULTIPLE)
        with closing(gdal_copy.strips(layout.vrt, rows)) as strips:
            if height <= rows:
                yield jpeg_stream.encode(next(strips), setting)
            else:
                yield from jpeg_stream.encode_strips(strips, height, setting)


def _parts(layout: Layout) -> Iterator[tuple[str, int, bytes]]:
    """The noun, marker code and content of each segment that describes a picture which was no .jpg."""
    if layout.exif:
        yield "the EXIF tags", _APP1, b"Exif\0\0" + layout.exif
    if layout.xmp:
        yield "the XMP packet", _APP1, b"http://ns.adobe.com/xap/1.0/\0" + layout.xmp
    starts = range(0, len(layout.icc), _ICC_PIECE)
    for number, start in enumerate(starts, 1):
        header = b"ICC_PROFILE\0%c%c" % (number, len(starts))
        yield "the ICC profile", _APP2, header + layout.icc[start : start + _ICC_PIECE]
