"""The files that a VRT lists. GDAL describes a STACIT mosaic as a VRT too."""

import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np

from oto_tf.geometry import Box

from ..access import gdal_name, is_virtual
from ..documents import Document
from ..handles import Options
from ..raster import Raster
from . import warping
from .regions import Rectangle, Region

_COPYING_SOURCES = ("SimpleSource", "ComplexSource", "AveragedSource", "NoDataFromMaskSource")
_OTHER_INPUTS = ("GDALWarpOptions", "PanchroBand", "SpectralBand", "Input")
_PLAIN_BAND = "VRTSourcedRasterBand"
_VALUE_CHANGES = ("LUT", "Exponent", "ColorTableComponent", "RemappedValue")


def list_regions(raster: Raster) -> list[Region]:
    """Its sources from the bottom layer up."""
    root = document(raster)
    if root.get("subClass"):
        bands_shown = Region.whole(raster).bands
        listed = (input_of(each, raster) for _, each in inputs(root) if not each.tag.endswith("Source"))
        regions = [replace(each, bands=bands_shown, density=warping.density(root)) for each in dict.fromkeys(listed)]
        return regions or [Region.whole(raster, copied=False)]
    # A file has one element in each band that shows it. They are gathered, so that it is read and restored once.
    bands, shown = root.findall("VRTRasterBand"), dict[Region, dict[int, int]]()
    parsed: dict[object, Region] = {}
    for band in raster.image_bands:
        for element in (each for each in bands[band] if each.tag.endswith("Source")):
            if (region := parsed.get(key := _apart_from_its_band(element))) is None:
                region = parsed[key] = input_of(element, raster)
            if region.box.area:
                number = element.findtext("SourceBand", "1")
                if bands[band].get("subClass", _PLAIN_BAND) != _PLAIN_BAND:
                    region = replace(region, copied=False, opaque=False, redirected=region.restorable)
                shown.setdefault(region, {})[band] = int(number) - 1 if number.isdigit() else 0
    regions = [replace(region, bands=tuple(pairs.items())) for region, pairs in shown.items()]
    return [Region.whole(raster, copied=False)] if _computes_pixels(root) and not regions else regions


def inputs(root: ElementTree.Element) -> Iterator[tuple[ElementTree.Element, ElementTree.Element]]:
    """Each element that names a raster to read, with its parent. Those of masks are included."""
    for parent in root.iter():
        for element in parent:
            if (element.tag.endswith("Source") or element.tag in _OTHER_INPUTS) and file_element(element) is not None:
                yield parent, element


def file_element(element: ElementTree.Element) -> ElementTree.Element | None:
    return element.find("SourceDataset" if element.tag == "GDALWarpOptions" else "SourceFilename")


def boxes_after(raster: Raster, region: Region, boxes: list[Box]) -> list[Box]:
    """Where boxes of a redirected source show in the VRT, with room for the resampling kernel."""
    if region.options != region.file_options:
        return [region.box] * len(boxes)
    if region.stretch is None:
        return [box & region.box for box in warping.boxes_after(document(raster), boxes)]
    scale, shift = np.tile(region.stretch[:2], 2), np.tile(region.stretch[2:], 2)
    moved = np.array([box.grown(4) for box in boxes]).reshape(-1, 4) * scale + shift
    return [Box(*map(round, edges)).grown(4) & region.box for edges in moved.tolist()]


def zoomable(raster: Raster) -> Raster:
    """The same pixels. A warp gets overviews, or GDAL would warp a whole mosaic to show a thumbnail of it."""
    if raster.driver != "VRT" or (options := (root := document(raster)).find("GDALWarpOptions")) is None:
        return raster
    source = input_of(options, raster)
    inner = warping.through_overviews(root, zoomable(Raster.open(source.name, options=source.options)))
    name = Document.of(root, raster.label, [inner, raster.name])
    return replace(raster, name=name, stamp=None, options=relative_to(raster))


def relative_to(raster: Raster) -> Options:
    """The open options with which a copy of a VRT finds its relative sources."""
    return (("ROOT_PATH", posixpath.dirname(_followed(raster))),)


def _followed(vrt: Raster) -> str:
    """GDAL follows a link to a VRT before it looks for the sources."""
    return vrt.name if is_virtual(vrt.name) else os.path.realpath(vrt.name)


