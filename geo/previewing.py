"""What restoring a source would gain and cost, from a few of its windows."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import PurePath

import numpy as np
import rasterio

from oto_tf.codecs import Codec
from oto_tf.inference.estimate import SMALLEST_SIDE, Trial, estimate
from oto_tf.inference.models import ModelLike, resolve
from oto_tf.inference.restoration import threads_for

from .pages.page import check_page, write_page
from .pages.pictures import CROP, CROPS, Crop, block_sums
from .read import handles
from .read.sources.listing import Sources
from .redaction import public_name
from .run import forecast
from .run.sampling import Sample, Window, sample
from .run.summary import Outcome, counted, group_of, mixed_groups, summarise
from .write import sizes

_CACHE_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Preview:
    """What restoring would gain and cost. `str(preview)` says it in a few lines.

    Attributes:
        source: The source's name, without any secret.
        summary: What would be done to the files that were sampled.
        estimated_gain: In dB of PSNR. It is 0 if nothing would be restored, and NaN if it cannot be estimated.
        gain_range: The true gain lies between these about 19 times in 20.
        seconds: The time of a whole run on this machine, for each model.
        output_bytes: The size of the result.
        format_bytes: Its size in each format that can hold it, such as "jp2", at the automatic quality.
        pixels: How many pixels the source has.
        windows: How many windows were restored to learn this.
    """

    source: str
    summary: str
    estimated_gain: float
    gain_range: tuple[float, float]
    seconds: dict[str, float]
    output_bytes: int
    format_bytes: dict[str, int]
    pixels: int
    windows: int

    @property
    def facts(self) -> list[tuple[str, str]]:
        """Titles and sentences."""
        if np.isnan(self.estimated_gain):
            gain = "unknown, because the image is too small or its codec cannot be simulated"
        elif self.gain_range[1]:
            gain = "about {:+.1f} dB of PSNR, probably {:+.1f} to {:+.1f}".format(self.estimated_gain, *self.gain_range)
        else:
            gain = "none"
        times = ", ".join(f"{name} {_duration(seconds)}" for name, seconds in self.seconds.items())
        return [
            ("Source", f"{self.source}, {self.pixels / 1e6:,.{1 if self.pixels > 1e6 else 3}f} Mpx"),
            ("Sample", f"{counted(self.windows, 'window')}: {self.summary}"),
            ("Gain", gain),
            ("Time", f"{times}, on this machine"),
            ("Result", f"about {sizes.listed(self.format_bytes)}"),
        ]

    def __str__(self) -> str:
        return "\n".join(f"{title:<8}{text}" for title, text in self.facts)


def preview(
    source: Sources,
    page: str | os.PathLike[str] | None = None,
    *,
    model: ModelLike = "fast",
    codec: Codec | str | None = None,
    overwrite: bool = False,
) -> Preview:
    """Restores some windows of a source of any size, and estimates the gain, the time and the result's size.

    Args:
        source: A path or URL that GDAL can read. A folder is taken as separate files, and a list as a mosaic.
        page: An .html file to write, which shows some of the windows before and after.
        model: The model whose gain is estimated, as for `restore`.
        codec: How the source was compressed, if detection should be overridden.
        overwrite: Replace `page` if it exists.

    Example:
        >>> preview("ortho.tif").estimated_gain  # doctest: +SKIP
        1.4
    """
    path = None if page is None else check_page(page, overwrite)
    with rasterio.Env(), handles.session(_CACHE_BYTES):
        found = sample(source, resolve(model), codec)
        size, on_files = forecast.output_cost(found)
        formats = {"tif": size, **sizes.measured(found)}
    gain, error = _gain(found)
    seconds = {name: round(on_files + each, 2) for name, each in (forecast.model_seconds(found) or {"copy": 0}).items()}
    name = public_name(os.fspath(source)) if isinstance(source, str | os.PathLike) else "the mosaic"
    low, high = round(max(gain - 2 * error, 0.0), 2), round(gain + 2 * error, 2)
    result = Preview(
        name, _summary(found), round(gain, 2), (low, high), seconds, size, formats, found.pixels, len(found.windows)
    )
    if path:
        write_page(path, "preview.html", name=PurePath(name).name or name, facts=result.facts, crops=_crops(found))
    return result


def _gain(found: Sample) -> tuple[float, float]:
    """The gain and its standard error. What is left as it is has no known error, and does not count."""
    restored = [
        (window, weight) for window, weight in zip(found.windows, found.weights, strict=True) if window.restoration
    ]
    testable = [
        (window, weight)
        for window, weight in restored
        if min(window.box.shape) >= SMALLEST_SIDE and window.restoration and window.restoration.codec.known
    ]
    if not testable:
        return (np.nan, np.nan) if restored else (0.0, 0.0)
    windows, weights = zip(*testable, strict=True)
    with ThreadPoolExecutor(threads_for([])) as pool:
        return estimate(list(pool.map(_trial, windows)), weights, len(weights) / sum(weights))


def _trial(window: Window) -> Trial:
    assert window.restoration
    restoration = window.restoration
    top, left = ((origin - at) % 8 for origin, at in zip(restoration.origin, window.box.corner, strict=True))
    stored, restored = window.stored[top:, left:], window.restored[top:, left:]
    if not stored.count():
        return Trial(restoration.codec.kind, 0, 0, 0, 0)
    return Trial.run(restoration, stored.data, restored.data, None if window.seen is None else window.seen[top:, left:])


def _summary(found: Sample) -> str:
    decisions = {window.file: window.decision for window in found.windows}.values()
    groups = Counter(map(group_of, decisions))
    mixed = mixed_groups(decisions)
    outcomes = [Outcome(*group, files, 0, group in mixed) for group, files in groups.most_common()]
    left = sum(bool(window.decision.restoration and not window.restoration) for window in found.windows)
    clauses = [summarise(outcomes, planned=True) if outcomes else "it is empty, or too sparse to sample"]
    if left:
        clauses.append(f"the gain leaves out {counted(left, 'window')} with nothing to restore")
    if found.errors:
        clauses.append(f"{counted(len(found.errors), 'file')} could not be read ({found.errors[0].rstrip('.')})")
    return "; ".join(clauses)


def _crops(found: Sample) -> list[Crop]:
    """Windows that are spread from the most changed to the least, each cut to its own most-changed square."""
    squares = []
    for window in found.windows:
        energies = block_sums(np.square(window.restored.astype(float) - window.stored).filled(0).sum(2), 0, 0, CROP)
        if energies.any():
            cell = np.unravel_index(energies.argmax(), energies.shape)
            top, left = (
                max(min(int(at) * CROP, side - CROP), 0) for at, side in zip(cell, window.box.shape, strict=True)
            )
            squares.append((energies.max(), top, left, window))
    squares.sort(key=lambda square: -square[0])
    several, crops = len({window.file for window in found.windows}) > 1, []
    for index in np.linspace(0, len(squares) - 1, min(len(squares), CROPS)).round().astype(int):
        _, top, left, window = squares[index]
        images = [each[top : top + CROP, left : left + CROP] for each in (window.stored, window.restored)]
        note = PurePath(window.file.label).name if several else ""
        crops.append(Crop.of(window.box.moved(top, left).corner, images, note))
    return crops


def _duration(seconds: float) -> str:
    unit, length = next(
        (each for each in (("days", 86400), ("h", 3600), ("min", 60)) if seconds >= 2 * each[1]), ("s", 1)
    )
    return f"{seconds / length:,.{0 if seconds >= 10 * length else 1}f} {unit}"
