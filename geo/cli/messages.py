"""What the commands write to standard error."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from oto_tf.errors import OtoError

from ..redaction import redact


def printable(message: str) -> str:
    """The message on one line, with secrets removed and control characters escaped."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in redact(message).replace("\n", " "))


def log(message: str) -> None:
    print(printable(message), file=sys.stderr)


def explain(error: Exception) -> str:
    """An error as one line. One that we did not foresee is named by its type."""
    if isinstance(error, OtoError | OSError):
        return with_notes(str(error), error)
    if sys.flags.dev_mode:
        print(redact("".join(traceback.format_exception(error))), file=sys.stderr)
    if isinstance(error, MemoryError):
        return with_notes("There is not enough memory.", error)
    return with_notes(f"Unexpected {type(error).__name__}: {error} (PYTHONDEVMODE=1 shows where).", error)


def with_notes(message: str, error: BaseException) -> str:
    return " ".join([message, *getattr(error, "__notes__", ())])


@contextmanager
def without_tensorflow_logs() -> Iterator[None]:
    """TensorFlow writes some lines as it is imported, before it reads any logging setting."""
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    with os.fdopen(os.dup(2)) as saved, Path(os.devnull).open("w") as null:
        os.dup2(null.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(saved.fileno(), 2)
