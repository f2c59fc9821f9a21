"""Processes for small files. Most of the work on one is Python's, which threads would do one at a time."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from ..read.access import PICTURE_SUFFIXES, is_remote

_LOST_IN_A_FORK = ("keras", "tensorflow", "grpc", "distributed")


def can_fork(sources: Iterable[str], aoi: object) -> bool:
    """Whether a child would inherit nothing that it cannot use: a GPU, a library's threads, or a connection."""
    if sys.platform != "linux" or not sys.modules.keys().isdisjoint(_LOST_IN_A_FORK) or is_remote(str(aoi)):
        return False
    return all(Path(source).suffix.lower() in PICTURE_SUFFIXES and not is_remote(source) for source in sources)


def forked_pool(count: int) -> ProcessPoolExecutor:
    """Its processes start at once, with the model that this one has loaded."""
    return ProcessPoolExecutor(count, multiprocessing.get_context("fork"), _follow_parent)


def _follow_parent() -> None:
    """On Ctrl-C the parent waits for the files under way. If it is killed, the child goes too."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
