"""Errors about files and places."""

from oto_tf.errors import OtoError

from .redaction import redact


class FileError(OtoError):
    """A file cannot be used. The message never holds a URL's secret."""

    def __init__(self, message: str) -> None:
        super().__init__(redact(message).encode(errors="backslashreplace").decode())


class SourceError(FileError):
    """A source is missing, damaged, not a raster, or past a limit."""


class NotARasterError(SourceError):
    """No GDAL driver recognises a file as a raster."""


class DestinationError(FileError):
    """The result cannot be written where it was asked for."""


class AreaError(FileError):
    """An area of interest cannot be used."""
