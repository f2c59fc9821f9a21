"""A self-contained page that shows what changed between two rasters."""

import heapq
import itertools

import numpy as np

from oto_tf.metrics.arrays import WINDOW, Scorer, Window, psnr

from .detect.earlier_loss import warn_unless_clean
from .pages.page import check_page, write_page
from .pages.pictures import CROP, CROPS, Crop, block_sums, display_range, picture, shown_bands
from .read.sources.aligned import Source, View, open_views
from .redaction import redact
from .scores import TITLES, Change

_MAP_SIDE = 1024  # The overview and the difference map are no larger.
_HEAT = np.array([(0, 0, 4), (87, 16, 110), (188, 55, 84), (249, 142, 9), (252, 255, 164)])


class _Differences:
    """The results of one pass over both rasters: small maps, the most-changed crops and totals."""

    def __init__(self, shape: tuple[int, int], bands: int) -> None:
        self.shape = shape
        self.step = -(-max(shape) // _MAP_SIDE)
        # For each map pixel: its count of valid samples, their absolute change, and the picture's bands.
        self._cells = np.zeros((*(-(-side // self.step) for side in shape), 2 + shown_bands(bands)))
        self._crops: list[tuple[float, int, int]] = []
        self.samples, self.changed, self.largest = 0, 0, 0.0

    def update(self, top: int, left: int, before: np.ma.MaskedArray, after: np.ma.MaskedArray) -> None:
        change = abs(after.astype(float) - before)
        counts, change = change.count(2), change.filled(0)
        self.samples += int(counts.sum())
        self.changed += int(np.count_nonzero(change))
        self.largest = max(self.largest, change.max())

        shown = after.filled(0)[..., : shown_bands(after.shape[2])] * counts[..., None]
        cells = block_sums(np.dstack([counts, change.sum(2), shown]), top, left, self.step)
        self._cells[top // self.step :, left // self.step :][: len(cells), : cells.shape[1]] += cells

        energies = np.ndenumerate(block_sums(np.square(change).sum(2), top, left, CROP))
        found = [(energy, top + y * CROP, left + x * CROP) for (y, x), energy in energies if energy]
        self._crops = heapq.nlargest(CROPS, self._crops + found)

    def crops(self) -> list[Window]:
        """The most-changed squares, in descending order. One at an edge is moved inward to keep its size."""

        def span(start: int, side: int) -> slice:
            return slice(max(min(start, side - CROP), 0), min(start + CROP, side))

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
    """Writes an HTML page with the most-changed crops before and after, a difference map, and metrics.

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
    path = check_page(page, overwrite)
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
        write_page(
            path,
            "compare.html",
            names=[view.name for view in views],
            view=views[0],
            tags={key: redact(value) for key, value in views[1].tags().items() if old_tags.get(key) != value},
            differences=differences,
            scores=scores and {title: scores.cells(metric) for metric, title in TITLES.items()},
            crops=[_crop(views, window, peak) for window in differences.crops()],
            windows=differences.crops(),
            overview=picture(overview, display_range(overview, dtype)),
            difference=picture(np.ma.array(heat, mask=np.dstack([np.ma.getmaskarray(difference)] * 3)), (0, 255)),
            heat_max=heat_max,
            heat=_HEAT.tolist(),
        )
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


def _crop(views: list[View], window: Window, peak: float) -> Crop:
    before, after, *truths = images = [view.read(window) for view in views]
    scores = [f"{psnr(truth, image, peak=peak):.2f}" for truth in truths for image in (before, after)]
    (top, left), (rows, columns) = views[0].origin, window
    return Crop.of((top + rows.start, left + columns.start), images, f"PSNR {' → '.join(scores)} dB" if scores else "")
