"""`oto preview`."""

import json
from typing import Annotated

import typer

from .messages import log, printable
from .options import CodecOverride, Json, Model


def preview(
    sources: Annotated[list[str], typer.Argument(metavar="SRC", help="A raster, URL or folder. Several are a mosaic.")],
    page: Annotated[str, typer.Argument(metavar="PAGE.html", help="The page to write.")],
    model: Model = "fast",
    codec: CodecOverride = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the page if it exists.")] = False,
    as_json: Json = False,
) -> None:
    """Estimate what restoring would gain and cost.

    It restores a few windows, and writes an HTML page that shows them.
    """
    import math
    from dataclasses import asdict

    from .. import previewing

    source = sources[0] if len(sources) == 1 else sources
    result = previewing.preview(source, page, model=model, codec=codec, overwrite=overwrite)
    if as_json:
        unknown = dict.fromkeys(("estimated_gain", "gain_range")) if math.isnan(result.estimated_gain) else {}
        print(json.dumps(asdict(result) | unknown, indent=2))
    else:
        print("\n".join(map(printable, str(result).splitlines())))
    log(f"Wrote {page}")
