"""What a file's own headers say about how it was compressed. Quality tags are never trusted."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from rasterio.enums import ColorInterp
from rasterio.io import DatasetReader

from oto_tf.codecs import JPEG, Codec
from oto_tf.geometry import Box, Point

from ..errors import SourceError
from ..read.access import likely_faults, open_bytes, stored_file
from . import jpeg2000_header, jpeg_header, nitf
from .jpeg_header import JpegHeader, JpegHeaderError
from .tile_stores import TileStore, read_database, read_mrf

_RGB = {ColorInterp.red, ColorInterp.green, ColorInterp.blue}
# The rare 4:4:0, 4:1:1 and 4:1:0 take the mode that leaves as many chroma samples, or the nearest to it.
_SUBSAMPLINGS: dict[Any, str] = {
    (1, 1): "444",
    (2, 1): "422",
    (1, 2): "422",
    (2, 2): "420",
    (4, 1): "420",
    (4, 2): "420",
}
_LOSSY_FORMATS = ("ECW", "MrSID", "AVIF", "HEIF")
# Formats that hold no lossy codec, or whose lossy ones `detect` knows. Of any other, nothing is claimed.
_KNOWN_FORMATS = {"AAIGrid", "BMP", "EHdr", "ENVI", "ERS", "GIF", "GTiff", "HFA", "JPEGXL", "NITF", "netCDF", "PNG"}
_KNOWN_FORMATS |= {"PNM", "RST", "SAGA", "WEBP"}
_SAMPLED_BLOCKS, _PIXELS_A_SAMPLE, _PROBES_A_RUN = 8, 2**16, 2**15
_NITF_SEARCH = 2**20
_LOSSY = "stored with loss"


@dataclass(frozen=True)
class Detection:
    """A codec that the headers prove, a reason to leave the file alone, or neither if they show no loss.

    Attributes:
        codec: The codec, not yet measured.
        origin: A corner of its block grid.
        reason: Why nothing can be restored, as a clause.
        lossless_parts: Tiles that are stored in another way, and pass through.
        is_other_codec: Whether the reason is a lossy codec that only a user's model of pairs could restore.
        loss: How to report the loss, if the headers prove any. Those of reversible JPEG 2000 cannot.
        is_known: Whether the headers could be read at all. If not, the lack of a codec proves nothing.
    """

    codec: Codec | None = None
    origin: Point = (0, 0)
    reason: str | None = None
    lossless_parts: tuple[Box, ...] = ()
    is_other_codec: bool = False
    loss: str | None = None
    is_known: bool = True


_jpeg = partial(Detection, loss="stored as JPEG")


def detect(dataset: DatasetReader) -> Detection:
    structure = dataset.tags(ns="IMAGE_STRUCTURE")
    compression = structure.get("COMPRESSION", dataset.driver)
    if _is_overview(dataset) and dataset.driver not in ("GTiff", "GPKG"):
        return Detection(reason="it is read at a reduced resolution, which has lost its block grid")
    try:
        if codestream := jpeg2000_header.read_header(dataset):
            return Detection(codestream.codec, codestream.origin, loss=None if codestream.reversible else _LOSSY)
    except jpeg2000_header.HeaderError as error:
        raise SourceError(f"{dataset.name}: {error}") from None
    if structure.get("SOURCE_COLOR_SPACE") in ("CMYK", "YCbCrK") and "JPEG" in compression:
        return _no_model("CMYK JPEG")
    try:
        if dataset.driver == "GTiff" and compression in ("JPEG", "YCbCr JPEG"):
            return _tiff(dataset, ycbcr=compression == "YCbCr JPEG")
        if dataset.driver == "JPEG":
            with open_bytes(stored_file(dataset)) as file:
                return _from_headers([jpeg_header.parse(file)], dataset)
        if dataset.driver == "NITF" and compression == "JPEG":
            return _nitf(dataset)
        if dataset.driver in ("GPKG", "MBTiles"):
            return _tile_store(read_database(dataset), dataset)
        if dataset.driver == "MRF" and compression in ("JPEG", "JPNG"):
            return _tile_store(read_mrf(dataset), dataset)
    except JpegHeaderError as error:
        return _jpeg(reason=f"it is JPEG, but {error}")
    if structure.get("COMPRESSION_REVERSIBILITY") == "LOSSY" or dataset.driver in _LOSSY_FORMATS:
        return _no_model("WebP" if compression == "WEBP" else compression)
    if compression.startswith("LERC") and float(structure.get("MAX_Z_ERROR", 0)):
        return _no_model("LERC")
    return Detection(is_known=dataset.driver in _KNOWN_FORMATS)


def _is_overview(dataset: DatasetReader) -> bool:
    return str(dataset.options.get("OVERVIEW_LEVEL", "NONE")).upper() not in ("NONE", "-1")


def _no_model(name: str) -> Detection:
    return _jpeg(reason=f"it is lossy {name}, for which there is no model", is_other_codec=True, loss=_LOSSY)


def _from_headers(headers: Sequence[JpegHeader], dataset: DatasetReader) -> Detection:
    """One codec for a file's streams. Where tables differ it takes the finer steps, which is the cautious choice."""
    first = max(headers, key=lambda header: len(header.sampling))
    headers = [header for header in headers if len(header.sampling) == len(first.sampling)]
    if not all(header.tables for header in headers):
        return Detection(reason="it is lossless JPEG")
    if any(header.sampling != first.sampling for header in headers):
        return _jpeg(reason="its JPEG tiles differ in their subsampling")
    for length, block in zip(dataset.shape, dataset.block_shapes[0], strict=True):
        if block % 8 and 1 < block < length:
            return _jpeg(reason=f"its JPEG tiles of {block} px do not form one block grid")
    steps = np.min([header.tables for header in headers], axis=0)
    if first.ycbcr:
        luma, *chroma = first.sampling
        ratio = tuple(a / b for a, b in zip(luma, chroma[0], strict=True)) if all(chroma[0]) else None
        if ratio not in _SUBSAMPLINGS or chroma[0] != chroma[1]:
            return _jpeg(reason="its JPEG chroma has an unusual subsampling")
        return _jpeg(JPEG(mode=_SUBSAMPLINGS[ratio], tables=[steps[0], steps[1:].min(axis=0)], bits=first.bits))
    if len(set(first.sampling)) > 1:
        return _jpeg(reason="its JPEG bands differ in their sampling")
    mode = "rgb" if set(dataset.colorinterp[:3]) == _RGB else "grey"
    return _jpeg(JPEG(mode=mode, tables=steps.min(axis=0), bits=first.bits))


