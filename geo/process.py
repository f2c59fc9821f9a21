"""Starting TensorFlow to suit one job, in a process that will do nothing else. A user's program is never changed."""

import os
import sys
import threading

import dask.system

from oto_tf.backend import start_quietly

from .workers import visible_gpus

_CHUNKS_TO_FILL_A_THREAD = 8
# TensorFlow and Keras import these if they are installed, which takes a second and 200 MB. Restoring needs none.
NOT_NEEDED = ("IPython", "jax", "matplotlib", "pandas", "scipy")
_claimed = threading.Event()


def claim() -> None:
    """Says that this process will restore one source and end."""
    _claimed.set()


def start_backend(threads: int, chunks: int) -> None:
    """If the process is claimed, imports Keras for so many chunks on so many threads."""
    if not _claimed.is_set() or "keras" in sys.modules:
        return
    if os.environ.setdefault("KERAS_BACKEND", "tensorflow") != "tensorflow":
        return
    if threads >= dask.system.CPU_COUNT and chunks >= _CHUNKS_TO_FILL_A_THREAD * threads and not visible_gpus():
        # Chunks keep every core busy, so each runs in its own thread. Spreading it as well would only add waiting.
        os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
        os.environ.setdefault("TF_NUM_INTEROP_THREADS", "-1")
    hidden = [name for name in NOT_NEEDED if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        start_quietly()
    finally:
        for name in hidden:
            del sys.modules[name]
