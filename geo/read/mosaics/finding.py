"""Which files a mosaic shows, and where. Each was compressed on its own, so each is restored on its own."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from oto_tf.geometry import Box

from ...errors import SourceError
from ...limits import MAX_VRT_DEPTH, MAX_VRT_SOURCES
from ...redaction import public_name
from ..access import is_vrt
from ..raster import Raster
from . import tile_index, tile_lists, vrt
from .regions import Region

RESAMPLED = "the mosaic resamples it or changes its values"
_LISTERS: dict[str, Callable[[Raster], list[Region]]] = {
    "GTI": tile_index.list_tiles,
    "DIMAP": tile_lists.of_product,
    "TIL": tile_lists.of_product,
    "KMLSUPEROVERLAY": tile_lists.of_overlay,
}
# Only such sources are opened to see if they are mosaics too.
_NAMED_LIKE_A_MOSAIC = re.compile(r"\.(gti(\.\w+)?|xml|dim|til|json|km[lz])$|^(GTI|STACIT|DIMAP):", re.IGNORECASE)


def find_regions(raster: Raster, depth: int = 1) -> list[Region]:
    """The regions of a raster from the bottom layer up: itself, or the files of a mosaic and of those nested in it.

    Those that are not `located` go through `locate` when they are needed.
    """
    if not raster.is_mosaic:
        return [Region.whole(raster)]
    if depth > MAX_VRT_DEPTH:
        raise SourceError(f"{raster.label} includes itself, or lies more than {MAX_VRT_DEPTH} VRTs deep, the limit.")
    return _unnested(raster, listed_in(raster), depth)


def listed_in(mosaic: Raster) -> list[Region]:
    """The sources that a mosaic itself names, from the bottom layer up."""
    if mosaic.driver in _LISTERS:
        return _LISTERS[mosaic.driver](mosaic) or [Region.whole(mosaic)]
    return vrt.list_regions(mosaic)


def locate(raster: Raster, region: Region, depth: int = 1) -> list[Region]:
    """A region with its place and bands, or the regions of the mosaic that it turns out to be."""
    if region.located:
        return [region]
    placed = (tile_index.place if raster.driver == "GTI" else tile_lists.place_overlay)(raster, region)
    return _unnested(raster, [placed], depth) if placed.box.area and placed.bands else []


def filled_gaps(raster: Raster) -> list[Box]:
    """Where a raster may not be blank although it has no region there."""
    if not raster.is_mosaic or raster.driver == "GTI":
        return []
    return [raster.extent] if raster.driver in _LISTERS else vrt.filled_without_imagery(raster)


def _unnested(raster: Raster, listed: Iterable[Region], depth: int) -> list[Region]:
    regions: list[Region] = []
    nested: dict[tuple[object, ...], list[Region]] = {}
    for region in listed:
        name, key = region.name, (region.name, region.options)
        may_nest = region.located and region.restorable and (name != raster.name or raster.driver == "VRT")
        if may_nest and (is_vrt(name) or _NAMED_LIKE_A_MOSAIC.search(public_name(name))):
            if key not in nested:
                file = Raster.open(name, options=region.options if region.copied else region.file_options)
                nested[key] = [part for each in find_regions(file, depth + 1) for part in locate(file, each, depth + 1)]
            if region.redirected:
                inner = _changed_by(raster, region, nested[key])
            else:
                inner = list(filter(None, (_seen_through(region, each) for each in nested[key])))
            if raster.driver in _LISTERS and raster.driver != "GTI":  # It cannot be pointed at restored files.
                inner = [replace(each, redirected=False) for each in inner]
            if regions and region.opaque and sum(each.box.area for each in inner) != region.box.area:
                regions.append(replace(region, name="", copied=False, opaque=False))
            regions += inner
        else:
            regions.append(replace(region, options=region.file_options) if region.redirected else region)
        if len(regions) > MAX_VRT_SOURCES:
            raise SourceError(f"{raster.label} has more than {MAX_VRT_SOURCES:,} sources, the limit.")
    return regions


def _changed_by(raster: Raster, outer: Region, inner: list[Region]) -> list[Region]:
    """The regions of a nested mosaic that the outer one warps, resamples or rescales."""
    own = [each.box for each in inner]
    boxes = [outer.box] * len(own) if raster.driver == "GTI" else vrt.boxes_after(raster, outer, own)
    changed: dict[str, Any] = {"bands": outer.bands, "copied": False, "opaque": False}
    return [
        replace(each, box=box, redirected=each.restorable, density=outer.density * each.density, **changed)
        for each, box in zip(inner, boxes, strict=True)
        if box.area and each.name
    ]


def _seen_through(outer: Region, inner: Region) -> Region | None:
    """A region of a nested mosaic, in the coordinates and bands of the mosaic that includes it."""
    box, source_of = inner.box.moved(*outer.offset) & outer.box, dict(inner.bands)
    bands = tuple((band, source_of[middle]) for band, middle in outer.bands if middle in source_of)
    offset = outer.offset[0] + inner.offset[0], outer.offset[1] + inner.offset[1]
    nodata = outer.nodata if inner.nodata is None else inner.nodata
    seen = replace(inner, box=box, offset=offset, bands=bands, nodata=nodata, opaque=outer.opaque and inner.opaque)
    return seen if box.area and bands else None
