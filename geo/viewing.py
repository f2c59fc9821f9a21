"""A URL from which any GDAL reader gets restored pixels."""

import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, cast

import rasterio.env

from oto_tf.codecs import Codec, parse
from oto_tf.errors import OtoError
from oto_tf.inference.models import ModelLike, resolve

from .read.mosaics.warping import Resolution, warped
from .read.sources.joining import joined
from .read.sources.listing import Sources


@contextmanager
def view(
    source: Sources,
    *,
    model: ModelLike = "fast",
    codec: Codec | str | None = None,
    crs: Any = None,
    resolution: Resolution | None = None,
    resampling: str | None = None,
    port: int = 0,
) -> Iterator[str]:
    """Serves a source as a tiled GeoTIFF that is restored as it is read, and gives its URL on 127.0.0.1.

    Its overviews are the stored pixels, so zooming out restores nothing.

    Args:
        source: A path or URL that GDAL can read. A list, a folder, STAC items or a table of paths is a mosaic.
        model: "tiny", "fast", "best", a .keras file, a Keras model, or the grpc:// address of a served one.
        codec: How the source was compressed, if detection should be overridden.
        crs: A CRS to warp to after restoring, as in `geo.restore`.
        resolution: The size of a pixel, as in `geo.restore`.
        resampling: gdalwarp's method for those two.
        port: The port to listen on; by default a free one.

    Example:
        >>> with view("ortho.tif") as url, rasterio.open(url) as dataset:  # doctest: +SKIP
        ...     pixels = dataset.read(window=((0, 512), (0, 512)))
    """
    # A reader may hold Python's lock while it waits for an answer, so the server needs a process of its own.
    command, pipe = [sys.executable, "-P", "-m", f"{__package__}.views"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=_environment(), start_new_session=True) as server:
        try:
            name = warped(joined(source), crs, resolution, resampling)
            yield _ask(server, (name, resolve(model), None if codec is None else parse(codec), port))
        finally:
            server.kill()


def _environment() -> dict[str, str]:
    """The server gets the settings and the credentials of the `rasterio.Env` around the call."""
    options = rasterio.env.getenv() if rasterio.env.hasenv() else {}
    options.pop("RASTERIO_ENV", None)
    return {**os.environ, **{key: str(value) for key, value in options.items() if value is not None}}


def _ask(server: subprocess.Popen[bytes], request: object) -> str:
    requests, replies = cast(IO[bytes], server.stdin), cast(IO[bytes], server.stdout)
    try:
        pickle.dump(request, requests)
        requests.flush()
        reply = pickle.load(replies)
    except EOFError, BrokenPipeError:
        raise OtoError(f"The view's server ended with status {server.wait()}.") from None
    if isinstance(reply, OtoError):
        raise reply
    return str(reply)
