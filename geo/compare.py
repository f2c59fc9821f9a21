"""A self-contained page that shows what changed between two rasters."""

import base64
import heapq
import io
import itertools
from dataclasses import dataclass
from pathlib import Path

import jinja2
import numpy as np
from PIL import Image

from oto_tf.metrics.arrays import WINDOW, Scorer, Window, psnr

from .detect.earlier_loss import warn_unless_clean
from .errors import DestinationError
from .read.aligned import Source, View, open_views
from .redaction import redact
from .scores import TITLES, Change

_CROP = 128
_CROPS = 6
_MAP_SIDE = 1024  # The overview and the difference map are no larger.
_HEAT = np.array([(0, 0, 4), (87, 16, 110), (188, 55, 84), (249, 142, 9), (252, 255, 164)])


@dataclass(frozen=True)
class _Crop:
    window: Window
    pictures: list[str]
    change: float
    scores: list[float]


class _Differences:
    """The results of one pass over both rasters: small maps, the most-changed crops and totals."""

    def __init__(self, shape: tuple[int, int], bands: int) -> None:
        self.shape = shape
        self.step = -(-max(shape) // _MAP_SIDE)
        # For each map pixel: its count of valid samples, their absolute change, and the picture's bands.
        self._cells = np.zeros((*(-(-side // self.step) for side in shape), 2 + _shown_bands(bands)))
        self._crops: list[tuple[float, int, int]] = []
        self.samples, self.changed, self.largest = 0, 0, 0.0

    def update(self, top: int, left: int, before: np.ma.MaskedArray, after: np.ma.MaskedArray) -> None:
        change = abs(after.astype(float) - before)
        counts, change = change.count(2), change.filled(0)
        self.samples += int(counts.sum())
        self.changed += int(np.count_nonzero(change))
        self.largest = max(self.largest, change.max())

        picture = after.filled(0)[..., : _shown_bands(after.shape[2])] * counts[..., None]
        cells = _block_sums(np.dstack([counts, change.sum(2), picture]), top, left, self.step)
        self._cells[top // self.step :, left // self.step :][: len(cells), : cells.shape[1]] += cells

        energies = np.ndenumerate(_block_sums(np.square(change).sum(2), top, left, _CROP))
        found = [(energy, top + y * _CROP, left + x * _CROP) for (y, x), energy in energies if energy]
        self._crops = heapq.nlargest(_CROPS, self._crops + found)

    def crops(self) -> list[Window]:
        """The most-changed squares, in descending order. One at an edge is moved inward to keep its size."""

        def span(start: int, side: int) -> slice:
            return slice(max(min(start, side - _CROP), 0), min(start + _CROP, side))

        return [(span(top, self.shape[0]), span(left, self.shape[1])) for _, top, left in self._crops]

    def maps(self) -> tuple[np.ma.MaskedArray, np.ma.MaskedArray]:
        """The mean absolute change, and the picture, in cells of `step` pixels."""
        means = np.ma.divide(self._cells[..., 1:], self._cells[..., :1])
        return means[..., 0], means[..., 1:]

    @property
    def mean_change(self) -> float:
        return self._cells[..., 1].sum() / max(self.samples, 1)


def compare(
    before: Source,
    after: Source,
    page: Source,
    *,
    truth: Source | None = None,
    block: int = 8,
    peak: float | None = None,
    overwrite: bool = False,
) -> Change | None:
    """Writes an HTML page with a swipe over the most-changed crops, a difference map, and metrics.

    Args:
        before: The compressed raster.
        after: The restored raster. It may be a georeferenced crop.
        page: The file to write, which ends in .html.
        truth: The original. With it the page has PSNR, SSIM and PSNR-B.
        block: PSNR-B's block size.
        peak: The span of possible values. The default comes from the bit depth of `truth`.
        overwrite: Replace `page` if it exists.

    Returns:
        The scores before and after, if there is a `truth`.

    Example:
        >>> compare("ortho.tif", "clean.tif", "changes.html", truth="truth.tif")  # doctest: +SKIP
    """
    page = Path(page)
    if page.suffix.lower() not in (".html", ".htm"):
        raise DestinationError(f"The page's name must end in .html. Received: {page}")
    if page.exists() and not overwrite:
        raise DestinationError(f"{page} exists. Give --overwrite to replace it.")
    if not page.parent.is_dir():
        raise DestinationError(f"The page's folder does not exist. Received: {page}")

    with open_views(before, after, *([truth] if truth else [])) as views:
        if truth:
            warn_unless_clean(views[2].raster)
        if peak is None:
            peak = views[2].peak(*views[:2]) if truth else 1.0
        differences, scores = _scan(views, block, peak)
        difference, overview = differences.maps()
        heat_max = (
            float(np.percentile(difference.compressed(), 99.5) or difference.max()) if differences.changed else 1.0
        )
        heat = np.dstack([np.interp(difference, np.linspace(0, heat_max, len(_HEAT)), ramp) for ramp in _HEAT.T])
        old_tags, dtype = views[0].tags(), views[0].dtype
        templates = jinja2.Environment(
            loader=jinja2.FileSystemLoader(Path(__file__).parent / "assets"), autoescape=True
        )
        text = templates.get_template("compare.html").render(
            names=[view.name for view in views],
            view=views[0],
            tags={key: redact(value) for key, value in views[1].tags().items() if old_tags.get(key) != value},
            differences=differences,
            scores=scores and {title: scores.cells(metric) for metric, title in TITLES.items()},
            crops=[_crop(views, window, peak) for window in differences.crops()],
            overview=_picture(overview, _display_range(overview, dtype)),
            difference=_picture(np.ma.array(heat, mask=np.dstack([np.ma.getmaskarray(difference)] * 3)), (0, 255)),
            heat_max=heat_max,
            heat=_HEAT.tolist(),
        )
    page.write_text(text, encoding="utf-8", errors="replace")
    return scores


def _scan(views: list[View], block: int, peak: float) -> tuple[_Differences, Change | None]:
    differences = _Differences(views[0].shape, views[0].bands)
    scorers = [Scorer(views[0].shape, peak, block, origin=views[0].origin) for _ in views[:2]]
    for window in scorers[0].windows():
        before, after, *truths = (view.read(window) for view in views)
        differences.update(window[0].start, window[1].start, *(pixels[:WINDOW, :WINDOW] for pixels in (before, after)))
        in_both = ~(np.ma.getmaskarray(before) | np.ma.getmaskarray(after))
        for truth, (scorer, image) in itertools.product(truths, zip(scorers, (before, after), strict=True)):
            scorer.update(window, truth, image, in_both)
    return differences, Change("", *(scorer.result() for scorer in scorers)) if views[2:] else None


def _crop(views: list[View], window: Window, peak: float) -> _Crop:
    before, after, *truths = images = [view.read(window) for view in views]
    limits = _display_range(before, views[0].dtype)
    scores = [psnr(truth, image, peak=peak) for truth in truths for image in (before, after)]
    return _Crop(
        window, [_picture(image, limits) for image in images], abs(after.astype(float) - before).mean(), scores
    )


def _block_sums(values: np.ndarray, top: int, left: int, side: int) -> np.ndarray:
    """Sums over the squares of a grid of `side` pixels, for a window that starts at (top, left) on it."""
    for axis, start in enumerate((top, left)):
        values = np.add.reduceat(values, np.arange(-(start % side), values.shape[axis], side).clip(0), axis)
    return values


def _shown_bands(bands: int) -> int:
    return 3 if bands >= 3 else 1


def _display_range(pixels: np.ma.MaskedArray, dtype: np.dtype) -> tuple[float, float]:
    """The values shown as black and white: 8-bit data is shown as it is, and any other is stretched."""
    values = pixels[..., : _shown_bands(pixels.shape[2])].compressed()
    if dtype == np.uint8 or not values.size:
        return 0, 255
    low, high = np.percentile(values, (1, 99))
    return low, high if high > low else low + 1


def _picture(pixels: np.ma.MaskedArray, limits: tuple[float, float]) -> str:
    """A lossless data URL of the first three bands, or the first; transparent where all are masked."""
    shown = pixels[..., : _shown_bands(pixels.shape[2])]
    levels = np.interp(np.ma.filled(shown.astype(float), limits[0]), limits, (0, 255)).round()
    stream = io.BytesIO()
    Image.fromarray(np.dstack([levels, 255 * (shown.count(2) > 0)]).astype("uint8")).save(stream, "PNG")
    return "data:image/png;base64," + base64.b64encode(stream.getvalue()).decode()
