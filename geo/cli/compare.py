"""`oto compare`."""

from typing import Annotated

import typer

from .messages import log
from .options import Peak


def compare(
    before: Annotated[str, typer.Argument(metavar="BEFORE", help="The compressed raster.")],
    after: Annotated[str, typer.Argument(metavar="AFTER", help="The restored raster, or a georeferenced crop of it.")],
    page: Annotated[str, typer.Argument(metavar="OUT.html", help="The page to write.")],
    truth: Annotated[str | None, typer.Option(metavar="FILE", help="The original, to score both against.")] = None,
    block: Annotated[int, typer.Option(metavar="PX", help="PSNR-B's block size.")] = 8,
    peak: Peak = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the page if it exists.")] = False,
) -> None:
    """Write an HTML page that shows what changed.

    It has a swipe between before and after, and a map of the change.
    """
    from ..compare import compare as write_page

    scores = write_page(before, after, page, truth=truth, block=block, peak=peak, overwrite=overwrite)
    gain = ": PSNR {} dB before and {} after, a gain of {}.".format(*scores.cells("psnr")) if scores else ""
    log(f"Wrote {page}{gain}")
