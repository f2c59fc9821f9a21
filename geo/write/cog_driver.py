"""Calling GDAL's COG driver: its creation options, and the copy of a VRT to a Cloud Optimized GeoTIFF."""

import os
import threading
import uuid
from collections.abc import Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, fromstring, tostring

import rasterio.shutil
from rasterio.enums import ColorInterp

from ..errors import DestinationError
from ..read import handles
from ..read.access import GDAL_ERRORS, cause_of, no_georeferencing_warning, open_raster, settings
from ..read.gdal_hooks import option_warnings, write_errors_raised
from ..read.raster import Raster

_TAKE_A_PREDICTOR = ("ZSTD", "DEFLATE", "LZW")
_ONLY_8_BITS = ("JPEG", "WEBP")
_DOMAINS_ALWAYS_COPIED = ("", "RPC", "IMD", "IMAGERY", "COLOR_PROFILE", "xml:XMP")
_CACHE = 64 * 2**20
_SYNC_SECONDS = 0.1
_QUICK_PIXELS = 2**20
# GDAL would compress the overviews in its temporary file only to decompress them again, which doubles the time.
_WRITING = {"COG_TMP_COMPRESSION": "NONE", "GTIFF_DIRECT_IO": "YES"}


def creation_options(raster: Raster, wanted: Mapping[str, object], layout: Element) -> dict[str, str]:
    """The defaults, overridden by the user's options. Those are tried on a tiny image, to find mistakes early."""
    given = {key.upper(): str(value) for key, value in wanted.items()}
    compress, palette = given.get("COMPRESS", "ZSTD").upper(), ColorInterp.palette in raster.colours
    for key in ("COMPRESS", "OVERVIEW_COMPRESS"):
        if given.get(key, "").upper() in _ONLY_8_BITS and raster.dtype != "uint8":
            raise DestinationError(f"{key}={given[key]} holds 8-bit pixels only. Received: {raster.dtype}")
    options = {"COMPRESS": compress, "BIGTIFF": "IF_SAFER", "NUM_THREADS": "ALL_CPUS"}
    if "RESAMPLING" not in given:
        options["OVERVIEW_RESAMPLING"] = "NEAREST" if palette else "AVERAGE"
    if compress == "ZSTD":
        options["LEVEL"] = "1"
    if compress in _TAKE_A_PREDICTOR and not palette and raster.dtype.kind != "c":
        options["PREDICTOR"] = "YES"
    options |= given
    if given:
        _try(options, layout)
    return options


def _try(options: Mapping[str, str], layout: Element) -> None:
    tiny = fromstring(tostring(layout))
    tiny.attrib = {"rasterXSize": "16", "rasterYSize": "16"}
    with rasterio.MemoryFile() as file, option_warnings() as faults:
        try:
            with settings(), no_georeferencing_warning():
                rasterio.shutil.copy(tostring(tiny, encoding="unicode"), file.name, driver="COG", **options)
        except GDAL_ERRORS as error:
            faults.append(cause_of(error))
    if faults:
        raise DestinationError(f"The creation options cannot be used: {faults[0]}")


def write(vrt: Path, options: Mapping[str, str]) -> Path:
    """Copies a VRT to a new COG beside it, and returns its path once it is whole and on the disk.

    Raises:
        OSError: A write failed.
    """
    target, root = vrt.with_name(f"{uuid.uuid4().hex}.tif"), fromstring(vrt.read_bytes())
    # Asked for every metadata domain, GDAL 3.10 drops the bands' plain tags. If there are any, the unusual
    # domains go into a sidecar.
    has_band_tags = any(not tags.get("domain") and len(tags) for tags in root.findall("VRTRasterBand/Metadata"))
    done: Future[None] = Future()

    def copy() -> None:
        try:
            with (
                settings(one_thread=False, **_WRITING),
                handles.cache_of(_CACHE),
                open_raster(vrt) as source,
                write_errors_raised(),
            ):
                domains = "AUTO" if has_band_tags else "YES"
                rasterio.shutil.copy(source, target, driver="COG", **{"COPY_SRC_MDD": domains, **options})
            _write_sidecar(root, target, with_domains=has_band_tags)
            done.set_result(None)
        except BaseException as error:
            done.set_exception(error)

    if int(root.attrib["rasterXSize"]) * int(root.attrib["rasterYSize"]) <= _QUICK_PIXELS:
        copy()  # A new thread would spend longer on opening PROJ's database.
    else:
        # GDAL cannot be interrupted, so it works in a thread that Ctrl-C can leave behind.
        threading.Thread(target=copy, daemon=True).start()
    # Syncing while GDAL compresses makes the last sync short.
    while not wait([done], _SYNC_SECONDS).done:
        with suppress(FileNotFoundError):
            _sync(target)
    done.result()
    _sync(target)
    return target


def _sync(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def _write_sidecar(root: Element, target: Path, with_domains: bool) -> None:
    """Adds to the .aux.xml what the TIFF did not take: unusual metadata domains, and a palette's transparency."""

    def left_out(owner: Element) -> list[Element]:
        domains = [tags for tags in owner.findall("Metadata") if tags.get("domain", "") not in _DOMAINS_ALWAYS_COPIED]
        palettes = [table for table in owner.findall("ColorTable") if any(e.get("c4") != "255" for e in table)]
        return (domains if with_domains else []) + palettes

    path = target.with_name(f"{target.name}.aux.xml")
    sidecar = fromstring(path.read_bytes()) if path.exists() else Element("PAMDataset")
    sidecar.extend(left_out(root))
    for band in root.findall("VRTRasterBand"):
        if extras := left_out(band):
            SubElement(sidecar, "PAMRasterBand", band=band.attrib["band"]).extend(extras)
    if len(sidecar):
        path.write_bytes(tostring(sidecar, encoding="utf-8", xml_declaration=False))
