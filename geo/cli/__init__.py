"""The `oto` command. Each command's module imports what is slow only when it runs."""

import signal
import sys
from collections.abc import Sequence

import typer

from oto_tf import __version__
from oto_tf.errors import OtoError

from .compare import compare
from .evaluate import evaluate
from .export import export
from .messages import say

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(compare)
app.command()(evaluate)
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
        if stop.code == 128 + signal.SIGINT:
            say("Interrupted.")
        return int(stop.code or 0)
    except (OtoError, OSError) as error:
        say(f"Error: {error}")
        return 1
    return 0


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.exit(run(sys.argv[1:]))
