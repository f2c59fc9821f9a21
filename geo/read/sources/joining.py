"""Joining files into one mosaic, as gdalbuildvrt would. Where that would skip a file, this refuses."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, SubElement

import numpy as np
import rasterio
from affine import Affine
from rasterio.crs import CRS
from rasterio.enums import ColorInterp

from ...errors import SourceError
from ...limits import MAX_VRT_SOURCES
from ..access import is_remote
from ..documents import Document
from ..prj import crs_of
from ..raster import BITS_TAG, Raster
from .listing import Sources, files_in

_REQUESTS_AT_ONCE = 16
_ON_GRID = 0.01
_MAX_SIDE = 2**31 - 1


class _File(NamedTuple):
    """A file of a mosaic. `values` is what gives its numbers their meaning, and so what all files must share."""

    raster: Raster
    transform: Affine
    crs: CRS | None
    values: dict[str, Any]
    tags: dict[str, str]
    descriptions: tuple[str | None, ...]


def joined(sources: Sources) -> str:
    """GDAL's name for a source. Several files become one mosaic on the finest one's grid, with later ones on top."""
    if isinstance(sources, list) and len(sources) == 1:
        return joined(sources[0])
    first, *others = names = files_in(sources)
    if not others:
        return first
    if len(names) > MAX_VRT_SOURCES:
        raise SourceError(f"The mosaic has {len(names):,} files; the limit is {MAX_VRT_SOURCES:,}.")
    if any(map(is_remote, names)):
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            files = list(pool.map(_describe, names))
    else:
        with rasterio.Env():
            files = [*map(_describe, names)]
    for file in files:
        _check_fits(file, files[0])
    label = f"{files[0].raster.label} and {len(others):,} more"
    label = os.fspath(sources) if isinstance(sources, str | os.PathLike) else label
    return Document.of(_mosaic(files), label, names, [file.raster.stamp for file in files])


def _describe(name: str) -> _File:
    raster = Raster.open(name)
    with raster.dataset() as dataset:
        values = {
            "number of bands": raster.count,
            "data type": raster.dtype.name,
            "alpha bands": [band + 1 for band in raster.alpha_bands],
            "scales": dataset.scales,
            "offsets": dataset.offsets,
            "palette": dataset.colormap(1) if raster.colours[0] == ColorInterp.palette else None,
        }
        bits = dataset.tags(1, ns="IMAGE_STRUCTURE").get("NBITS")
        tags = dataset.tags() | ({BITS_TAG: bits} if bits else {})
        return _File(raster, dataset.transform, crs_of(dataset), values, tags, dataset.descriptions)


def _check_fits(file: _File, first: _File) -> None:
    label = file.raster.label
    if file.transform.is_identity or file.transform.is_degenerate:
        raise SourceError(f"{label} has no geotransform, so it has no place in a mosaic.")
    differences = {"CRS": (first.crs, file.crs)} | {key: (first.values[key], file.values[key]) for key in file.values}
    for what, (expected, found) in differences.items():
        if expected != found:
            both = "" if what == "palette" else f" ({expected!s:.40} and {found!s:.40})"
            raise SourceError(f"{first.raster.label} and {label} differ in their {what}{both}, so they form no mosaic.")
    move, (height, width) = ~first.transform @ file.transform, file.raster.shape
    if min(move.a, move.e) <= 0 or max(abs(move.b) * height, abs(move.d) * width) > _ON_GRID:
        raise SourceError(f"{label} is rotated or flipped against {first.raster.label}, so they form no mosaic.")


def _places(files: list[_File]) -> tuple[Affine, np.ndarray]:
    """The mosaic's transform, and each file's left, top, width and height in its pixels."""
    areas = np.array([abs(file.transform.determinant) for file in files])
    grid = files[int(np.argmax(areas < areas.min() * (1 + 1e-6)))].transform
    moves = np.array([(~grid @ file.transform)[:6] for file in files])
    own = np.array([file.raster.shape[::-1] for file in files])
    corners, sizes = moves[:, [2, 5]], own * moves[:, [0, 4]]
    # A file of the same pixel size goes to the nearest whole pixel, as the nearest neighbour would put it.
    same = (abs(sizes - own) < _ON_GRID).all(axis=1, keepdims=True)
    corners, sizes = np.where(same, np.ceil(corners - 0.5), corners.round(6)), np.where(same, own, sizes.round(6))
    origin = np.floor(corners.min(axis=0) + _ON_GRID)
    return grid @ Affine.translation(*origin.tolist()), np.hstack([corners - origin, sizes])


def _has_gaps(places: np.ndarray, width: int, height: int) -> bool:
    """Sweeps the rows between the files' edges, and looks for one that they do not span."""
    left, top, right, bottom = np.hstack([places[:, :2], places[:, :2] + places[:, 2:]])[places[:, 0].argsort()].T
    for row in np.unique([0, *bottom[bottom < height]]):
        spans = (top <= row) & (bottom > row)
        reached = np.maximum.accumulate(np.append(0, right[spans]))
        if (np.append(left[spans], width) > reached).any():
            return True
    return False


