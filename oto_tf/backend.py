"""Starting Keras's backend without its log noise."""

import importlib
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_START = threading.Lock()


def start_quietly() -> None:
    """Imports Keras. It prints as usual if the user has set `TF_CPP_MIN_LOG_LEVEL`."""
    with _START:
        if "keras" in sys.modules or "TF_CPP_MIN_LOG_LEVEL" in os.environ:
            return
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
        os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
        # TensorFlow writes some lines before it reads any logging setting.
        with _stderr_closed():
            importlib.import_module("keras")
        # It has been read by now, and a child process would take it for the user's setting.
        del os.environ["TF_CPP_MIN_LOG_LEVEL"]


@contextmanager
def _stderr_closed() -> Iterator[None]:
    saved, null = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    try:
        os.dup2(null, 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
        os.close(null)
