"""The files that a VRT lists. GDAL describes a STACIT mosaic as a VRT too."""

import os
import posixpath
import re
from dataclasses import replace
from xml.etree import ElementTree

from ...geometry import Box
from .access import gdal_name, is_virtual
from .raster import Raster
from .regions import Rectangle, Region

_COPYING_SOURCES = ("SimpleSource", "ComplexSource", "AveragedSource", "NoDataFromMaskSource")
_VALUE_CHANGES = ("LUT", "Exponent", "ColorTableComponent", "RemappedValue")


def list_regions(raster: Raster) -> list[Region]:
    """Its sources from the bottom layer up."""
    root = _document(raster)
    if _computes_pixels(root):
        return [Region.whole(raster, copied=False)]
    # A file has one element in each band that shows it. They are gathered, so that it is read and restored once.
    bands, shown = root.findall("VRTRasterBand"), dict[Region, dict[int, int]]()
    for band in raster.image_bands:
        for element in bands[band]:
            if element.tag.endswith("Source") and (region := _region(element, raster)).box.area:
                number = element.findtext("SourceBand", "1")
                pairs = shown.setdefault(
                    region if number.isdigit() else replace(region, copied=False, opaque=False), {}
                )
                pairs[band] = int(number) - 1 if number.isdigit() else 0
    return [replace(region, bands=tuple(pairs.items())) for region, pairs in shown.items()]


def filled_without_imagery(raster: Raster) -> list[Box]:
    """Where it may hold alpha, a mask or an undeclared nodata value, whether or not an image band has a source."""
    root = _document(raster)
    bands = root.findall("VRTRasterBand")
    extra = [*(bands[band] for band in raster.alpha_bands), *root.findall(".//MaskBand/VRTRasterBand")]
    if (
        root.find(".//HideNoDataValue") is not None
        or (raster.has_mask and root.find(".//MaskBand") is None)
        or any(band.find("NoDataValue") is not None or band.get("subClass") for band in extra)
    ):
        return [raster.extent]
    return [_region(source, raster).box for band in extra for source in band if source.tag.endswith("Source")]


def _document(raster: Raster) -> ElementTree.Element:
    with raster.dataset() as dataset:
        return ElementTree.fromstring(dataset.tags(ns="xml:VRT")["xml:VRT"])


def _computes_pixels(root: ElementTree.Element) -> bool:
    kinds = {band.get("subClass", "VRTSourcedRasterBand") for band in root.findall("VRTRasterBand")}
    return bool(root.get("subClass")) or kinds != {"VRTSourcedRasterBand"}


def _region(element: ElementTree.Element, vrt: Raster) -> Region:
    file = element.find("SourceFilename")
    name = "" if file is None else file.text or ""
    if file is not None and file.get("relativeToVRT") == "1" and "://" not in name:
        # GDAL follows a link to a VRT before it looks for the sources.
        name = _beside(vrt.name if is_virtual(vrt.name) else os.path.realpath(vrt.name), name)
    whole = (0.0, 0.0, float(vrt.shape[0]), float(vrt.shape[1]))
    source, target = (_rectangle(element.find(tag)) or whole for tag in ("SrcRect", "DstRect"))
    resampling = "average" if element.tag == "AveragedSource" else element.get("resampling", "near")
    region = Region.placed(name and gdal_name(name), source, target, resampling)
    copied = (
        region.copied
        and element.tag in _COPYING_SOURCES
        and all(element.find(tag) is None for tag in _VALUE_CHANGES)
        and (float(element.findtext("ScaleOffset", "0")), float(element.findtext("ScaleRatio", "1"))) == (0, 1)
    )
    nodata = element.findtext("NODATA", "nan").lower()
    see_through = element.find("NODATA") is not None or element.find("UseMaskBand") is not None
    options = {each.get("key", "").upper(): each.text or "" for each in element.findall("OpenOptions/OOI")}
    return Region(
        region.name,
        region.box & vrt.extent,
        region.offset,
        nodata=None if nodata == "nan" else float(nodata),
        copied=copied,
        opaque=copied and not see_through and all(value % 1 == 0 for value in (*source, *target)),
        options=tuple(options.items()),
    )


def _beside(vrt: str, name: str) -> str:
    """A name that is relative to a VRT. In that of a part, such as `NETCDF:a.nc:band`, only the file moves."""
    folder = posixpath.dirname(vrt)
    if part := re.fullmatch(r'([A-Z][A-Z_0-9]+:(?:\d+:)?"?)(.+)', name, re.DOTALL):
        return part[1] + posixpath.join(folder, part[2])
    return posixpath.join(folder, name)


def _rectangle(element: ElementTree.Element | None) -> Rectangle | None:
    return None if element is None else tuple(float(element.get(key, 0)) for key in ("yOff", "xOff", "ySize", "xSize"))
