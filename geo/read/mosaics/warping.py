"""Warped VRTs: making one as gdalwarp does, and finding where a source's pixels go in one."""

import math
from copy import deepcopy
from numbers import Real
from typing import Any
from xml.etree.ElementTree import Element, SubElement, fromstring, tostring

import numpy as np
from affine import Affine
from rasterio.crs import CRS
from rasterio.enums import ColorInterp

from oto_tf.errors import ArgumentError
from oto_tf.geometry import Box

from ...errors import SourceError
from ...limits import MAX_PIXELS, MAX_REDUCTION
from ..access import settings
from ..documents import Document
from ..handles import Options
from ..hooks.datasets import transform_pixels, warp_to_vrt
from ..raster import Raster

Resolution = float | tuple[float, float] | str
"""The size of a pixel in the units of the CRS: one number, or its width and height, which as text are "2,3"."""

_KERNELS = "near", "bilinear", "cubic", "cubicspline", "lanczos"
METHODS = *_KERNELS, "average", "rms", "mode", "max", "min", "med", "q1", "q3", "sum"
# In pixels. An error of this size moves no 8-bit value by a level. Deeper pixels are placed exactly.
_TOLERANCE = 0.002
# GDAL holds all the source pixels of a block in memory, so the blocks of a strong reduction are small.
_SOURCE_SIDE, _SMALLEST_BLOCK, _LARGEST_BLOCK = 2048, 32, 512
_KERNEL_REACH, _SAMPLES = 4, 21


def warped(name: str, crs: Any = None, resolution: Resolution | None = None, resampling: str | None = None) -> str:
    """The name of a source on the grid that gdalwarp would choose; the source itself if nothing is asked for."""
    if crs is None and resolution is None:
        if resampling is not None:
            raise ArgumentError(f"Resampling needs a CRS or a resolution to go to. Received: resampling={resampling}")
        return name
    raster = Raster.open(name)
    tolerance = _TOLERANCE if raster.dtype.itemsize == 1 else 0
    arguments = ["-of", "VRT", "-ovr", "NONE", "-et", str(tolerance), "-r", _method(resampling, raster)]
    size = None if resolution is None else _pixel_size(resolution)
    transform, own_crs = raster.georeferencing()
    with raster.dataset() as dataset:
        by_points = dataset.gcps[1] or dataset.rpcs or dataset.tags(ns="GEOLOCATION")
        # GDAL prefers a stored geotransform to RPCs, even the identity.
        arguments += ["-rpc"] if transform.is_identity and dataset.rpcs and not dataset.gcps[0] else []
        arguments += ["-s_srs", own_crs.to_wkt()] if own_crs and not dataset.crs else []
    if not by_points and (transform.is_identity or (crs is not None and not own_crs)):
        lacking = "geotransform" if transform.is_identity else "CRS"
        raise SourceError(f"{raster.label} has no {lacking}, so it cannot be warped.")
    arguments += [] if crs is None else ["-t_srs", _wkt(crs)]
    # Given a resolution, gdalwarp visits each pixel of the grid's edges. So the limit is checked without one.
    root = _warp(raster, arguments)
    _check_grid(root, size)
    if size:
        root = _warp(raster, [*arguments, "-tr", *map(repr, size)])
    _set_source(root, raster.name)
    make_seamless(root, raster)
    parts = [raster.name]
    if raster.has_mask or not (raster.alpha_bands or None not in raster.nodata or _covers(root, raster)):
        parts.append(_add_mask(root, raster))
    return Document.of(root, raster.label, parts, raster.stamp)


def make_seamless(root: Element, source: Raster) -> None:
    """GDAL sizes its kernel anew for each block. This gives all blocks the size that gdalwarp finds for the whole."""
    options, shape = root.find("GDALWarpOptions"), _shape(root)
    if options is None or (points := _in_source(root)) is None:
        return
    spans = np.ptp(np.clip(points, 0, np.array(source.shape)[:, None]), axis=1)
    scales = [_kernel_scale(side / max(span, 1)) for side, span in zip(shape, spans.tolist(), strict=True)]
    if min(scales) < 1 / MAX_REDUCTION:
        raise ArgumentError(
            f"A pixel of that grid spans {1 / min(scales):,.0f} of {source.label}'s; the limit is {MAX_REDUCTION}. "
            "Check its units."
        )
    for axis, scale in zip("YX", scales, strict=True):
        if options.find(f"Option[@name='{axis}SCALE']") is None:
            SubElement(options, "Option", name=f"{axis}SCALE").text = repr(scale)
        side = 2 ** int(math.log2(min(max(_SOURCE_SIDE * scale, _SMALLEST_BLOCK), _LARGEST_BLOCK)))
        root[:] = [child for child in root if child.tag != f"Block{axis}Size"]
        SubElement(root, f"Block{axis}Size").text = str(side)
        for band in root.findall("VRTRasterBand"):
            band.attrib.pop(f"block{axis}Size", None)


