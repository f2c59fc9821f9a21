"""The result's georeferencing and metadata, copied from the source into a VRT."""

from collections.abc import Mapping
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, fromstring, tostring

import rasterio.shutil
from affine import Affine
from rasterio.io import DatasetReader

from oto_tf import __version__
from oto_tf.geometry import Box

from ..detect.decision import MODEL_TAG
from ..read.access import no_georeferencing_warning
from ..read.raster import BITS_TAG
from ..run.job import Job
from ..run.summary import outcomes_of

# These describe how the source was stored, or values that restoring changes.
_STALE_DOMAINS = {"IMAGE_STRUCTURE", "DERIVED_SUBDATASETS", "SUBDATASETS", "rio_creation_kwds", "rio_overview"}
_STALE_KEYS = ("STATISTICS_", "TIFFTAG_MINSAMPLEVALUE", "TIFFTAG_MAXSAMPLEVALUE", "OVR_RESAMPLING_ALG")
_XMP = "xml:XMP"
_KEPT_IN_DATASET = {"SRS", "GeoTransform", "GCPList", "Metadata", "VRTRasterBand"}
_KEPT_IN_BAND = {"Description", "NoDataValue", "UnitType", "Offset", "Scale", "ColorInterp", "ColorTable", "Metadata"}
_KEPT_IN_BAND |= {"CategoryNames", "GDALRasterAttributeTable"}
# GDAL gives red, green and blue for these.
_DECODED_COLOURS = {"YCbCr_Y": "Red", "YCbCr_Cb": "Green", "YCbCr_Cr": "Blue"}


def describe(job: Job) -> Element:
    """The result's VRT, without pixels."""
    with job.raster.dataset() as dataset, rasterio.MemoryFile(ext=".vrt") as file:
        with no_georeferencing_warning():
            rasterio.shutil.copy(dataset, file.name, driver="VRT")
        root = fromstring(bytes(file.getbuffer()).decode(errors="backslashreplace"))
        domains = [_domains(dataset, number) for number in (0, *dataset.indexes)]
        bits = dataset.tags(1, ns="IMAGE_STRUCTURE").get("NBITS")

    _keep(root, _KEPT_IN_DATASET)
    root.attrib = {"rasterYSize": str(job.footprint.box.shape[0]), "rasterXSize": str(job.footprint.box.shape[1])}
    for band in root.findall("VRTRasterBand"):
        hides_nodata = band.findtext("HideNoDataValue", "0") != "0"
        _keep(band, _KEPT_IN_BAND - {"NoDataValue"} if hides_nodata else _KEPT_IN_BAND)
        band.attrib = {"dataType": band.attrib["dataType"].replace("CInt16", "CFloat32"), "band": band.attrib["band"]}
        if job.raster.driver == "NITF" and (colour := band.find("ColorInterp")) is not None:
            colour.text = _DECODED_COLOURS.get(colour.text or "", colour.text)
    domains[0][""] = _restoration_tags(job) | ({BITS_TAG: bits} if bits else {})
    for owner, own_domains in zip((root, *root.findall("VRTRasterBand")), domains, strict=True):
        for domain, tags in own_domains.items():
            _set_tags(owner, domain, tags)
    if job.footprint.box.corner != (0, 0):
        _move_origin(root, *job.footprint.box.corner)
    return root


def attach(root: Element, pixels: Path, mask: Path | None, boxes: list[Box], prefix: str = "") -> str:
    """The VRT's text, which reads `boxes` from the files and is empty elsewhere. `prefix` is their relative folder."""
    layers = [(band, pixels, band.attrib["band"]) for band in root.findall("VRTRasterBand")]
    if mask is not None:
        layers.append((SubElement(SubElement(root, "MaskBand"), "VRTRasterBand", dataType="Byte"), mask, "1"))
    for band, path, number in layers:
        for box in boxes:
            source = SubElement(band, "SimpleSource")
            SubElement(source, "SourceFilename", relativeToVRT="1").text = prefix + path.name
            SubElement(source, "SourceBand").text = number
            place = dict(zip(("yOff", "xOff", "ySize", "xSize"), map(str, (*box.corner, *box.shape)), strict=True))
            SubElement(source, "SrcRect", place)
            SubElement(source, "DstRect", place)
    return tostring(root, encoding="unicode")


def _restoration_tags(job: Job) -> dict[str, str]:
    if not job.models:
        return {}
    codecs = list(dict.fromkeys(outcome.codec or "" for outcome in outcomes_of(job) if outcome.model))
    return {
        MODEL_TAG: "; ".join(model.card.name for model in job.models),
        "OTO_MODEL_VERSION": "; ".join(str(m.card.provenance.get("version", m.digest)) for m in job.models),
        "OTO_CODEC": "; ".join(codecs[:16]),
        "OTO_VERSION": __version__,
    }


def _domains(dataset: DatasetReader, band: int) -> dict[str, dict[str, str]]:
    """The tags that GDAL does not copy by itself, of the dataset (0) or a band."""
    names = [name for name in dataset.tag_namespaces(band) if name not in _STALE_DOMAINS]
    domains = {name: dataset.tags(band, ns=name) for name in names if not name.startswith(("xml:", "json:"))}
    if _XMP in names and (packet := dataset.tags(band, ns=_XMP).get(_XMP)):
        # GDAL joins a key and its value with "=". So the packet passes unparsed, with its own prefixes.
        key, _, value = packet.partition("=")
        domains[_XMP] = {key: value}
    return domains


def _keep(parent: Element, tags: set[str]) -> None:
    parent[:] = [child for child in parent if child.tag in tags and child.get("domain") not in _STALE_DOMAINS]
    for metadata in parent.findall("Metadata"):
        metadata[:] = [item for item in metadata if not item.get("key", "").startswith(_STALE_KEYS)]


def _set_tags(root: Element, domain: str, tags: Mapping[str, str]) -> None:
    found = (element for element in root.findall("Metadata") if element.get("domain", "") == domain)
    if (metadata := next(found, None)) is None:
        metadata = SubElement(root, "Metadata", domain=domain)
    metadata[:] = [item for item in metadata if item.get("key") not in tags]
    for key, value in tags.items():
        SubElement(metadata, "MDI", key=key).text = value


def _move_origin(root: Element, top: int, left: int) -> None:
    """Keeps every kind of georeferencing true after a crop."""
    for element in root.findall("GeoTransform"):
        transform = Affine.from_gdal(*map(float, (element.text or "").split(","))) @ Affine.translation(left, top)
        element.text = ", ".join(map(repr, transform.to_gdal()))
    for point in root.iter("GCP"):
        for key, shift in (("Line", top), ("Pixel", left)):
            point.set(key, repr(float(point.attrib[key]) - shift))
    for key, shift in (("LINE_OFF", top), ("SAMP_OFF", left)):
        for item in root.findall(f"Metadata[@domain='RPC']/MDI[@key='{key}']"):
            item.text = repr(float((item.text or "0").split()[0]) - shift)
