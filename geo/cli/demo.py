"""`oto demo`."""

from pathlib import Path
from typing import Annotated

import typer

from .options import Model


def demo(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write the files.")] = Path("oto-demo"),
    quality: Annotated[int, typer.Option(metavar="1-100", min=1, max=100, help="The JPEG quality.")] = 50,
    model: Model = "fast",
) -> None:
    """Restore the bundled sample, and draw before and after.

    It compresses the sample, restores it, and prints the gain.
    """
    from ..demo import run_demo

    before, after, picture = run_demo(folder, quality, model)
    print(f"JPEG at quality {quality}: {before:.2f} dB. Restored: {after:.2f} dB. Gain: {after - before:+.2f} dB PSNR.")
    print(f"Before and after: {picture}")
