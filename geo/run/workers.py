"""Fitting TensorFlow and GDAL to the dask worker that they run in: its threads, and a GPU of its own."""

import getpass
import itertools
import os
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

import filelock

from oto_tf.backend import process_lock, visible_gpus

_THREAD_SETTINGS = ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "GDAL_NUM_THREADS")
_preparing = process_lock()
_prepared = threading.Event()
_claims: list[filelock.BaseFileLock] = []


def current_worker() -> Any:
    """The `distributed.Worker` whose task this is; None anywhere else."""
    if "distributed" not in sys.modules:
        return None
    from distributed import get_worker

    try:
        return get_worker()
    except ValueError:
        return None


def prepare() -> None:
    """In a worker's own process, sets what TensorFlow reads once, as it starts. The user's settings come first."""
    worker = current_worker()
    if worker is None or worker.address.startswith("inproc:"):
        return
    with _preparing:
        if _prepared.is_set():
            return
        for name in _THREAD_SETTINGS:
            os.environ.setdefault(name, str(worker.state.nthreads))
        if "tensorflow" not in sys.modules and len(gpus := visible_gpus()) > 1:
            os.environ["CUDA_VISIBLE_DEVICES"] = _claim(gpus)
        _prepared.set()


def _claim(gpus: list[str]) -> str:
    """The first GPU with the fewest workers on this machine. A lock marks each claim, so a death frees it."""
    folder = Path(tempfile.gettempdir(), f"oto-tf-gpus-{getpass.getuser()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    for turn in itertools.count():
        for gpu in gpus:
            lock = filelock.FileLock(folder / f"{gpu.replace('/', '-')}.{turn}", thread_local=False)
            try:
                lock.acquire(blocking=False)
            except filelock.Timeout:
                continue
            _claims.append(lock)
            return gpu
    raise AssertionError("unreachable")