def _tiff(dataset: DatasetReader, ycbcr: bool) -> Detection:
    tables = bytes.fromhex(dataset.get_tag_item("JPEGTABLES", "TIFF", bidx=1) or "")
    headers = []
    overviews = [name for name in dataset.files if name.endswith(".ovr")] if _is_overview(dataset) else []
    with open_bytes(overviews[0] if overviews else stored_file(dataset)) as file:
        for offset in _block_offsets(dataset):
            file.seek(offset)
            if not file.read(2):
                raise SourceError(f"{dataset.name} lacks a tile's bytes; it may be {likely_faults(dataset.name)}.")
            file.seek(offset)
            # In a TIFF the photometric tag decides the colour space, whatever the stream's own markers say.
            headers.append(replace(jpeg_header.parse(file, tables), ycbcr=ycbcr))
    return _from_headers(headers, dataset) if headers else Detection(reason="no stored tile was found in it")


def _block_offsets(dataset: DatasetReader) -> Iterator[int]:
    """The first stored block in each of a few equal runs of blocks. A sparse file leaves some out."""
    down, across = (-(-length // block) for length, block in zip(dataset.shape, dataset.block_shapes[0], strict=True))
    run = -(-down * across // min(_SAMPLED_BLOCKS, 1 + dataset.height * dataset.width // _PIXELS_A_SAMPLE))
    for start in range(0, down * across, run):
        probes = range(start, min(start + run, down * across), 1 + run // _PROBES_A_RUN)
        names = (f"BLOCK_OFFSET_{i % across}_{i // across}" for i in probes)
        if offset := next(filter(None, (dataset.get_tag_item(name, "TIFF", bidx=1) for name in names)), None):
            yield int(offset)


def _nitf(dataset: DatasetReader) -> Detection:
    with open_bytes(stored_file(dataset)) as file:
        try:
            start, _ = nitf.image_span(file, nitf.image_number(dataset.name))
        except ValueError as error:
            raise JpegHeaderError(f"its NITF header does not say where: {error}") from None
        file.seek(start)
        # Fill bytes may come before the first block's stream.
        file.seek(start + max(file.read(_NITF_SEARCH).find(b"\xff\xd8\xff"), 0))
        return _from_headers([jpeg_header.parse(file)], dataset)


def _tile_store(store: TileStore | None, dataset: DatasetReader) -> Detection:
    if store is None:
        return Detection(is_known=False)
    if not store.jpeg_samples:
        return _no_model("WebP") if store.has_webp else Detection()
    found = _from_headers([jpeg_header.parse(io.BytesIO(tile)) for tile in store.jpeg_samples], dataset)
    if isinstance(found.codec, JPEG) and found.codec.mode == "rgb" and dataset.driver != "MRF":
        # GDAL repeats a grey tile's one band as red, green and blue.
        found = _jpeg(JPEG(mode="grey", tables=found.codec.tables))
    return replace(found, origin=store.origin, lossless_parts=store.other_tiles)
