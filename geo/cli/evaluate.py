"""`oto evaluate`."""

import json
import math
import warnings
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from oto_tf.errors import ArgumentError

from .messages import log, printable
from .options import Json, Model, Peak

if TYPE_CHECKING:
    from ..evaluate import Evaluation
    from ..scores import Change


def evaluate(
    data: Annotated[str, typer.Argument(metavar="DATA", help="A clean image, or a folder of them.")],
    codec: Annotated[str, typer.Option(metavar="SPEC", help="As in jpeg:75, jpeg2000:20 or spiht:16.")],
    model: Model = "fast",
    luma: Annotated[bool, typer.Option("--luma", help="Follow the paper: code and score luma alone.")] = False,
    bands: Annotated[
        str | None, typer.Option(metavar="1,2,3", help="The bands to use; by default all but alpha.")
    ] = None,
    peak: Peak = None,
    as_json: Json = False,
) -> None:
    """Measure the gain on clean images.

    It compresses and restores each, and prints PSNR, SSIM and PSNR-B before and after.
    """
    from rich.console import Console
    from rich.progress import track

    from oto_tf import codecs

    from ..evaluate import evaluate as score_images

    stderr, parsed = Console(stderr=True), codecs.parse(codec)
    progress = partial(track, description="Evaluating", console=stderr, transient=True, disable=not stderr.is_terminal)
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        result = score_images(data, parsed, model, luma=luma, bands=_parse_bands(bands), peak=peak, track=progress)
    for warning in caught or ():
        log(str(warning.message))
    if as_json:
        summary = {"mean": _record(result.mean), "worst": _record(result.worst)}
        images = [_record(image) for image in result.images]
        typer.echo(
            json.dumps({"codec": str(parsed), "model": model, "luma": luma, **summary, "images": images}, indent=2)
        )
    else:
        typer.echo(_table(result))


def _parse_bands(text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(band) for band in text.split(",")]
    except ValueError:
        raise ArgumentError(f"Bands are numbers with commas between, as in 1,2,3. Received: {text!r}") from None


def _record(change: Change) -> dict[str, Any]:
    """JSON has neither infinity nor NaN, so they become null."""
    record: dict[str, Any] = {"name": change.name}
    for stage in ("before", "after", "gain"):
        record[stage] = {key: value if math.isfinite(value) else None for key, value in getattr(change, stage).items()}
    return record


def _table(result: Evaluation) -> str:
    # Plain text: a rich table would cut numbers short to fit a narrow terminal or a pipe.
    from ..scores import TITLES

    def row(name: str, change: Change) -> list[str]:
        return [printable(name), *(cell for metric in TITLES for cell in change.cells(metric))]

    rows = [
        ["", *(cell for title in TITLES.values() for cell in (title, "", ""))],
        ["image", *["before", "after", "gain"] * len(TITLES)],
        *(row(image.name, image) for image in result.images),
        row(f"mean of {len(result.images)}", result.mean),
        row(f"worst: {result.worst.name}", result.worst),
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:], strict=True)]).rstrip()
        for name, *cells in rows
    ]
    rule = "-" * len(lines[1])
    return "\n".join([*lines[:2], rule, *lines[2:-2], rule, *lines[-2:]])
