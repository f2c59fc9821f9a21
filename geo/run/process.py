"""Starting TensorFlow to suit the work, in a process that will do nothing else. A user's program is never changed."""

import gc
import os
import sys
import threading

import dask.system

from oto_tf.backend import start_quietly

from .workers import visible_gpus

_CHUNKS_TO_FILL_A_THREAD = 8
# TensorFlow and Keras import these if they are installed, which takes a second and 200 MB. Restoring needs none.
NOT_NEEDED = ("IPython", "jax", "matplotlib", "pandas", "scipy")
_claimed, _for_one_source = threading.Event(), threading.Event()


def claim(one_source: bool) -> None:
    """Says that this process will only restore, and then end."""
    _claimed.set()
    if one_source:
        _for_one_source.set()


def start_backend(threads: int, chunks: int) -> None:
    """If the process is claimed, imports Keras for so many chunks on so many threads."""
    if not _claimed.is_set() or "keras" in sys.modules:
        return
    if os.environ.setdefault("KERAS_BACKEND", "tensorflow") != "tensorflow":
        return
    fills_cores = threads >= dask.system.CPU_COUNT and chunks >= _CHUNKS_TO_FILL_A_THREAD * threads
    if fills_cores and _for_one_source.is_set() and not visible_gpus():
        # Chunks keep every core busy, so each runs in its own thread. Spreading it as well would only add waiting.
        os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
        os.environ.setdefault("TF_NUM_INTEROP_THREADS", "-1")
    hidden = [name for name in NOT_NEEDED if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    # The million objects of this import last as long as the process. Searching them for garbage only takes time.
    gc.disable()
    try:
        start_quietly()
    finally:
        gc.freeze()
        gc.enable()
        for name in hidden:
            del sys.modules[name]
