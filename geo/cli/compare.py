"""`oto compare`."""

from typing import Annotated

import typer

from .messages import say

Peak = Annotated[
    float | None, typer.Option(help="The span of possible values, such as 4095.", show_default="by the bit depth")
]


def compare(
    before: Annotated[str, typer.Argument(help="The compressed raster.")],
    after: Annotated[str, typer.Argument(help="The restored raster, or a georeferenced crop of it.")],
    page: Annotated[str, typer.Argument(metavar="OUT.html", help="The page to write.")],
    truth: Annotated[str | None, typer.Option(metavar="FILE", help="The original, to score both against.")] = None,
    block: Annotated[int, typer.Option(metavar="PX", help="PSNR-B's block size.")] = 8,
    peak: Peak = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the page if it exists.")] = False,
) -> None:
    """Write one HTML page with a swipe between before and after, and a map of what changed."""
    from ..compare import compare as write_page

    write_page(before, after, page, truth=truth, block=block, peak=peak, overwrite=overwrite)
    say(f"Wrote {page}")
