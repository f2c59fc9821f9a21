"""Restoring a picture into its own format. One that cannot be improved, or not without loss, is copied."""

import math
from pathlib import Path
from typing import Literal

from rasterio.io import DatasetReader

from oto_tf.inference.models import resolve

from ..detect.headers import Detection, detect
from ..read import handles
from ..read.access import gdal_name, settings
from ..read.metadata.embedded import embedded_in
from ..read.opening import open_raster
from ..read.raster import Raster
from ..read.signatures import JP2_START, JPEG_START, PNG_START, TIFF_STARTS
from ..run.summary import Outcome
from ..write.destination import copy
from ..write.encoders.cog_driver import needs_sidecar
from ..write.encoders.jpeg2000 import LOSSLESS
from ..write.finished import expected_tags, tags_of
from ..write.metadata import tag_domains
from ..write.output import named_by
from ..write.running import Options, Report, write_raster
from .replacing import holds_other, is_finished

_SIGNATURES = {"jpg": (JPEG_START,), "png": (PNG_START,), "tif": TIFF_STARTS, "jp2": (JP2_START,)}


def format_in(file: Path) -> str | None:
    """The format of a file that is named like a picture. Raw photos and overviews are TIFFs too, under other names."""
    if named_by(file) not in _SIGNATURES:
        return None
    with file.open("rb") as stream:
        start = stream.read(8)
    return next((name for name, signatures in _SIGNATURES.items() if start.startswith(signatures)), None)


def mirror_picture(source: Path, target: Path, format: str, options: Options) -> Report | Literal["done before"]:
    raster = Raster.open(name := gdal_name(source))
    try:
        with raster.dataset() as dataset:
            found, overviews, images = detect(dataset), _overviews_to_renew(dataset), len(dataset.subdatasets)
        reason = "it holds several images" if images > 1 else _why_copied(raster, found, format, options)
        coding = _coding(raster, found, format, options, overviews)
        # Label masks are lossless, so such a file is restored only where its own pixels prove a codec.
        codec = options["codec"] if found.loss else None
        options = {**options, "format": format, "creation_options": coding, "codec": codec}
        if holds_other(target, source) and is_finished(target, tags_of(target), expected_tags(name, options), options):
            return "done before"
        if reason is None:
            return write_raster(name, target, {**options, "overwrite": True}, mirrored=True)
    finally:
        handles.forget(name)
    copy(source, target)
    return Report(raster.label, target, [Outcome(None, None, None, reason, 1, raster.extent.area)], 0, 0, "", 0, [])


def _why_copied(raster: Raster, found: Detection, format: str, options: Options) -> str | None:
    trained = None if isinstance(model := resolve(options["model"]), str) else model.card.trained_codec
    if not found.loss and trained and not trained.detectable and not found.codec:
        return "it is lossless, and may hold labels"
    if format == "jpg":
        if raster.dtype != "uint8" or (found.codec is None and found.reason):
            return found.reason or "it is 12-bit JPEG, which only a lossless format can take"
        return None if None in raster.nodata else "a new JPEG would move pixels on and off its nodata value"
    if format == "jp2":
        return None
    if format == "tif":
        with settings(GDAL_PAM_ENABLED="NO"), open_raster(raster.name) as alone:
            if needs_sidecar(*tag_domains(alone)):
                return "it holds tags that a new TIFF could keep only in a sidecar"
    lost = embedded_in(raster).others
    return f"it holds {lost[0]}" if lost else None


def _overviews_to_renew(dataset: DatasetReader) -> int:
    """How many a new TIFF gets. GDAL prefers them to those of an .ovr file, which are better if they are lossless."""
    if dataset.driver != "GTiff" or not (factors := dataset.overviews(1)):
        return 0
    for name in (name for name in dataset.files if name.lower().endswith(".ovr")):
        with open_raster(name) as external:
            if not detect(external).loss:
                return 0
    return max(round(math.log2(max(factors))), 1)


def _coding(raster: Raster, found: Detection, format: str, options: Options, overviews: int) -> dict[str, object]:
    """Creation options that the source's readers can decode, and that keep its nodata value and its alpha exact."""
    given = {key.upper(): value for key, value in options["creation_options"].items()}
    quality, is_exact = {key: given[key] for key in given if key == "QUALITY"}, None not in raster.nodata
    if format != "tif":
        return {} if format == "png" else dict(LOSSLESS) if is_exact else quality
    is_jpeg = found.loss and raster.dtype == "uint8" and raster.count in (1, 3, 4) and not raster.alpha_bands
    compress = str(given.get("COMPRESS", "JPEG" if is_jpeg and not is_exact else "DEFLATE")).upper()
    coding: dict[str, object] = {"COMPRESS": compress}
    coding |= {"OVERVIEW_COUNT": overviews} if overviews else {"OVERVIEWS": "NONE"}
    return coding | (quality if compress in ("JPEG", "WEBP") else {})
