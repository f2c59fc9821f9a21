"""Serving a view's bytes over HTTP, to this machine alone, under a path that cannot be guessed."""

import logging
import re
import secrets
from collections.abc import Callable
from http import HTTPStatus
from pathlib import PurePath
from typing import Any, NamedTuple

import waitress

from oto_tf.errors import ArgumentError, OtoError

from ..read import handles
from ..read.random_access import with_random_access
from ..read.raster import Raster
from ..redaction import redact
from ..run.source import RestoredSource
from .content import Content

# GDAL joins adjacent tiles into requests of up to 100 MB.
MAX_REQUEST_BYTES = 2**27
_HOST = "127.0.0.1"
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?", re.IGNORECASE)
_RANGE = re.compile(r"bytes=(?:(\d{1,19})-(\d{0,19})|-(\d{1,19}))")
_REQUESTS_AT_ONCE, _PIECE = 16, 2**20


class _Answer(NamedTuple):
    status: HTTPStatus
    body: bytes | bytearray
    headers: dict[str, str]


def _refusal(status: HTTPStatus, reason: str, **headers: str) -> _Answer:
    return _Answer(status, reason.encode(), {"Content-Type": "text/plain; charset=utf-8", **headers})


class Server:
    """It listens from its creation, and answers while `run` is called.

    Attributes:
        url: The view's address.
    """

    def __init__(self, source: RestoredSource, port: int) -> None:
        if not isinstance(port, int) or not 0 <= port < 2**16:
            raise ArgumentError(f"A port is a number from 0 to 65535. Received: port={port!r}")
        raster = with_random_access(source.raster)
        self._content = Content(RestoredSource(raster, source.regions, source.codec, source.model))
        self._path = f"/{secrets.token_hex(16)}/{_stem(raster)}"
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # Waiting for a tile is no overload.
        try:
            self._server = waitress.create_server(
                self._application,
                host=_HOST,
                port=port,
                threads=_REQUESTS_AT_ONCE,
                connection_limit=500,
                asyncore_use_poll=True,
                max_request_header_size=2**14,
                max_request_body_size=1,
                outbuf_high_watermark=4 * _PIECE,
                outbuf_overflow=8 * _PIECE,
            )
        except OSError as error:
            raise OtoError(f"Cannot listen on port {port}: {error.strerror}.") from None
        self.url = f"http://{_HOST}:{self._server.effective_port}{self._path}.tif"

    def run(self) -> None:
        """Serves until Ctrl-C."""
        with handles.cache_of(self._content.raster.cache_for(512)):
            self._server.run()

    def _application(self, request: dict[str, Any], start_response: Callable[..., Any]) -> Any:
        try:
            status, body, headers = self._answer(request)
        except Exception as error:
            reason = redact(error if isinstance(error, OtoError) else repr(error))
            logging.getLogger(__name__).error("Error: %s", reason)
            status, body, headers = _refusal(HTTPStatus.INTERNAL_SERVER_ERROR, reason)
        start_response(f"{status.value} {status.phrase}", [*({"Content-Length": str(len(body))} | headers).items()])
        sent = memoryview(b"" if request["REQUEST_METHOD"] == "HEAD" else body)
        return (bytes(sent[at : at + _PIECE]) for at in range(0, len(sent), _PIECE))

    def _answer(self, request: dict[str, Any]) -> _Answer:
        """The whole body is made before its status is sent, so that a tile that fails is an error and never blank."""
        # A web page can reach loopback through a host name of its own.
        if not _OWN_HOST.fullmatch(host := request.get("HTTP_HOST", "")):
            return _refusal(HTTPStatus.FORBIDDEN, f"A view answers only as {_HOST} or localhost.")
        stem, _, suffix = request["PATH_INFO"].rpartition(".")
        if not secrets.compare_digest(stem.encode(), self._path.encode()) or suffix not in ("tif", "vrt"):
            return _refusal(HTTPStatus.NOT_FOUND, "There is no such view.")
        if request["REQUEST_METHOD"] not in ("GET", "HEAD"):
            return _refusal(HTTPStatus.METHOD_NOT_ALLOWED, "A view can only be read.", Allow="GET, HEAD")
        if suffix == "vrt":
            vrt = self._content.as_vrt(f"/vsicurl/http://{host}{stem}.tif")
            return _Answer(HTTPStatus.OK, vrt, {"Content-Type": "application/xml"})
        size, headers = self._content.size, {"Content-Type": "image/tiff", "Accept-Ranges": "bytes"}
        if request["REQUEST_METHOD"] == "HEAD":
            return _Answer(HTTPStatus.OK, b"", headers | {"Content-Length": str(size)})
        if "HTTP_RANGE" not in request:
            # Without /vsicurl/ GDAL's programs download all of a URL. The VRT makes them read it in ranges.
            if size > MAX_REQUEST_BYTES:
                return _refusal(HTTPStatus.SEE_OTHER, "This view is read in ranges.", Location=f"{stem}.vrt")
            return _Answer(HTTPStatus.OK, self._content.read(0, size), headers)
        if not 0 < len(span := _span(request["HTTP_RANGE"], size)) <= MAX_REQUEST_BYTES:
            reason = f"A request takes one range of the file, of at most {MAX_REQUEST_BYTES:,} bytes."
            return _refusal(HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE, reason, **{"Content-Range": f"bytes */{size}"})
        headers["Content-Range"] = f"bytes {span.start}-{span.stop - 1}/{size}"
        return _Answer(HTTPStatus.PARTIAL_CONTENT, self._content.read(span.start, span.stop), headers)


def _span(header: str, size: int) -> range:
    """The bytes that a Range header asks for; none if it is not one range."""
    if not (match := _RANGE.fullmatch(header)):
        return range(0)
    first, last, tail = match.groups()
    return range(size)[max(size - int(tail), 0) :] if tail else range(size)[int(first) : int(last or size) + 1]


def _stem(raster: Raster) -> str:
    """GIS programs name a layer after it."""
    return re.sub(r"\W+", "-", PurePath(raster.label).stem, flags=re.ASCII).strip("-")[:60] or "view"
