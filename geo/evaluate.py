"""Degrading clean images, restoring them, and scoring both."""

import itertools
import math
import statistics
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from oto_tf import codecs, metrics
from oto_tf.errors import ArgumentError
from oto_tf.geometry import Box, round_up
from oto_tf.inference.arrays import restore
from oto_tf.inference.models import Model, ModelLike, choose

from .detect.earlier_loss import warn_unless_clean
from .read.sources.aligned import Source, View, open_views
from .read.sources.folders import find_rasters, name_within
from .scores import Change

_CHUNK = 2048  # A larger image is coded in chunks. It is a multiple of the scorer's window and of every block size.
_CONTEXT = 64  # What a chunk needs beyond the model's halo, for the codec's filters, the mask's fill and SSIM.


@dataclass(frozen=True)
class Evaluation:
    """The scores of each image, before and after restoration."""

    images: list[Change]

    @property
    def mean(self) -> Change:
        """The mean over images. For each metric it leaves out those with no finite score, such as flat ones."""
        before, after = {}, {}
        for metric in metrics.METRICS:
            pairs = [(image.before[metric], image.after[metric]) for image in self.images]
            finite = [pair for pair in pairs if math.isfinite(sum(pair))] or pairs
            before[metric], after[metric] = map(statistics.fmean, zip(*finite, strict=True))
        return Change("mean", before, after)

    @property
    def worst(self) -> Change:
        """The image that gained the least PSNR."""
        return min(self.images, key=lambda image: (math.isnan(image.gain["psnr"]), image.gain["psnr"]))


def evaluate(
    data: Source,
    codec: str | codecs.Codec,
    model: ModelLike = "fast",
    *,
    luma: bool = False,
    bands: Sequence[int] | None = None,
    peak: float | None = None,
    track: Callable[[list[Path]], Iterable[Path]] = iter,
) -> Evaluation:
    """Compresses each clean image with a codec, restores it, and scores it before and after.

    Args:
        data: An image, or a folder of them.
        codec: A codec, or its SPEC.
        model: As for `oto_tf.restore`.
        luma: Follow the paper: code and score the BT.601 luma of a colour image, and give SSIM a window of one
            block for SPIHT.
        bands: The bands to use, from 1. The default is all but alpha.
        peak: The span of possible values. The default comes from each file's bit depth.
        track: Wraps the list of files, to show progress.

    Example:
        >>> evaluate("clean/", "jpeg:75").mean.gain["psnr"]  # doctest: +SKIP
    """
    codec, images = codecs.parse(codec), []
    model = choose(model, codec)
    for path in track(find_rasters(data)):
        name = name_within(path, data)
        with open_views(path, bands=bands) as (view,):
            warn_unless_clean(view.raster)
            try:
                with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
                    images.append(Change(name, *_score_image(view, codec, model, luma, peak)))
            except ArgumentError as error:
                raise ArgumentError(f"{name}: {error}") from error
        for message in dict.fromkeys(str(warning.message) for warning in caught or ()):
            warnings.warn(f"{name}: {message}", stacklevel=2)
    return Evaluation(images)


def _score_image(
    view: View, codec: codecs.Codec, model: Model, luma: bool, peak: float | None
) -> list[dict[str, float]]:
    block = codec.metric_block
    peak = view.peak() if peak is None else peak
    scorers = [metrics.Scorer(view.shape, peak, block or 8, ssim_block=block if luma else None) for _ in range(2)]
    extent, margin = Box.of_shape(view.shape), round_up(model.card.halo + _CONTEXT, max(_CONTEXT, codec.grid))

    def chunk_of(box: Box) -> Box:
        return Box(*box.corner, box.top + 1, box.left + 1).snapped(_CHUNK).grown(margin) & extent

    windows = [Box(rows.start, columns.start, rows.stop, columns.stop) for rows, columns in scorers[0].windows()]
    for chunk, boxes in itertools.groupby(sorted(windows, key=chunk_of), chunk_of):
        truth = view.read(chunk.within(extent))
        if luma and view.bands >= 3:
            colour = truth[..., :3]
            truth = np.ma.array(metrics.luma(colour.data), mask=np.ma.getmaskarray(colour).any(2))[..., None]
        degraded = codec.degrade(truth.data)
        images = degraded, restore(np.ma.array(degraded, mask=truth.mask), codec, model)
        for box, (scorer, image) in itertools.product(boxes, zip(scorers, images, strict=True)):
            scorer.update(box.within(extent), truth[box.within(chunk)], image[box.within(chunk)])
    return [scorer.result() for scorer in scorers]
