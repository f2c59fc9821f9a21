"""Calling GDAL's COG driver: its creation options, and the copy of a VRT to a Cloud Optimized GeoTIFF."""

from collections.abc import Mapping
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement

import numpy as np
import rasterio.shutil
from rasterio.enums import ColorInterp

from oto_tf.backend import forked

from ...errors import DestinationError
from ...read.opening import open_raster
from ...read.raster import Raster
from .. import gdal_copy, gdal_xml

AS_RGB = {"PHOTOMETRIC": "RGB"}
"""Asks `write` for JPEG whose bands are coded alone."""
_TAKE_A_PREDICTOR = ("ZSTD", "DEFLATE", "LZW")
_ONLY_8_BITS = ("JPEG", "WEBP")
_DOMAINS_ALWAYS_COPIED = ("", "RPC", "IMD", "IMAGERY", "COLOR_PROFILE", "xml:XMP")
_SMALL_TILE, _ZSTD_LEVEL = 256, "1"


def creation_options(raster: Raster, wanted: Mapping[str, object], layout: Element) -> dict[str, str]:
    """The defaults, overridden by the user's options. Those are tried on a tiny image, to find mistakes early."""
    given = {key.upper(): str(value) for key, value in wanted.items()}
    compress, palette = given.get("COMPRESS", "ZSTD").upper(), ColorInterp.palette in raster.colours
    for key in ("COMPRESS", "OVERVIEW_COMPRESS"):
        if given.get(key, "").upper() in _ONLY_8_BITS and raster.dtype != "uint8":
            raise DestinationError(f"{key}={given[key]} holds 8-bit pixels only. Received: {raster.dtype}")
    options = {"COMPRESS": compress, "BIGTIFF": "IF_SAFER", "NUM_THREADS": "1" if forked.is_set() else "ALL_CPUS"}
    if max(int(layout.attrib[side]) for side in ("rasterXSize", "rasterYSize")) <= _SMALL_TILE:
        # The usual tile of 512 px would be mostly padding, which takes as long to compress as pixels.
        options |= {"BLOCKSIZE": str(_SMALL_TILE), "NUM_THREADS": "1"}
    if "RESAMPLING" not in given:
        options["OVERVIEW_RESAMPLING"] = "NEAREST" if palette else "AVERAGE"
    if compress == "ZSTD":
        options["LEVEL"] = _ZSTD_LEVEL
    if compress in _TAKE_A_PREDICTOR and not palette and raster.dtype.kind != "c":
        options["PREDICTOR"] = "YES"
    options |= given
    if given:
        gdal_copy.try_options("COG", options, layout)
    return options


def gtiff_defaults(dtype: np.dtype) -> dict[str, object]:
    """The default compression as options of the GTiff driver, which takes no PREDICTOR=YES."""
    return {"compress": "zstd", "zstd_level": _ZSTD_LEVEL, "predictor": {"f": 3, "c": 1}.get(dtype.kind, 2)}


def write(root: Element, target: Path, options: Mapping[str, str]) -> None:
    """Copies a VRT to a new COG, with an .aux.xml if it needs one.

    Raises:
        OSError: A write failed.
    """
    has_band_tags = any(not tags.get("domain") and len(tags) for tags in root.findall("VRTRasterBand/Metadata"))
    in_sidecar = needs_sidecar({tags.get("domain", "") for tags in root.iter("Metadata")}, has_band_tags)
    options = {"COPY_SRC_MDD": "AUTO" if in_sidecar else "YES", **options}
    if AS_RGB.items() <= options.items():
        gdal_copy.run(root, target, lambda source: _copy_as_rgb(source, target, options))
    else:
        gdal_copy.copy(root, target, "COG", options)
    _write_sidecar(root, target, with_domains=in_sidecar)


def needs_sidecar(domains: set[str], has_band_tags: bool) -> bool:
    """Whether unusual domains must go into a sidecar. Asked for them, GDAL drops the bands' tags and garbles JSON."""
    return any(has_band_tags or name.startswith("json:") for name in domains.difference(_DOMAINS_ALWAYS_COPIED))


def _copy_as_rgb(source: str, target: Path, options: Mapping[str, str]) -> None:
    """The COG driver cannot, but the GTiff driver copies a lossless COG in the same layout."""
    lossless = target.with_name(f"lossless-{target.name}")
    first = {key: value for key, value in options.items() if key not in (*AS_RGB, "QUALITY", "OVERVIEW_QUALITY")}
    rasterio.shutil.copy(source, lossless, driver="COG", **first | {"COMPRESS": "ZSTD", "LEVEL": _ZSTD_LEVEL})
    shared = ("COMPRESS", "PHOTOMETRIC", "BIGTIFF", "NUM_THREADS", "SPARSE_OK", "COPY_SRC_MDD")
    second = {key: options[key] for key in shared if key in options} | {"JPEG_QUALITY": options["QUALITY"]}
    with open_raster(lossless) as cog:
        second |= dict.fromkeys(("BLOCKXSIZE", "BLOCKYSIZE"), str(cog.block_shapes[0][0]))
        rasterio.shutil.copy(cog, target, driver="GTiff", TILED="YES", COPY_SRC_OVERVIEWS="YES", **second)


def not_kept(root: Element) -> list[str]:
    """What a VRT holds and neither a COG nor its sidecar can, as nouns."""
    # GDAL reports no CRS for a TIFF with control points, wherever they are stored.
    return ["control points, as a GeoTIFF with a CRS has none"] if _has(root, "GCPList", "GeoTransform", "SRS") else []


def _has(root: Element, *tags: str) -> bool:
    return all(root.find(tag) is not None for tag in tags)


def _write_sidecar(root: Element, target: Path, with_domains: bool) -> None:
    """Adds to the .aux.xml what the TIFF did not take: unusual domains, a palette's transparency, control points."""

    def left_out(owner: Element) -> list[Element]:
        domains = [tags for tags in owner.findall("Metadata") if tags.get("domain", "") not in _DOMAINS_ALWAYS_COPIED]
        palettes = [table for table in owner.findall("ColorTable") if any(e.get("c4") != "255" for e in table)]
        return (domains if with_domains else []) + palettes

    path = target.with_name(f"{target.name}.aux.xml")
    sidecar = gdal_xml.parse(path.read_bytes()) if path.exists() else Element("PAMDataset")
    sidecar.extend(left_out(root))
    if _has(root, "GCPList", "GeoTransform") and not _has(root, "SRS"):
        # The TIFF took the transform. Control points in a sidecar hide that one, so it is repeated.
        sidecar.extend(child for child in root if child.tag in ("GCPList", "GeoTransform"))
    for band in root.findall("VRTRasterBand"):
        if extras := left_out(band):
            SubElement(sidecar, "PAMRasterBand", band=band.attrib["band"]).extend(extras)
    if len(sidecar):
        path.write_bytes(gdal_xml.text_of(sidecar).encode())
