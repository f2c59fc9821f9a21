"""What a file's own headers say about how it was compressed. Quality tags are never trusted."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
from rasterio.enums import ColorInterp
from rasterio.io import DatasetReader

from oto_tf.codecs import JPEG, Codec
from oto_tf.geometry import Box, Point

from ..errors import SourceError
from ..read.access import is_remote, open_bytes, stored_file
from . import jpeg2000_header, jpeg_header
from .jpeg_header import JpegHeader, JpegHeaderError
from .mark import ALREADY_RESTORED, CODING_TAG, MODEL_TAG, tags_in
from .tile_stores import Database, Mrf, Nitf, Tiff, TileStore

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
_FEW_TILES, _MANY_TILES = 8, 4096
_LOSSY = "stored with loss"


@dataclass(frozen=True)
class Detection:
    """A codec that the headers prove, a reason to leave the file alone, or neither if they show no loss.

    Attributes:
        codec: The codec, not yet measured.
        origin: A corner of its block grid.
        reason: Why nothing can be restored, as a clause.
        tiles: Where tiles may differ in their headers. Then `codec` is only the usual one.
        others: The other codecs that the sampled tiles or windows have, each with a corner of its block grid.
        budget_tile: The first of the tiles that each had their own share of the bits, and so have their own steps.
        is_other_codec: Whether the reason is a lossy codec that only a user's model of pairs could restore.
        loss: How to report the loss, if the headers prove any. Those of reversible JPEG 2000 cannot.
        is_known: Whether the headers could be read at all. If not, the lack of a codec proves nothing.
        mark: Our mark, if we wrote the stream.
    """

    codec: Codec | None = None
    origin: Point = (0, 0)
    reason: str | None = None
    tiles: TileStore | None = None
    others: tuple[tuple[Codec, Point], ...] = ()
    budget_tile: Box | None = None
    is_other_codec: bool = False
    loss: str | None = None
    is_known: bool = True
    mark: str = ""


_jpeg = partial(Detection, loss="stored as JPEG")


def detect(dataset: DatasetReader) -> Detection:
    structure = dataset.tags(ns="IMAGE_STRUCTURE")
    compression = structure.get("COMPRESSION", dataset.driver)
    if _is_overview(dataset) and dataset.driver not in ("GTiff", "GPKG"):
        return Detection(reason="it is read at a reduced resolution, which has lost its block grid")
    try:
        if codestream := jpeg2000_header.read_header(dataset):
            loss = None if codestream.reversible else _LOSSY
            found = Detection(codestream.codec, codestream.origin, budget_tile=codestream.tile, loss=loss)
            return _marked(found, codestream.mark)
    except jpeg2000_header.HeaderError as error:
        raise SourceError(f"{dataset.name}: {error}") from None
    if structure.get("SOURCE_COLOR_SPACE") in ("CMYK", "YCbCrK") and "JPEG" in compression:
        return _no_model("CMYK JPEG")
    try:
        if dataset.driver == "GTiff" and compression in ("JPEG", "YCbCr JPEG"):
            found, tags = _tiff(dataset, ycbcr=compression == "YCbCr JPEG"), dataset.tags()
            is_ours = MODEL_TAG in tags and tags.get(CODING_TAG) == str(found.codec).partition(",")[0]
            return _jpeg(reason=ALREADY_RESTORED) if is_ours else found
        if dataset.driver == "JPEG":
            with open_bytes(stored_file(dataset)) as file:
                return _from_headers((jpeg_header.parse(file),), _is_rgb(dataset))
        if dataset.driver == "NITF" and compression == "JPEG":
            return _tile_store(Nitf.of(dataset), dataset)
        if dataset.driver in ("GPKG", "MBTiles"):
            return _tile_store(Database.of(dataset), dataset)
        if dataset.driver == "MRF" and compression in ("JPEG", "JPNG"):
            return _tile_store(Mrf.of(dataset), dataset)
    except JpegHeaderError as error:
        return _jpeg(reason=f"it is JPEG, but {error}")
    if structure.get("COMPRESSION_REVERSIBILITY") == "LOSSY" or dataset.driver in _LOSSY_FORMATS:
        return _no_model("WebP" if compression == "WEBP" else compression)
    if compression.startswith("LERC") and float(structure.get("MAX_Z_ERROR", 0)):
        return _no_model("LERC")
    return Detection(is_known=dataset.driver in _KNOWN_FORMATS)


def detect_stream(header: JpegHeader) -> Detection:
    """What the header of a lone JPEG stream says."""
    return _from_headers((header,), len(header.sampling) == 3)


def detect_tiles(store: TileStore, dataset: DatasetReader, places: Sequence[Point]) -> dict[Point, Detection]:
    """What each of these tiles' own headers say. Those that are not JPEG are left out."""
    streams: dict[Point, list[Any]] = {}
    for place, header in store.headers(dataset, places):
        streams.setdefault(place, []).append(header)
    found, rgb = {}, _is_rgb(dataset)
    for place, headers in streams.items():
        if error := next((each for each in headers if isinstance(each, JpegHeaderError)), None):
            found[place] = _jpeg(reason=f"it is JPEG, but {error}")
        else:
            # GDAL repeats the one band of a database's grey tile as red, green and blue.
            repeated = isinstance(store, Database) and len(headers[0].sampling) == 1
            found[place] = _from_headers(tuple(headers), rgb and not repeated)
    return found


