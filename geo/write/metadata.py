"""The result's georeferencing and metadata, copied from the source. Every format is written from this."""

import base64
import re
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement

import rasterio.shutil
from affine import Affine
from rasterio.io import DatasetReader

from oto_tf import __version__
from oto_tf.geometry import Box

from ..detect import mark
from ..detect.headers import detect
from ..read.access import no_georeferencing_warning
from ..read.metadata.embedded import embedded_in
from ..read.metadata.tiff_directory import EXIF, Directory, serialise
from ..read.opening import open_raster
from ..read.prj import crs_of
from ..read.raster import BITS_TAG
from ..run.job import Job
from ..run.summary import outcomes_of
from . import gdal_xml

# These describe how the source was stored, or values that restoring changes.
_STALE_DOMAINS = {"IMAGE_STRUCTURE", "DERIVED_SUBDATASETS", "SUBDATASETS", "rio_creation_kwds", "rio_overview"}
_STALE_DOMAINS |= {"xml:VRT"}
_STALE_KEYS = ("STATISTICS_", "TIFFTAG_MINSAMPLEVALUE", "TIFFTAG_MAXSAMPLEVALUE", "OVR_RESAMPLING_ALG", mark.CODING_TAG)
_DOCUMENTS = ("xml:", "json:")
# GDAL nests a document in the VRT, well-formed or not. Its text is taken from the dataset instead.
_PARSED_DOCUMENT = re.compile(rb'^( +)<Metadata domain="xml:[^>]*[^/]>$.*?^\1</Metadata>', re.DOTALL | re.MULTILINE)
_SLOW_TO_DECODE = ("JP2OpenJPEG", "JPEG", "NITF")
_EXIF_SIZE = (0xA002, 0xA003)
_KEPT_IN_DATASET = {"SRS", "GeoTransform", "GCPList", "Metadata", "VRTRasterBand"}
_KEPT_IN_BAND = {"Description", "NoDataValue", "UnitType", "Offset", "Scale", "ColorInterp", "ColorTable", "Metadata"}
_KEPT_IN_BAND |= {"CategoryNames", "GDALRasterAttributeTable"}
# GDAL gives red, green and blue for these.
_DECODED_COLOURS = {"YCbCr_Y": "Red", "YCbCr_Cb": "Green", "YCbCr_Cr": "Blue"}


@dataclass(frozen=True)
class Layout:
    """All of a result but its pixels.

    Attributes:
        vrt: What GDAL can express, as a VRT without sources.
        tiff_tags: What it cannot: EXIF, GPS and the other tags that describe a picture.
        not_kept: What the source holds and no format does, as nouns.
        in_sidecars: The part of `not_kept` that lies in files beside the source.
        whole_file: The source, if it is a local file and all of it is written.
        mirrored: Whether the result takes its source's place in a copy of a folder, beside the same sidecars.
        filled: How many pixels the VRT's sources cover, once it has them.
    """

    vrt: Element
    tiff_tags: Directory
    not_kept: list[str]
    in_sidecars: list[str]
    whole_file: Path | None = None
    mirrored: bool = False
    filled: int = 0

    @property
    def mark(self) -> str:
        items = (item for tags in self.vrt.findall("Metadata") if not tags.get("domain") for item in tags)
        return mark.text_of({item.attrib["key"]: item.text or "" for item in items})

    @property
    def exif(self) -> bytes:
        return b"II*\0\x08\0\0\0" + serialise(self.tiff_tags, 8, is_big=False) if self.tiff_tags else b""

    @property
    def xmp(self) -> bytes:
        return self.vrt.findtext("Metadata[@domain='xml:XMP']", "").strip().encode()

    @property
    def icc(self) -> bytes:
        profile = self.vrt.findtext("Metadata[@domain='COLOR_PROFILE']/MDI[@key='SOURCE_ICC_PROFILE']", "")
        return base64.b64decode(profile)


def describe(job: Job, origin_tags: Mapping[str, str], mirrored: bool = False) -> Layout:
    embedded = embedded_in(job.raster)
    if job.footprint.box != job.raster.extent and isinstance(exif := embedded.tags.get(EXIF), dict):
        embedded.tags[EXIF] = {tag: value for tag, value in exif.items() if tag not in _EXIF_SIZE}
    whole_file = Path(job.raster.name) if job.raster.stamp and job.footprint.area is None else None
    return Layout(
        _vrt_of(job, origin_tags), embedded.tags, embedded.not_kept, embedded.in_sidecars, whole_file, mirrored
    )


