"""`oto export`."""

from pathlib import Path
from typing import Annotated

import typer

from .messages import log


def export(
    model: Annotated[
        str, typer.Argument(metavar="MODEL", help="A pretrained name such as jpeg-fast, or a .keras file.")
    ],
    target: Annotated[str, typer.Argument(metavar="DIR|OUT.onnx", help="A folder of versions, or an ONNX file.")],
    bfloat16: Annotated[bool, typer.Option("--bfloat16", help="For a server that has bfloat16 natively.")] = False,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print only the new path.")] = False,
) -> None:
    """Write a model for TF Serving, or as ONNX.

    For TF Serving it becomes the next numbered version in DIR, which names it.
    """
    from oto_tf.serving.exporting import export, served_name

    path = export(model, target, bfloat16=bfloat16)
    print(path)
    if path.is_dir() and not quiet:
        log(f"Exported {model} as version {path.name} of {served_name(Path(target))}.")