def through_overviews(root: Element, source: Raster) -> str:
    """Gives a warp overviews at every scale, and returns the name of the VRT that it now reads in place of `source`."""
    plain = _with_overviews(source.shape, "nearest" if ColorInterp.palette in source.colours else "average")
    for number, nodata in enumerate(source.nodata, 1):
        band = SubElement(plain, "VRTRasterBand", dataType=source.gdal_type)
        if nodata is not None:
            SubElement(band, "NoDataValue").text = repr(nodata)
        _add_source(band, source.name, str(number), source.options)
    if source.has_mask:
        mask = SubElement(SubElement(plain, "MaskBand"), "VRTRasterBand", dataType="Byte")
        _add_source(mask, source.name, "mask,1", source.options)
    _set_source(root, name := Document.of(plain, source.label, [source.name], source.stamp))
    for options in root.iterfind("GDALWarpOptions"):
        options[:] = [child for child in options if child.tag != "OpenOptions"]
    root[:] = [child for child in root if child.tag != "SrcOvrLevel"]
    return name


def boxes_after(root: Element, boxes: list[Box]) -> list[Box]:
    """For each box of the source, a box around all that it affects. Where that is not known it is everything."""
    whole, steps = Box.of_shape(_shape(root)), np.linspace(0, 1, 5)
    edges = np.array([box.grown(_KERNEL_REACH) for box in boxes], float).reshape(-1, 4, 1, 1)
    rows, columns = edges[:, 0] + (edges[:, 2] - edges[:, 0]) * steps[:, None], edges[:, 1] + 0 * steps[:, None]
    rows, columns = np.broadcast_arrays(rows, columns + (edges[:, 3] - edges[:, 1]) * steps)
    if _by_points(root) or (points := _moved(root, rows.ravel(), columns.ravel(), to_source=False)) is None:
        return [whole] * len(boxes)
    points = points.reshape(2, len(boxes), len(steps) ** 2)
    low, high = points.min(axis=2), points.max(axis=2)
    with np.errstate(invalid="ignore"):
        margin = _KERNEL_REACH + (high - low) / 50  # An edge bends between the samples.
        bounds = np.vstack([np.floor(low - margin), np.ceil(high + margin)]).T
    return [Box(*map(int, each)) & whole if np.isfinite(each).all() else whole for each in bounds]


def density(root: Element) -> float:
    """How many pixels of the source lie behind the one in the middle of the result; 1 if that is not known."""
    row, column = (side / 2 for side in _shape(root))
    points = _moved(root, np.array([row, row + 1, row]), np.array([column, column, column + 1]), to_source=True)
    if points is None or not np.isfinite(points).all():
        return 1
    return abs(float(np.linalg.det(points[:, 1:] - points[:, :1])))


def _warp(raster: Raster, arguments: list[str]) -> Element:
    try:
        with settings():
            return fromstring(warp_to_vrt(raster.name, arguments))
    except ValueError as error:
        raise SourceError(f"{raster.label} cannot be warped to that grid ({error})") from None


def _check_grid(root: Element, size: tuple[float, float] | None) -> None:
    """Refuses a warp whose extent holds too many pixels of this size, which by default is its own."""
    own = Affine.from_gdal(*map(float, root.findtext("GeoTransform", "").split(",")))
    (rows, columns), (across, down) = _shape(root), size or (own.a, own.e)
    width, height = abs(columns * own.a / across), abs(rows * own.e / down)
    if width * height > MAX_PIXELS:
        raise ArgumentError(f"That grid has {width:,.0f} x {height:,.0f} px, which is past the limit. Check its units.")


def _shape(root: Element) -> tuple[int, int]:
    return int(root.attrib["rasterYSize"]), int(root.attrib["rasterXSize"])


def _in_source(root: Element) -> np.ndarray | None:
    """The source's rows and columns at a grid of points over the result."""
    rows, columns = np.meshgrid(*(np.linspace(0, side, _SAMPLES) for side in _shape(root)))
    points = _moved(root, rows.ravel(), columns.ravel(), to_source=True)
    return None if points is None or not (finite := np.isfinite(points).all(axis=0)).any() else points[:, finite]


def _moved(root: Element, rows: np.ndarray, columns: np.ndarray, *, to_source: bool) -> np.ndarray | None:
    """Pixel positions from one side of the warp on the other, not finite if they have none. None if it is not known."""
    if (transformer := root.find(".//GenImgProjTransformer")) is None:
        return None
    with settings():
        return transform_pixels(tostring(transformer), rows, columns, to_source)


def _by_points(root: Element) -> bool:
    """Whether control points or RPCs place the source. They may bend it anywhere, and have no exact inverse."""
    return root.find(".//SrcGeoTransform") is None


