"""The TIFF label that says that colours are already multiplied by alpha. GDAL neither reports nor copies it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ...read.access import open_bytes, stored_file
from ...read.raster import Raster

_PREMULTIPLIED, _STRAIGHT = 1, 2


def copy_label(source: Raster, result: Path) -> None:
    """Labels the alpha of a TIFF and of its overviews as premultiplied, in place, if the source's is."""
    if source.driver != "GTiff" or not source.alpha_bands:
        return
    import tifffile

    with source.dataset() as dataset:
        name, offset = stored_file(dataset), int(dataset.get_tag_item("IFD_OFFSET", "TIFF", bidx=1))
    with _suppress_logs(), open_bytes(name) as file, tifffile.TiffFile(file) as tiff:
        tiff.filehandle.seek(offset)
        if _PREMULTIPLIED not in tifffile.TiffPage(tiff, 0).extrasamples:
            return
    with _suppress_logs(), tifffile.TiffFile(result, mode="r+") as tiff:
        for page in tiff.pages:
            if tag := page.aspage().tags.get("ExtraSamples"):
                tag.overwrite([_PREMULTIPLIED if kind == _STRAIGHT else kind for kind in tag.value])


@contextmanager
def _suppress_logs() -> Iterator[None]:
    """tifffile logs warnings about unrelated tags, which GDAL accepts."""
    logger, nothing = logging.getLogger("tifffile"), logging.Filter("no logger")
    logger.addFilter(nothing)
    try:
        yield
    finally:
        logger.removeFilter(nothing)
