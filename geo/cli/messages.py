"""What the commands write to standard error."""

import sys

from ..redaction import redact


def printable(message: str) -> str:
    """The message on one line, with secrets removed and control characters escaped."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in redact(message).replace("\n", " "))


def log(message: str) -> None:
    print(printable(message), file=sys.stderr)


def with_notes(message: str, error: BaseException) -> str:
    return " ".join([message, *getattr(error, "__notes__", ())])
