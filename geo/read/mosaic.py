"""Which files a VRT shows, and where. Each was compressed on its own, so each is restored on its own."""

import os
import posixpath
import re
from dataclasses import dataclass, replace
from xml.etree import ElementTree

from oto_tf.geometry import Box, Point

from ..errors import SourceError
from ..limits import MAX_VRT_DEPTH, MAX_VRT_SOURCES
from .access import gdal_name, is_virtual, is_vrt
from .raster import Raster

_COPYING_SOURCES = ("SimpleSource", "ComplexSource")
_VALUE_CHANGES = ("LUT", "Exponent", "ColorTableComponent", "OpenOptions")
RESAMPLED = "the VRT resamples it or changes its values"


@dataclass(frozen=True)
class Region:
    """One file's part in a raster.

    Attributes:
        name: The file; empty for the background of a nested VRT, which hides what lies below it.
        box: Where it shows, in the raster's pixels.
        offset: Where the file's own first pixel falls.
        bands: Pairs of a band of the raster and the file's band that it shows, from 0.
        nodata: A value that the VRT takes for transparent in this file.
        copied: Whether its pixels arrive as they are stored. If not, its block grid is lost.
        opaque: Whether they are also pasted over all that lies below, on whole pixels.
    """

    name: str
    box: Box
    offset: Point
    bands: tuple[tuple[int, int], ...]
    nodata: float | None = None
    copied: bool = True
    opaque: bool = False

    @classmethod
    def whole(cls, raster: Raster, copied: bool = True) -> "Region":
        return cls(raster.name, raster.extent, (0, 0), tuple((band, band) for band in raster.image_bands), None, copied)

    def in_file(self, box: Box) -> Box:
        """What it shows of a box of the raster, in the file's own pixels."""
        return (self.box & box).moved(-self.offset[0], -self.offset[1])


def find_regions(raster: Raster, depth: int = 1) -> list[Region]:
    """The regions of a raster from the bottom layer up: itself, or the files behind a VRT and those nested in it."""
    if raster.driver != "VRT":
        return [Region.whole(raster)]
    if depth > MAX_VRT_DEPTH:
        raise SourceError(f"{raster.label} includes itself, or lies more than {MAX_VRT_DEPTH} VRTs deep, the limit.")
    with raster.dataset() as dataset:
        root = ElementTree.fromstring(dataset.tags(ns="xml:VRT")["xml:VRT"])
    bands = root.findall("VRTRasterBand")
    if root.get("subClass") or any(
        band.get("subClass", "VRTSourcedRasterBand") != "VRTSourcedRasterBand" for band in bands
    ):
        return [Region.whole(raster, copied=False)]

    # A file has one element in each band that shows it. They are gathered, so that it is read and restored once.
    shown: dict[Region, list[tuple[int, int]]] = {}
    for band in raster.image_bands:
        for element in bands[band]:
            if element.tag.endswith("Source") and (region := _region(element, raster)).box.area:
                number = element.findtext("SourceBand", "1")
                pairs = shown.setdefault(
                    region if number.isdigit() else replace(region, copied=False, opaque=False), []
                )
                pairs.append((band, int(number) - 1 if number.isdigit() else 0))

    regions: list[Region] = []
    nested: dict[str, list[Region]] = {}
    for region, pairs in shown.items():
        region = replace(region, bands=tuple(dict(pairs).items()))
        if region.copied and is_vrt(region.name):
            if region.name not in nested:
                nested[region.name] = find_regions(Raster.open(region.name), depth + 1)
            inner = list(filter(None, (_seen_through(region, each) for each in nested[region.name])))
            if regions and region.opaque and sum(each.box.area for each in inner) != region.box.area:
                regions.append(replace(region, name="", copied=False, opaque=False))
            regions += inner
        else:
            regions.append(region)
        if len(regions) > MAX_VRT_SOURCES:
            raise SourceError(f"{raster.label} has more than {MAX_VRT_SOURCES:,} sources, the limit.")
    return regions


def _region(element: ElementTree.Element, vrt: Raster) -> Region:
    file = element.find("SourceFilename")
    name = "" if file is None else file.text or ""
    if file is not None and file.get("relativeToVRT") == "1" and "://" not in name:
        # GDAL follows a link to a VRT before it looks for the sources.
        name = _beside(vrt.name if is_virtual(vrt.name) else os.path.realpath(vrt.name), name)
    name = name and gdal_name(name)
    whole = (0.0, 0.0, float(vrt.shape[0]), float(vrt.shape[1]))
    source, target = (_rectangle(element.find(tag)) or whole for tag in ("SrcRect", "DstRect"))
    shift = target[0] - source[0], target[1] - source[1]
    same_scale = all(abs(a - b) < 0.01 for a, b in zip(source[2:], target[2:], strict=True))
    # The nearest neighbour turns a shift by part of a pixel into a whole one; other kernels blur it.
    whole_shift = all(abs(value - round(value)) < 0.001 for value in shift)
    sharp = whole_shift or element.get("resampling", "near").lower().startswith("near")
    same_values = (
        element.tag in _COPYING_SOURCES
        and all(element.find(tag) is None for tag in _VALUE_CHANGES)
        and (float(element.findtext("ScaleOffset", "0")), float(element.findtext("ScaleRatio", "1"))) == (0, 1)
    )
    top, left, height, width = target
    box = Box(*(round(edge) for edge in (top, left, top + height, left + width))) & vrt.extent
    nodata = element.findtext("NODATA", "nan").lower()
    offset = tuple(-int((0.5 - value) // 1) for value in shift)
    copied = same_scale and sharp and same_values and bool(name)
    see_through = element.find("NODATA") is not None or element.find("UseMaskBand") is not None
    opaque = copied and not see_through and all(value % 1 == 0 for value in (*source, *target))
    return Region(name, box, (offset[0], offset[1]), (), None if nodata == "nan" else float(nodata), copied, opaque)


def _beside(vrt: str, name: str) -> str:
    """A name that is relative to a VRT. In that of a part, such as `NETCDF:a.nc:band`, only the file moves."""
    folder = posixpath.dirname(vrt)
    if part := re.fullmatch(r'([A-Z][A-Z_0-9]+:(?:\d+:)?"?)(.+)', name, re.DOTALL):
        return part[1] + posixpath.join(folder, part[2])
    return posixpath.join(folder, name)


def _rectangle(element: ElementTree.Element | None) -> tuple[float, ...] | None:
    return None if element is None else tuple(float(element.get(key, 0)) for key in ("yOff", "xOff", "ySize", "xSize"))


def _seen_through(outer: Region, inner: Region) -> Region | None:
    """A region of a nested VRT, in the coordinates and bands of the VRT that includes it."""
    box, source_of = inner.box.moved(*outer.offset) & outer.box, dict(inner.bands)
    bands = tuple((band, source_of[middle]) for band, middle in outer.bands if middle in source_of)
    offset = outer.offset[0] + inner.offset[0], outer.offset[1] + inner.offset[1]
    opaque = outer.opaque and inner.opaque
    nodata = outer.nodata if inner.nodata is None else inner.nodata
    return Region(inner.name, box, offset, bands, nodata, inner.copied, opaque) if box.area and bands else None
