"""The `oto` process: its signals and its exit."""

import os
import signal
import sys
import warnings

_INTERRUPTED = 128 + signal.SIGINT


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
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
    sys.exit(status)


if __name__ == "__main__":
    main()
