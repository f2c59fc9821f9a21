"""A failed read is never data. GDAL often fills in what it could not fetch or decode, and only logs the fact."""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rasterio.env import get_gdal_config
from rasterio.errors import RasterioIOError

from ..errors import SourceError
from .hooks.reports import Message, messages
from .hooks.vsi import forget_downloads

GDAL_RETRIES = 3
_PAUSES = 0, 0.25, 0.5, 1
_PATIENCE_SECONDS = 15
_BUSY = re.compile(r"HTTP error code: (429|50[234]) - .*(?=\. Retrying again)")
_REFUSED = re.compile(r"HTTP (response code|status):? 4(?!08|29)")
# Stray bytes between a header's segments do no harm. Before a restart or end marker, they mean a derailed decoder.
_CORRUPT_JPEG = re.compile(
    r"Corrupt JPEG data: (?!\d+ extraneous bytes before marker 0x(e.|fe|d[bd]|c[012]))|of JPEG file"
)
# GDAL fetches the ranges of a failed parallel request one by one, and a warp may reach past its projection.
_HARMLESS_ERROR = re.compile(r"Request for .* failed with|PROJ|[Rr]eproject|to transform|projection domain")
_FAILED_REQUEST = re.compile(
    r"Got response_code=([45]\d\d)|DownloadRegion\(.*response_code=(0|20\d), msg"
    r"|GetFileSize\(.*response_code=(0|429|5\d\d)"
)


@contextmanager
def faults_raised(trace_requests: bool = False) -> Iterator[None]:
    """Raises RasterioIOError if GDAL, in this thread, goes on after an error or a corrupt JPEG.

    `trace_requests` is for remote formats whose drivers take missing bytes for blank pixels and log nothing.
    """
    with messages(trace_requests) as heard:
        yield
    if fault := _failed_request(heard) or next((each.text for each in heard if _is_fault(each)), None):
        raise RasterioIOError(fault.partition(" (this warning can be")[0])


@contextmanager
def lost_metadata_raised(name: str) -> Iterator[None]:
    """Raises SourceError if GDAL does without a tag or a sidecar, such as a CRS or a mask, that did not arrive."""
    with messages() as heard:
        yield
    texts = [message.text for message in heard]
    repeats = Counter(busy[0] for text in texts if (busy := _BUSY.search(text)))
    allowed = int(get_gdal_config("GDAL_HTTP_MAX_RETRY", normalize=False) or GDAL_RETRIES)
    faults = [text for text in texts if "IO error during reading" in text]
    if faults := faults + [text for text, count in repeats.items() if count >= allowed]:
        raise SourceError(f"{name} cannot be opened whole; part of it is missing or out of reach ({faults[0]})")


def retried[T](action: Callable[[], T], may_be_remote: bool) -> T:
    """Repeats an action that fails, from fresh downloads. GDAL repeats a 503, but caches a body that was cut short."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    for pause in _PAUSES if may_be_remote else ():
        try:
            return action()
        except SourceError as error:
            # One repeat is always made. GDAL may blame a sidecar's 404 for a header that was cut short.
            hopeless = pause and (_REFUSED.search(str(error)) or time.monotonic() > deadline)
            if not forget_downloads() or hopeless:
                raise
        time.sleep(pause)
    return action()


def corrupt_jpeg_allowed() -> bool:
    """Whether the user has told GDAL to take corrupt JPEG as it decodes."""
    return str(get_gdal_config("GDAL_ERROR_ON_LIBJPEG_WARNING", normalize=False)).upper() in ("FALSE", "NO", "OFF", "0")


def _is_fault(message: Message) -> bool:
    if message.is_error:
        return not _HARMLESS_ERROR.search(message.text)
    return bool(_CORRUPT_JPEG.search(message.text)) and not corrupt_jpeg_allowed()


def _failed_request(heard: list[Message]) -> str | None:
    """The first request that failed, and that GDAL did not then repeat."""
    settled: list[str] = []
    latest: list[str] = []
    for message in heard:
        if "Retrying again" in message.text:
            latest = []
        elif failure := _FAILED_REQUEST.search(message.text):
            status = int(failure[failure.lastindex or 0])
            latest.append(f"HTTP status {status}" if status >= 400 else "the connection was lost")
        elif "Downloading" in message.text:
            settled, latest = settled + latest, []
    return next(iter(settled + latest), None)