def _mosaic(files: list[_File]) -> Element:
    transform, places = _places(files)
    width, height = (int(side) for side in np.ceil((places[:, :2] + places[:, 2:]).max(axis=0) - _ON_GRID))
    first = files[0]
    if max(width, height) > _MAX_SIDE:
        raise SourceError(f"The files span {width:,} x {height:,} px, more than GDAL allows. Check their places.")
    root = Element("VRTDataset", rasterXSize=str(width), rasterYSize=str(height))
    if first.crs:
        SubElement(root, "SRS").text = first.crs.to_wkt(version="WKT2_2019")
    SubElement(root, "GeoTransform").text = ", ".join(map(repr, transform.to_gdal()))
    metadata = SubElement(root, "Metadata")
    for key, value in first.tags.items():
        if all(file.tags.get(key) == value for file in files):
            SubElement(metadata, "MDI", key=key).text = value
    # NaN equals nothing, but its text does.
    share_nodata = len({repr(file.raster.nodata) for file in files}) == 1 and None not in first.raster.nodata
    for band in range(first.raster.count):
        element = _band(root, first, band, share_nodata)
        for file, place in zip(files, places, strict=True):
            _add_source(element, file.raster, str(band + 1), place, **_transparency(file.raster, band))
    hides = any(file.raster.nodata.count(None) < file.raster.count for file in files)
    unmarked = not (share_nodata or first.raster.alpha_bands) and (hides or _has_gaps(places, width, height))
    if unmarked or any(file.raster.has_mask for file in files):
        mask = SubElement(SubElement(root, "MaskBand"), "VRTRasterBand", dataType="Byte")
        for file, place in zip(files, places, strict=True):
            by_nodata = not file.raster.has_mask and file.raster.nodata.count(None) < file.raster.count
            for band in range(file.raster.count if by_nodata else 1):
                _add_source(mask, file.raster, f"mask,{band + 1}", place, NODATA="0")
    return root


def _band(root: Element, file: _File, band: int, with_nodata: bool) -> Element:
    raster = file.raster
    element = SubElement(root, "VRTRasterBand", dataType=raster.gdal_type, band=str(band + 1))
    properties = {
        "ColorInterp": raster.colours[band].name.replace("grey", "gray"),
        "Description": file.descriptions[band],
        "NoDataValue": raster.nodata[band] if with_nodata else None,
        "Scale": file.values["scales"][band],
        "Offset": file.values["offsets"][band],
    }
    for tag, value in properties.items():
        if value is not None:
            SubElement(element, tag).text = str(value)
    if band == 0 and (palette := file.values["palette"]):
        table = SubElement(element, "ColorTable")
        for colour in palette.values():
            SubElement(table, "Entry", {f"c{number}": str(value) for number, value in enumerate(colour, 1)})
    return element


def _transparency(raster: Raster, band: int) -> dict[str, str]:
    """What lets the files below show through."""
    if band in raster.alpha_bands:
        return {"NODATA": "0"}
    if raster.has_mask or raster.alpha_bands:
        return {"UseMaskBand": "true"}
    return {} if raster.nodata[band] is None else {"NODATA": repr(raster.nodata[band])}


def _add_source(band: Element, raster: Raster, number: str, place: np.ndarray, **more: str) -> None:
    source = SubElement(band, "ComplexSource" if more else "SimpleSource")
    SubElement(source, "SourceFilename", relativeToVRT="0").text = raster.name
    SubElement(source, "SourceBand").text = number
    for tag, rectangle in (("SrcRect", (0, 0, *raster.shape[::-1])), ("DstRect", place.tolist())):
        SubElement(source, tag, dict(zip(("xOff", "yOff", "xSize", "ySize"), map(repr, rectangle), strict=True)))
    for tag, text in more.items():
        SubElement(source, tag).text = text
