"""The process that `geo.view` starts. It is given the view on standard input, and ends when that closes."""

import os
import pickle
import sys
import threading
import warnings

from oto_tf.errors import OtoError

from ..run.source import RestoredSource
from .server import Server


def main() -> None:
    warnings.showwarning = lambda message, *_, **__: print(f"Warning: {message}", file=sys.stderr)
    try:
        name, model, codec, port = pickle.load(sys.stdin.buffer)
        server = Server(RestoredSource.open(name, model, codec), port)
    except OtoError as error:
        return _reply(error)
    threading.Thread(target=server.run, daemon=True).start()
    _reply(server.url)
    sys.stdin.buffer.read()
    os._exit(0)  # Threads may still be inside GDAL.


def _reply(value: object) -> None:
    pickle.dump(value, sys.stdout.buffer)
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
