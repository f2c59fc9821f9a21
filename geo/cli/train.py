"""`oto train`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .messages import log

if TYPE_CHECKING:
    from oto_tf.training import Progress


def _number(text: str) -> Any:
    return typer.Option(metavar="N", help=text)


def train(
    data: Annotated[str, typer.Argument(metavar="DATA", help="Clean images, or a folder of clean/ and degraded/.")],
    out: Annotated[str, typer.Argument(metavar="OUT.keras", help="The model to write.")],
    codec: Annotated[
        str | None, typer.Option(metavar="SPEC", help="As in jpeg:75, or jpeg for every quality. Omit for pairs.")
    ] = None,
    arch: Annotated[
        str | None, typer.Option(metavar="tiny|fast|best|RR|...", help="The network; by default --init's, or fast.")
    ] = None,
    init: Annotated[str | None, typer.Option(metavar="NAME|FILE", help="Fine-tune a size, or a file.")] = None,
    recipe: Annotated[str, typer.Option(metavar="muon|paper", help="The loss, optimiser and schedule.")] = "muon",
    downstream: Annotated[
        str | None, typer.Option(metavar="resnet18|FILE", help="Also restore for this network's features.")
    ] = None,
    downstream_weight: Annotated[float, _number("The weight of that feature loss.")] = 0.5,
    fine_weight: Annotated[float | None, _number("Its weight from JPEG quality 75 up, if that is to differ.")] = None,
    int8: Annotated[bool | None, typer.Option(help="Tune --init for int8; by default, if it already is.")] = None,
    steps: Annotated[int | None, _number("The length of the run; by default the recipe's.")] = None,
    minutes: Annotated[float | None, _number("Fit the schedule to this much time.")] = None,
    resume: Annotated[bool, typer.Option("--resume", help="Carry on from the checkpoint beside OUT.")] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace OUT, or an unfinished run.")] = False,
    tensorboard: Annotated[str | None, typer.Option(metavar="DIR", help="Also log for TensorBoard.")] = None,
    seed: Annotated[int, _number("Decides the first weights and every batch.")] = 0,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")] = False,
    batch: Annotated[int | None, _number("Patches in a step, over all devices; by default to suit them.")] = None,
    patch: Annotated[int | None, _number("A patch's side in pixels; by default to suit the devices.")] = None,
    rate: Annotated[float | None, _number("The highest learning rate; by default the recipe's.")] = None,
    block: Annotated[int | None, _number("For pairs: the codec's block size, or a multiple; by default 32.")] = None,
    augment: Annotated[bool, typer.Option(help="Vary scale, sharpness and colour, and add drawn shapes.")] = True,
    precision: Annotated[str, typer.Option(metavar="auto|bfloat16|float32", help="Mixed precision or not.")] = "auto",
    reuse: Annotated[int, _number("Patches cut from each encoded tile.")] = 16,
    workers: Annotated[int | None, _number("Processes that prepare tiles; by default half the cores.")] = None,
    checkpoint_seconds: Annotated[float, _number("The time between checkpoints.")] = 60.0,
) -> None:
    """Train a model on your own imagery, or for your own codec."""
    options = {name: value for name, value in locals().items() if name != "quiet"}
    from ..training import train as train_on_files

    with _display(quiet) as show:
        train_on_files(**options, progress=show, log=log)


@contextmanager
def _display(quiet: bool) -> Iterator[Callable[[Progress], None]]:
    """A bar on a terminal, and elsewhere a line at each validation."""
    from rich import progress as bars
    from rich.console import Console

    console = Console(stderr=True)
    columns = bars.BarColumn(), bars.TaskProgressColumn(), bars.TimeRemainingColumn(), "{task.description}"
    with bars.Progress(*columns, console=console, transient=True, disable=quiet or not console.is_terminal) as bar:
        task, gain = bar.add_task("starting", total=1), ""

        def show(progress: Progress) -> None:
            nonlocal gain
            gain = gain if progress.gain is None else f", held-out gain {progress.gain:+.2f} dB"
            text = f"step {progress.step}, loss {progress.loss:.3f}{gain}"
            bar.update(task, completed=progress.fraction, description=text)
            if progress.gain is not None and not (quiet or console.is_terminal):
                log(f"{progress.fraction:.0%}: {text}")

        yield show
