"""The files in which GIS programs look for a plain picture's georeferencing, tags and mask."""

from copy import deepcopy
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement

from affine import Affine

from .. import gdal_copy, gdal_xml, metadata
from ..destination import world_file

# The picture holds these itself.
_OWN_DOMAINS, _OWN_KEYS = ("xml:XMP", "COLOR_PROFILE"), ("OTO_", "EXIF_", "COMMENT")
_PER_DATASET = "2"


def write_georeferencing(root: Element, picture: Path, own: tuple[str, ...] = ()) -> None:
    """Writes a world file, and an .aux.xml unless it would add nothing. The picture holds the band elements `own`."""
    sidecar, path = Element("PAMDataset"), Path(f"{picture}.aux.xml")
    for child in root:
        if child.tag == "VRTRasterBand":
            if kept := [each for each in child if each.tag not in ("SimpleSource", "ColorInterp", *own)]:
                SubElement(sidecar, "PAMRasterBand", band=child.attrib["band"]).extend(kept)
        elif child.tag != "MaskBand" and child.get("domain") not in _OWN_DOMAINS:
            sidecar.append(child)
    path.unlink(missing_ok=True)
    if any((each.text or "").strip() and not each.get("key", "").startswith(_OWN_KEYS) for each in sidecar.iter()) or (
        sidecar.find("GCPList") is not None
    ):
        path.write_bytes(gdal_xml.text_of(sidecar).encode())
    if (text := root.findtext("GeoTransform")) and (world := world_file(picture)):
        centres = Affine.from_gdal(*map(float, text.split(","))) @ Affine.translation(0.5, 0.5)
        world.write_text("".join(f"{value!r}\n" for column in centres.column_vectors for value in column))


def write_mask(root: Element, picture: Path) -> None:
    if (band := root.find("MaskBand/VRTRasterBand")) is not None:
        mask = Element("VRTDataset", root.attrib)
        mask.append(deepcopy(band))
        numbers = (each.attrib["band"] for each in root.findall("VRTRasterBand"))
        metadata.set_tags(mask, "", {f"INTERNAL_MASK_FLAGS_{number}": _PER_DATASET for number in numbers})
        options = {"TILED": "YES", "COMPRESS": "DEFLATE", "BIGTIFF": "IF_SAFER"}
        gdal_copy.copy(mask, Path(f"{picture}.msk"), "GTiff", options)
