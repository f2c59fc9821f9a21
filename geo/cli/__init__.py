"""The `oto` command. Each command's module imports what is slow only when it runs."""

import os
import signal
import sys
from collections.abc import Sequence

import typer

from oto_tf import __version__
from oto_tf.errors import OtoError

from .compare import compare
from .demo import demo
from .evaluate import evaluate
from .export import export
from .info import info
from .messages import say, with_notes
from .restore import restore
from .train import train

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(restore)
app.command()(info)
app.command()(demo)
app.command()(compare)
app.command()(evaluate)
app.command()(train)
app.command()(export)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"oto-tf {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(False, "--version", callback=_print_version, is_eager=True, help="Print the version."),
) -> None:
    """Remove compression artifacts from aerial and satellite imagery."""


def run(arguments: Sequence[str]) -> int:
    """Runs one command line and returns its exit status. What a user can mend is one line, with no traceback."""
    try:
        app(list(arguments), prog_name="oto")
    except SystemExit as stop:
        if interrupt := _interrupt_behind(stop):
            say(with_notes("Interrupted.", interrupt))
        return int(stop.code or 0)
    except (OtoError, OSError) as error:
        say(with_notes(f"Error: {error}", error))
        return 1
    return 0


def _interrupt_behind(error: BaseException | None) -> KeyboardInterrupt | None:
    """Typer turns Ctrl-C into a silent exit."""
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    status = run(sys.argv[1:])
    if status == 128 + signal.SIGINT:
        # A thread may still be inside GDAL or TensorFlow, which would crash an orderly shutdown.
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)
