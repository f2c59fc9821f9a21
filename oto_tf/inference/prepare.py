"""From sample windows and a codec to a restoration, or to the reason to leave the pixels as they are."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..codecs import Codec
from ..geometry import Box, Point, sample_boxes
from .applicability import why_inapplicable
from .masks import fill_masked
from .models import ModelLike, choose
from .patchwork import Patch, Reader, Sample, checked
from .restoration import Restoration


@dataclass(frozen=True)
class ImageInfo:
    """What is known of an image before its pixels are read.

    Attributes:
        extent: Where it is.
        bands: Its bands, without alpha.
        dtype: Their data type.
        masked: Whether any of it may be masked.
        origin: Where its block grid is expected to have a corner.
        from_header: Whether a header gave the codec and the origin, so that the pixels need not confirm them.
    """

    extent: Box
    bands: int
    dtype: np.dtype
    masked: bool = False
    origin: Point = (0, 0)
    from_header: bool = False

    def sample_boxes(self, codec: Codec) -> list[Box]:
        """The fixed windows to sample, so that all chunks and workers agree."""
        return sample_boxes(self.extent, codec.sample_grid, self.origin)


@dataclass(frozen=True)
class Decision:
    """What is done with an image: its measured codec, and either a restoration or the reason for none, as a clause.

    If `unproven`, no header vouches for the codec, and only the parts whose pixels bear it out are restored.
    """

    codec: Codec | None = None
    restoration: Restoration | None = None
    reason: str | None = None
    unproven: bool = False

    def patches(self, box: Box, read: Reader) -> list[Patch]:
        """The parts of a box that are restored, and how."""
        if self.restoration is None:
            return []
        return checked(self.restoration, box, read) if self.unproven else [Patch(box, self.restoration)]


def prepare(codec: Codec, model: ModelLike, windows: Iterable[Sample], image: ImageInfo) -> Decision:
    """Checks the values, finds the block grid, measures the codec, and chooses a model that applies.

    `windows` start on `codec.sample_grid`, counted from `image.origin`. They are not read if a header says enough.

    Raises:
        DecodedValueError: The codec's decoder cannot have given these values, or they contradict it.
    """
    origin, phase, sampled = image.origin, (0, 0), []
    if not (image.from_header and codec.is_measured):
        samples = whole_samples(sampled := list(windows))
        for sample in samples:
            codec.check_values(sample)
        if not image.from_header:
            phase = codec.find_origin(samples)
            origin = origin[0] + phase[0], origin[1] + phase[1]
        codec = codec.measure(samples)
    if reason := codec.why_untouched():
        return Decision(codec, reason=reason)
    codec.passes(image.bands, image.dtype)  # Refuses a codec that stands for a whole range.
    chosen = choose(model, codec)
    if reason := why_inapplicable(chosen.card, codec, image.bands, image.dtype):
        return Decision(codec, reason=reason)
    if not image.from_header:
        codec.check_windows(sampled, phase)
    return Decision(
        codec, Restoration(codec, chosen, image.extent, origin, image.masked), unproven=not image.from_header
    )


def whole_samples(windows: list[Sample]) -> list[np.ndarray]:
    """What a codec may measure: the windows with nothing masked, or else the best of them with the mask filled."""
    whole = [pixels for pixels, valid in windows if valid is None or valid.all()]
    if whole:
        return whole
    partial = [(pixels, valid) for pixels, valid in windows if valid is not None and valid.any()]
    partial.sort(key=lambda window: -window[1].mean())
    return [_with_typical_values(pixels, valid) for pixels, valid in partial[:4]]


def _with_typical_values(pixels: np.ndarray, valid: np.ndarray) -> np.ndarray:
    return fill_masked(pixels, valid, np.median(pixels[np.broadcast_to(valid, pixels.shape)]))
