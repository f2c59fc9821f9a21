"""The `oto` command. Each command's module imports what is slow only when it runs."""

import signal
from collections.abc import Sequence

import typer

from oto_tf import __version__

from ..redaction import remember
from .compare import compare
from .demo import demo
from .evaluate import evaluate
from .export import export
from .info import info
from .messages import explain, log, with_notes
from .preview import preview
from .restore import restore
from .train import train
from .view import view

CLOSED_PIPE = 141
"""The status of a program whose standard output has no reader left, as a shell reports it."""

app = typer.Typer(add_completion=False, rich_markup_mode=None, context_settings={"help_option_names": ["-h", "--help"]})
for _command in (restore, preview, info, view, demo, compare, evaluate, train, export):
    app.command()(_command)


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
    """Runs one command line and returns its exit status. A user's error is printed as one line, with no traceback."""
    for argument in arguments:
        remember(argument)
    command = typer.main.get_command(app)
    try:
        with command.make_context("oto", list(arguments) or ["--help"]) as context:
            command.invoke(context)
        print(end="", flush=True)
    except typer.Exit as stop:
        return stop.exit_code
    except KeyboardInterrupt as interrupt:
        log(with_notes("Interrupted.", interrupt))
        return 128 + signal.SIGINT
    except typer.TyperException as error:
        message, failed = error.format_message(), getattr(error, "ctx", None)
        # Given one argument for `SRC... DST`, the parser would report SRC as missing.
        if failed and message.startswith("Missing argument"):
            message = f"Missing argument. {failed.get_usage()}"
        log(f"Error: {message} (see --help)")
        return 2
    except BrokenPipeError:
        return CLOSED_PIPE
    except Exception as error:
        log(f"Error: {explain(error)}")
        return 1
    return 0