def _is_rgb(dataset: DatasetReader) -> bool:
    return set(dataset.colorinterp[:3]) == _RGB


def _is_overview(dataset: DatasetReader) -> bool:
    return str(dataset.options.get("OVERVIEW_LEVEL", "NONE")).upper() not in ("NONE", "-1")


def _no_model(name: str) -> Detection:
    return _jpeg(reason=f"it is lossy {name}, for which there is no model", is_other_codec=True, loss=_LOSSY)


def _marked(found: Detection, mark: str) -> Detection:
    if MODEL_TAG in tags_in(mark):
        found = Detection(reason=ALREADY_RESTORED, loss=found.loss)
    return replace(found, mark=mark)


@lru_cache(maxsize=256)
def _from_headers(headers: tuple[JpegHeader, ...], rgb: bool) -> Detection:
    return _marked(_jpeg_codec(headers, rgb), headers[0].mark)


def _jpeg_codec(headers: tuple[JpegHeader, ...], rgb: bool) -> Detection:
    """One codec for the streams of one tile's bands. Where their tables differ it takes the finer steps."""
    first = headers[0]
    if not all(header.tables for header in headers):
        return Detection(reason="it is lossless JPEG")
    if any(header.sampling != first.sampling for header in headers):
        return _jpeg(reason="its JPEG bands differ in their sampling")
    steps = np.min([header.tables for header in headers], axis=0)
    if first.ycbcr:
        luma, *chroma = first.sampling
        ratio = tuple(a / b for a, b in zip(luma, chroma[0], strict=True)) if all(chroma[0]) else None
        if ratio not in _SUBSAMPLINGS or chroma[0] != chroma[1]:
            return _jpeg(reason="its JPEG chroma has an unusual subsampling")
        return _jpeg(JPEG(mode=_SUBSAMPLINGS[ratio], tables=[steps[0], steps[1:].min(axis=0)], bits=first.bits))
    if len(set(first.sampling)) > 1:
        return _jpeg(reason="its JPEG bands differ in their sampling")
    return _jpeg(JPEG(mode="rgb" if rgb else "grey", tables=steps.min(axis=0), bits=first.bits))


def _tiff(dataset: DatasetReader, ycbcr: bool) -> Detection:
    overviews = [name for name in dataset.files if name.endswith(".ovr")] if _is_overview(dataset) else []
    store = Tiff.of(dataset, overviews[0] if overviews else stored_file(dataset), ycbcr)
    if not (found := _usual_tile(store, dataset)):
        return Detection(reason="no stored tile was found in it")
    # A COG is written in one pass with one set of tables, and fetching each header would double the requests.
    is_cog = store.tables and dataset.tags(ns="IMAGE_STRUCTURE").get("LAYOUT") == "COG"
    return replace(found, tiles=None) if is_cog and is_remote(store.name) else found


def _tile_store(store: TileStore | None, dataset: DatasetReader) -> Detection:
    if store is None:
        return Detection(is_known=False)
    if found := _usual_tile(store, dataset):
        return found
    return _no_model("WebP") if isinstance(store, Database) and store.has_webp() else Detection()


def _usual_tile(store: TileStore, dataset: DatasetReader) -> Detection | None:
    """The commonest codec that can be restored among some tiles, which names the file's in reports."""

    def restorable(found: Detection) -> bool:
        return found.codec is not None and not found.codec.why_untouched()

    counts: Counter[Detection] = Counter()
    for count in (_FEW_TILES,) if is_remote(store.name) else (_FEW_TILES, _MANY_TILES):
        tiles = detect_tiles(store, dataset, store.spread(dataset, count))
        counts.update(tiles.values())
        if not counts or any(map(restorable, counts)):
            break
    if not counts:
        return None
    usual = max(counts, key=lambda found: (restorable(found), counts[found]))
    alike = [store.box_of(place) for place, found in tiles.items() if found == usual]
    is_uniform = _fill_on_one_grid(alike, Box.of_shape(dataset.shape), store.origin)
    others = tuple((found.codec, store.origin) for found in counts if found.codec and found.codec != usual.codec)
    return replace(usual, origin=store.origin, tiles=None if is_uniform else store, others=others)


def _fill_on_one_grid(tiles: list[Box], extent: Box, origin: Point) -> bool:
    """Whether these tiles are the whole raster, and their blocks line up. Then no header need be read again."""
    aligned = (tile for tile in tiles if tile.snapped(JPEG().grid, origin).corner == tile.corner)
    return sum((tile & extent).area for tile in aligned) == extent.area
