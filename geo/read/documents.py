"""VRTs that we write ourselves. They lie in GDAL's memory, so nothing is left on a disk."""

import hashlib
from typing import Any
from weakref import WeakValueDictionary, finalize
from xml.etree.ElementTree import Element, tostring

from rasterio.io import MemoryFile

from oto_tf.backend import process_lock

_known: WeakValueDictionary[str, Document] = WeakValueDictionary()
_lock = process_lock()


class Document(str):
    """The name of a VRT in memory. GDAL opens it while this object lives, in any process that has unpickled it.

    Attributes:
        label: What messages call it.
        text: Its XML.
        parts: The sources that it names. Those that are documents too must live as long as it does.
    """

    label: str
    text: bytes
    parts: tuple[str, ...]

    @staticmethod
    def of(root: Element, label: str, parts: list[str], version: object = None) -> Document:
        """`version` changes when the sources do, so that no open copy of an earlier one is reused."""
        folder = hashlib.sha256(repr((label, version)).encode()).hexdigest()[:16]
        return _document(folder, tostring(root), label, tuple(part for part in parts if isinstance(part, Document)))

    def __reduce__(self) -> tuple[Any, ...]:
        return _document, (self.split("/")[2].partition("-")[0], self.text, self.label, self.parts)


def is_document(name: str) -> bool:
    return name.startswith("/vsimem/") and name.split("/")[2] in _known


def _document(version: str, text: bytes, label: str, parts: tuple[str, ...]) -> Document:
    # The file's name is its digest, which is how `--resume` notices another list of files or another grid.
    digest = hashlib.sha256(text).hexdigest()[:32]
    with _lock:
        if (document := _known.get(folder := f"{version}-{digest[:8]}")) is None:
            file = MemoryFile(text, dirname=folder, filename=f"{digest}.vrt")
            document = _known[folder] = Document(file.name)
            document.label, document.text, document.parts = label, text, parts
            finalize(document, file.close).atexit = False
    return document
