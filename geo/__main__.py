"""The `oto` process: its signals, its streams and its exit."""

import atexit
import io
import os
import platform
import signal
import sys
import warnings
from itertools import pairwise
from typing import Any

_INTERRUPTED = 128 + signal.SIGINT


class _Messages(io.FileIO):
    """Standard error. A message that cannot be written, as to a closed pipe, is dropped and the work goes on."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError:
            return len(data)


def _trains_on_batches(arguments: list[str]) -> bool:
    """Several machines may each get one patch."""
    is_single = "--batch=1" in arguments or ("--batch", "1") in pairwise(arguments)
    return arguments[:1] == ["train"] and not is_single and "TF_CONFIG" not in os.environ


def main() -> None:
    stream = _Messages(sys.stderr.fileno(), "w", closefd=False) if sys.stderr else _Messages(os.devnull, "w")
    encoding = getattr(sys.stderr, "encoding", None)
    sys.stderr = io.TextIOWrapper(stream, encoding, errors="backslashreplace", line_buffering=True)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Chunks fill the cores. BLAS would start a thread for each, and leave it spinning.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if platform.machine() == "x86_64" and _trains_on_batches(sys.argv[1:]):
        # TensorFlow leaves oneDNN off without AVX-512. With AVX2 it is faster, but 1,000 times slower on one image.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
    # The first exit handler runs last. What Python does after it, taking every module apart, costs 0.15 s.
    status = 1
    atexit.register(lambda: os._exit(status))
    try:
        from oto_tf import backend

        from .cli import run
        from .cli.messages import log, without_tensorflow_logs

        if "TF_CPP_MIN_LOG_LEVEL" not in os.environ:
            backend.around_import = without_tensorflow_logs
        warnings.showwarning = lambda message, *_, **__: log(f"Warning: {message}")
        status = run(sys.argv[1:])
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        status = _INTERRUPTED
    if status == _INTERRUPTED:
        # A thread may still be inside GDAL or TensorFlow, which would crash an orderly shutdown.
        sys.stderr.flush()
        os._exit(status)
    try:
        print(end="", flush=True)
    except OSError:
        sys.stdout = None  # Python would try again as it exits, and print the error.
    sys.exit(status)


if __name__ == "__main__":
    main()
