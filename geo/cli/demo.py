"""`oto demo`."""

from pathlib import Path
from typing import Annotated

import typer

from .options import Model


def demo(
    folder: Annotated[Path, typer.Argument(help="Where to write the files.")] = Path("oto-demo"),
    quality: Annotated[int, typer.Option(min=1, max=100, help="The JPEG quality to compress with.")] = 50,
    model: Model = "fast",
) -> None:
    """Compress the bundled sample, restore it, print the gain and draw a before/after picture."""
    from ..demo import run_demo

    before, after, picture = run_demo(folder, quality, model)
    print(f"JPEG at quality {quality}: {before:.2f} dB. Restored: {after:.2f} dB. Gain: {after - before:+.2f} dB PSNR.")
    print(f"Before and after: {picture}")
