"""The hardware, what a fork does to this process, and starting Keras's backend."""

import ctypes.util
import importlib.util
import itertools
import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pathlib import Path

from .errors import OtoError

around_import: Callable[[], AbstractContextManager[None]] = nullcontext
"""The CLI silences TensorFlow's start with this. The library leaves a program's logging alone."""
forked = threading.Event()
"""Set in a forked process. It has none of its parent's threads, so a library's inherited pool waits for ever."""
_forked_with_tensorflow = threading.Event()


def after_fork(reset: Callable[[], object]) -> None:
    """Has every forked child call this as it starts."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


def process_lock() -> threading.Lock:
    """A lock for the life of the process. A forked child finds it free, whichever thread held it."""
    lock = threading.Lock()
    after_fork(lambda: lock._at_fork_reinit())  # type: ignore[attr-defined]
    return lock


@after_fork
def _note_fork() -> None:
    forked.set()
    if "tensorflow" in sys.modules or "jax" in sys.modules:
        _forked_with_tensorflow.set()


def start_keras() -> None:
    """Imports Keras, such that TensorFlow takes a GPU's memory as it needs it."""
    check_not_forked()
    os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
    if "keras" not in sys.modules:
        with around_import():
            importlib.import_module("keras")


def check_not_forked() -> None:
    if _forked_with_tensorflow.is_set():
        raise OtoError(
            "TensorFlow and JAX hang in a process that was forked after they started. "
            'Start workers with the "spawn" method, or restore on the CPU with OTO_ENGINE=onnx.'
        )


def can_run_tensorflow() -> bool:
    """Whether this process already uses Keras on TensorFlow."""
    keras = sys.modules.get("keras")
    return keras is not None and keras.backend.backend() == "tensorflow" and not _forked_with_tensorflow.is_set()


@cache
def cpu_count() -> int:
    """The cores that this process may use, within a container's limit."""
    return importlib.import_module("loky").cpu_count()


def visible_gpus() -> list[str]:
    """This process's GPUs as `CUDA_VISIBLE_DEVICES` names them, found without starting CUDA."""
    names = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = _installed_gpus() if names is None else names
    return list(itertools.takewhile(lambda name: name != "-1", names.replace(",", " ").split()))


def keras_may_have_gpu() -> bool:
    """Whether it is worth asking. Importing Keras takes seconds, and a plain install has no CUDA libraries."""
    return bool(visible_gpus()) and ("keras" in sys.modules or _has_cudnn())


@cache
def _has_cudnn() -> bool:
    """From pip, from conda, or on the system."""
    from_pip = importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.cudnn")
    folders = [Path(sys.prefix, "lib"), *map(Path, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))]
    return bool(
        from_pip or any(any(each.glob("libcudnn.so*")) for each in folders) or ctypes.util.find_library("cudnn")
    )


@cache
def _installed_gpus() -> str:
    if not (program := shutil.which("nvidia-smi")):
        return ""
    answer = subprocess.run([program, "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True, text=True)
    return answer.stdout if answer.returncode == 0 else ""