def _vrt_of(job: Job, origin_tags: Mapping[str, str]) -> Element:
    raster = job.raster
    # Copying to a VRT drops a dataset's cached blocks, which examining it has just decoded.
    opened = open_raster(raster.name, dict(raster.options)) if raster.driver in _SLOW_TO_DECODE else raster.dataset()
    with opened as dataset:
        root = gdal_xml.parse(_PARSED_DOCUMENT.sub(b"", _as_vrt(dataset)))
        domains = [_domains(dataset, number) for number in (0, *dataset.indexes)]
        # A lossy result of ours stays marked in another format.
        earlier = {} if job.models else mark.tags_in(detect(dataset).mark)
        bits = dataset.tags(1, ns="IMAGE_STRUCTURE").get("NBITS")
        if not root.findtext("SRS") and (crs := crs_of(dataset)):
            SubElement(root, "SRS").text = crs.to_wkt()

    _keep(root, _KEPT_IN_DATASET)
    root.attrib = {"rasterYSize": str(job.footprint.box.shape[0]), "rasterXSize": str(job.footprint.box.shape[1])}
    for band in root.findall("VRTRasterBand"):
        hides_nodata = band.findtext("HideNoDataValue", "0") != "0"
        _keep(band, _KEPT_IN_BAND - {"NoDataValue"} if hides_nodata else _KEPT_IN_BAND)
        band.attrib = {"dataType": band.attrib["dataType"].replace("CInt16", "CFloat32"), "band": band.attrib["band"]}
        if job.raster.driver == "NITF" and (colour := band.find("ColorInterp")) is not None:
            colour.text = _DECODED_COLOURS.get(colour.text or "", colour.text)
    domains[0][""] = {**earlier, **_restoration_tags(job), **origin_tags, **({BITS_TAG: bits} if bits else {})}
    for owner, own_domains in zip((root, *root.findall("VRTRasterBand")), domains, strict=True):
        for domain, tags in own_domains.items():
            if domain.startswith(_DOCUMENTS):
                _set_document(owner, domain, tags.get(domain, ""))
            else:
                set_tags(owner, domain, tags)
    if job.footprint.box.corner != (0, 0):
        _move_origin(root, *job.footprint.box.corner)
    return root


def _as_vrt(dataset: DatasetReader) -> bytes:
    if dataset.driver == "VRT":  # A copy would be opened, and would not find its relative sources.
        return dataset.tags(ns="xml:VRT")["xml:VRT"].encode()
    with rasterio.MemoryFile(ext=".vrt") as file, no_georeferencing_warning():
        rasterio.shutil.copy(dataset, file.name, driver="VRT", COPY_SRC_MDD="YES")
        return bytes(file.getbuffer())


def attach(root: Element, pixels: str, mask: str | None, boxes: list[Box], relative: bool = False) -> Element:
    """A copy of a layout's VRT that reads `boxes` from the files, and is empty elsewhere."""
    root = deepcopy(root)
    layers = [(band, pixels, band.attrib["band"]) for band in root.findall("VRTRasterBand")]
    if mask is not None:
        layers.append((SubElement(SubElement(root, "MaskBand"), "VRTRasterBand", dataType="Byte"), mask, "1"))
    for band, path, number in layers:
        for box in boxes:
            source = SubElement(band, "SimpleSource")
            SubElement(source, "SourceFilename", relativeToVRT=str(int(relative))).text = path
            SubElement(source, "SourceBand").text = number
            place = dict(zip(("yOff", "xOff", "ySize", "xSize"), map(str, (*box.corner, *box.shape)), strict=True))
            SubElement(source, "SrcRect", place)
            SubElement(source, "DstRect", place)
    return root


def _restoration_tags(job: Job) -> dict[str, str]:
    if not job.models:
        return {}
    codecs = list(dict.fromkeys(outcome.codec or "" for outcome in outcomes_of(job) if outcome.model))
    return {
        mark.MODEL_TAG: "; ".join(model.card.name for model in job.models),
        "OTO_MODEL_VERSION": "; ".join(str(m.card.provenance.get("version", m.digest)) for m in job.models),
        "OTO_CODEC": "; ".join(codecs[:16]),
        "OTO_VERSION": __version__,
    }


def tag_domains(dataset: DatasetReader) -> tuple[set[str], bool]:
    """The named domains that a result takes from a dataset and its bands, and whether a band has plain tags."""
    names = {name for band in (0, *dataset.indexes) for name in _domains(dataset, band)}
    return names, any(not key.startswith(_STALE_KEYS) for band in dataset.indexes for key in dataset.tags(band))


def _domains(dataset: DatasetReader, band: int) -> dict[str, dict[str, str]]:
    """The tags that GDAL does not copy by itself, of the dataset (0) or a band."""
    names = [name for name in dataset.tag_namespaces(band) if name not in _STALE_DOMAINS]
    return {name: _tags(dataset, band, name) for name in names}


def _tags(dataset: DatasetReader, band: int, domain: str) -> dict[str, str]:
    """A domain's tags. One that holds a document has it under the domain's own name."""
    tags = dataset.tags(band, ns=domain)
    if domain.startswith("json:") and domain not in tags:  # rasterio has split it into a key and a value.
        return {domain: "".join(f"{key}: {value}" for key, value in tags.items())}
    return tags


def _keep(parent: Element, tags: set[str]) -> None:
    parent[:] = [child for child in parent if child.tag in tags and child.get("domain") not in _STALE_DOMAINS]
    for metadata in parent.findall("Metadata"):
        metadata[:] = [item for item in metadata if not item.get("key", "").startswith(_STALE_KEYS)]


def set_tags(root: Element, domain: str, tags: Mapping[str, str]) -> None:
    found = (element for element in root.findall("Metadata") if element.get("domain", "") == domain)
    if (metadata := next(found, None)) is None:
        metadata = SubElement(root, "Metadata", domain=domain)
    metadata[:] = [item for item in metadata if item.get("key") not in tags]
    for key, value in tags.items():
        SubElement(metadata, "MDI", key=key).text = value


def _set_document(owner: Element, domain: str, text: str) -> None:
    if not text:
        return
    owner[:] = [child for child in owner if child.get("domain") != domain]
    # In this format GDAL takes any text as it is, so XML keeps its own prefixes and spacing.
    SubElement(owner, "Metadata", domain=domain, format="json").text = text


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
