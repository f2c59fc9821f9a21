"""`oto export`."""

from pathlib import Path
from typing import Annotated

import typer

from .messages import log


def export(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A pretrained name such as jpeg-fast, or a .keras file.")
    ],
    folder: Annotated[str, typer.Argument(metavar="DIR", help="The model's folder of versions, which names it.")],
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print only the new version's path.")] = False,
) -> None:
    """Write a model for TF Serving.

    It becomes the next numbered version in DIR.
    """
    from oto_tf.serving.exporting import export, served_name

    version = export(model, folder)
    print(version)
    if not quiet:
        log(f"Exported {model} as version {version.name} of {served_name(Path(folder))}.")