def filled_without_imagery(raster: Raster) -> list[Box]:
    """Where it may hold alpha, a mask or an undeclared nodata value, whether or not an image band has a source."""
    root = document(raster)
    bands = root.findall("VRTRasterBand")
    extra = [*(bands[band] for band in raster.alpha_bands), *root.findall(".//MaskBand/VRTRasterBand")]
    if (
        _computes_pixels(root)
        or root.find(".//HideNoDataValue") is not None
        or (raster.has_mask and root.find(".//MaskBand") is None)
        or any(band.find("NoDataValue") is not None or band.get("subClass") for band in extra)
    ):
        return [raster.extent]
    return [input_of(source, raster).box for band in extra for source in band if source.tag.endswith("Source")]


def document(raster: Raster) -> ElementTree.Element:
    with raster.dataset() as dataset:
        return ElementTree.fromstring(dataset.tags(ns="xml:VRT")["xml:VRT"])


def _apart_from_its_band(source: ElementTree.Element) -> object:
    """Equal for a file's elements in several bands, which then are parsed once."""
    is_mask = not source.findtext("SourceBand", "1").isdigit()
    return is_mask, *((each.tag, each.text, *each.attrib.items()) for each in source.iter() if each.tag != "SourceBand")


def _computes_pixels(root: ElementTree.Element) -> bool:
    kinds = {band.get("subClass", _PLAIN_BAND) for band in root.findall("VRTRasterBand")}
    return bool(root.get("subClass")) or kinds != {_PLAIN_BAND}


def input_of(element: ElementTree.Element, vrt: Raster) -> Region:
    file = file_element(element)
    name = "" if file is None else file.text or ""
    if file is not None and file.get("relativeToVRT") == "1" and "://" not in name:
        name = _beside(_followed(vrt), name)
    whole = (0.0, 0.0, float(vrt.shape[0]), float(vrt.shape[1]))
    source, target = (_rectangle(element.find(tag)) or whole for tag in ("SrcRect", "DstRect"))
    resampling = "average" if element.tag == "AveragedSource" else element.get("resampling", "near")
    region = Region.placed(name and gdal_name(name), source, target, resampling)
    is_band = element.findtext("SourceBand", "1").isdigit()  # And not a mask.
    copied = (
        region.copied
        and is_band
        and element.tag in _COPYING_SOURCES
        and all(element.find(tag) is None for tag in _VALUE_CHANGES)
        and (float(element.findtext("ScaleOffset", "0")), float(element.findtext("ScaleRatio", "1"))) == (0, 1)
    )
    nodata = element.findtext(".//SrcNoDataReal" if element.tag == "GDALWarpOptions" else "NODATA", "nan").lower()
    see_through = element.find("NODATA") is not None or element.find("UseMaskBand") is not None
    options = {each.get("key", "").upper(): each.text or "" for each in element.findall("OpenOptions/OOI")}
    stretch = None if copied or element.find("DstRect") is None else _stretch(source, target)
    return Region(
        region.name,
        region.box & vrt.extent,
        region.offset,
        nodata=None if nodata == "nan" else float(nodata),
        copied=copied,
        opaque=copied and not see_through and all(value % 1 == 0 for value in (*source, *target)),
        options=tuple(options.items()),
        redirected=bool(name) and is_band and not copied,
        stretch=stretch,
        density=1 / (stretch[0] * stretch[1] or 1) if stretch else 1,
    )


def _stretch(source: Rectangle, target: Rectangle) -> tuple[float, ...]:
    down, across = (target[axis] / (source[axis] or 1) for axis in (2, 3))
    return down, across, target[0] - source[0] * down, target[1] - source[1] * across


def _beside(vrt: str, name: str) -> str:
    """A name that is relative to a VRT. In that of a part, such as `NETCDF:a.nc:band`, only the file moves."""
    folder = posixpath.dirname(vrt)
    if part := re.fullmatch(r'([A-Z][A-Z_0-9]+:(?:\d+:)?"?)(.+)', name, re.DOTALL):
        return part[1] + posixpath.join(folder, part[2])
    return posixpath.join(folder, name)


def _rectangle(element: ElementTree.Element | None) -> Rectangle | None:
    return None if element is None else tuple(float(element.get(key, 0)) for key in ("yOff", "xOff", "ySize", "xSize"))