def _kernel_scale(scale: float) -> float:
    """GDAL takes a reduction that is nearly whole for a whole one."""
    return 1 / round(1 / scale) if scale < 1 and abs(1 / scale - round(1 / scale)) < 0.05 else scale


def _covers(root: Element, source: Raster) -> bool:
    """Whether the source fills the result, as when only the resolution changes."""
    if _by_points(root) or root.find(".//SourceSRS") is not None:
        return False
    rows, columns = np.meshgrid(*((0.5, side - 0.5) for side in _shape(root)))
    points = _moved(root, rows.ravel(), columns.ravel(), to_source=True)
    return points is not None and bool(((points > 0) & (points < np.array(source.shape)[:, None])).all())


def _add_mask(root: Element, source: Raster) -> str:
    """Masks what gdalwarp would leave black, by warping the source's mask. Returns the name of that warp."""
    plain = _with_overviews(source.shape, "nearest")
    band = SubElement(plain, "VRTRasterBand", dataType="Byte")
    if source.has_mask:
        _add_source(band, source.name, "mask,1")
    else:
        SubElement(band, "NoDataValue").text, SubElement(band, "HideNoDataValue").text = "255", "1"
    mask = Element("VRTDataset", root.attrib)
    SubElement(mask, "VRTRasterBand", dataType="Byte", subClass="VRTWarpedRasterBand")
    SubElement(mask, "BlockXSize").text, SubElement(mask, "BlockYSize").text = (
        root.findtext(f"Block{axis}Size") for axis in "XY"
    )
    options = SubElement(mask, "GDALWarpOptions")
    SubElement(options, "Option", name="INIT_DEST").text = "0"
    SubElement(options, "SourceDataset")
    options.extend(map(deepcopy, root.findall("GDALWarpOptions/Transformer")))
    SubElement(SubElement(options, "BandList"), "BandMapping", src="1", dst="1")
    _set_source(mask, unwarped := Document.of(plain, source.label, [source.name], source.stamp))
    name = Document.of(mask, source.label, [unwarped])
    _add_source(SubElement(SubElement(root, "MaskBand"), "VRTRasterBand", dataType="Byte"), name, "1")
    return name


def _with_overviews(shape: tuple[int, int], resampling: str) -> Element:
    """A VRT without bands, whose overviews are reduced reads of its sources. A warp has those of what it warps."""
    root = Element("VRTDataset", rasterYSize=str(shape[0]), rasterXSize=str(shape[1]))
    factors = [str(2**level) for level in range(1, (max(shape) // _SMALLEST_BLOCK).bit_length()) if min(shape) >> level]
    if factors:
        SubElement(root, "OverviewList", resampling=resampling).text = " ".join(factors)
    return root


def _add_source(band: Element, name: str, number: str, options: Options = ()) -> None:
    source = SubElement(band, "SimpleSource")
    SubElement(source, "SourceFilename", relativeToVRT="0", shared="0").text = name
    SubElement(source, "SourceBand").text = number
    given = SubElement(source, "OpenOptions")
    for key, value in options:
        SubElement(given, "OOI", key=key).text = value


def _set_source(root: Element, name: str) -> None:
    for element in root.iterfind("GDALWarpOptions/SourceDataset"):
        element.text, element.attrib = name, {"relativeToVRT": "0"}


def _method(resampling: Any, raster: Raster) -> str:
    """It also takes rasterio's values and their names."""
    method = str(getattr(resampling, "name", resampling or "near")).lower().replace("_", "").replace("nearest", "near")
    if method not in METHODS:
        raise ArgumentError(f"The resampling methods are {', '.join(METHODS)}. Received: resampling={resampling}")
    if ColorInterp.palette in raster.colours and method not in ("near", "mode"):
        raise ArgumentError(f"The indexes of a palette are resampled by near or mode. Received: resampling={method}")
    return method


def _pixel_size(resolution: Any) -> tuple[float, float]:
    given = resolution.split(",") if isinstance(resolution, str) else resolution
    try:
        sizes = [float(size) for size in ([given] if isinstance(given, Real) else given)]
    except TypeError, ValueError:
        sizes = []
    if len(sizes) not in (1, 2) or not all(0 < size < math.inf for size in sizes):
        raise ArgumentError(f"A resolution is one or two numbers above 0. Received: resolution={resolution}")
    return sizes[0], sizes[-1]


def _wkt(crs: Any) -> str:
    try:
        with settings():
            if parsed := CRS.from_user_input(crs):
                return str(parsed.to_wkt(version="WKT2_2019"))
    except ValueError, TypeError:
        pass
    raise ArgumentError(f"A CRS is a code such as EPSG:3857, WKT or a PROJ string. Received: crs={crs!s:.80}")
