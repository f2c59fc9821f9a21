"""What the commands write to standard error."""

import sys

from ..redaction import redact


def say(message: str) -> None:
    """Prints one line, as plain text and without secrets."""
    line = " ".join(redact(message).split("\n"))
    print("".join(c if c.isprintable() else repr(c)[1:-1] for c in line), file=sys.stderr)
