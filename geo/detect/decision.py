"""Deciding, once for each file, whether and how it is restored."""

import math
from dataclasses import dataclass

import numpy as np
from rasterio.enums import ColorInterp

from oto_tf.codecs import JPEG, Codec, Unknown, parse
from oto_tf.codecs.jpeg_forensics import find_jpeg
from oto_tf.codecs.jpeg_search import FINE_QUALITY, HIGHEST_QUALITY, SAMPLE_GRID
from oto_tf.errors import ArgumentError
from oto_tf.inference.applicability import why_inapplicable
from oto_tf.inference.models import Model, choose
from oto_tf.inference.prepare import whole_samples
from oto_tf.inference.restoration import Restoration

from ...geometry import Box, Point, sample_boxes
from ..errors import SourceError
from ..read.raster import Raster
from .headers import Detection, detect

MODEL_TAG = "OTO_MODEL"
_DETECTABLE = ("jpeg", "jpeg2000")


@dataclass(frozen=True)
class Decision:
    """What is done with one file.

    Attributes:
        codec: How it was compressed, measured; None if no lossy codec was found.
        basis: What shows that: "header", "pixels", "given" or "model".
        restoration: How it is restored; None if it is left as it is.
        reason: Why it is left as it is, as a clause.
        lossless_parts: Parts that are left as they are in any case.
    """

    codec: Codec | None = None
    basis: str | None = None
    restoration: Restoration | None = None
    reason: str | None = None
    lossless_parts: tuple[Box, ...] = ()


def examine(raster: Raster, given: Codec | None, model: Model | str) -> Decision:
    """Finds a file's codec and measures it. The result depends on nothing but the arguments, so workers agree."""
    if ColorInterp.palette in raster.colours:
        return Decision(reason="its values are the indexes of a palette")
    if not raster.image_bands or raster.dtype.kind == "c":
        return Decision(reason="it holds no imagery that a model could take")
    with raster.dataset() as dataset:
        detection, restored_before = detect(dataset), MODEL_TAG in dataset.tags()
    if given is not None:
        same = detection if detection.codec else _from_pixels(raster)
        origin = same.origin if same.codec and same.codec.kind == given.kind else (0, 0)
        return _measured(raster, Detection(given, origin), "given", model)
    if detection.codec:
        return _measured(raster, detection, "header", model)
    trained_for = None if restored_before else _undetectable_codec(model)
    if detection.reason and not (detection.is_other_codec and isinstance(trained_for, Unknown)):
        return Decision(reason=detection.reason)
    if trained_for:
        return _measured(raster, Detection(trained_for), "model", model)
    # Our tag outlives a later trip through JPEG. Fine steps do not prove one, as a gentle restoration may keep them.
    if (detection := _from_pixels(raster, FINE_QUALITY - 1 if restored_before else HIGHEST_QUALITY)).codec:
        return _measured(raster, detection, "pixels", model)
    if restored_before:
        return Decision(reason="it is already restored")
    return Decision(reason="it is not lossy-compressed, and its pixels show no JPEG damage")


def _undetectable_codec(model: Model | str) -> Codec | None:
    """The codec that a user's model was trained for, if no file could show it."""
    spec = None if isinstance(model, str) else model.card.provenance.get("codec")
    return parse(spec) if spec and parse(spec).kind not in _DETECTABLE else None


def _from_pixels(raster: Raster, highest_quality: int = HIGHEST_QUALITY) -> Detection:
    found = find_jpeg(_samples(raster, SAMPLE_GRID, (0, 0))) if raster.dtype == np.uint8 else None
    return Detection(*found) if found and (found[0].quality or 0) <= highest_quality else Detection()


def _measured(raster: Raster, detection: Detection, basis: str, model: Model | str) -> Decision:
    codec = detection.codec
    assert codec is not None
    # An 8-bit JPEG's header says all, and sampling a .jpg would mean decoding it twice.
    if not (basis == "header" and isinstance(codec, JPEG) and codec.bits == 8):
        samples = _samples(raster, codec.grid, detection.origin)
        try:
            for sample in samples:
                codec.check_values(sample)
        except ArgumentError as error:
            raise SourceError(f"{raster.label} cannot be {codec}. {error}") from None
        codec = codec.measure(samples)
    if reason := codec.why_untouched():
        return Decision(codec, basis, reason=reason)
    # A codec that stands for a whole range is refused here, before any work.
    codec.passes(len(raster.image_bands), raster.dtype)
    chosen = choose(model, codec)
    if reason := why_inapplicable(chosen.card, codec, len(raster.image_bands), raster.dtype):
        return Decision(codec, basis, reason=reason)
    restoration = Restoration(codec, chosen, raster.extent, detection.origin, raster.may_be_masked)
    return Decision(codec, basis, restoration, lossless_parts=detection.lossless_parts)


def _samples(raster: Raster, grid: int, origin: Point) -> list[np.ndarray]:
    """A fixed and bounded set of windows. Where all are empty, it looks closer for the part that has data."""
    extent = raster.extent
    for parts in (1, 4) if raster.may_be_masked and not raster.sequential else (1,):
        cells = extent.tiles(*(max(math.ceil(length / parts), 1024) for length in extent.shape))
        windows = []
        for cell in cells:
            windows += [raster.image_of(raster.read(box)) for box in sample_boxes(cell, grid, origin)]
            if len(samples := whole_samples(windows)) >= 16:
                break
        if samples:
            break
    return samples
