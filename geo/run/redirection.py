"""Restoring before GDAL warps, resamples or rescales: a VRT is read with its sources swapped for restored ones."""

import os
import posixpath
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from xml.etree.ElementTree import Element

import numpy as np
import rasterio
from rasterio.enums import ColorInterp

from oto_tf.geometry import Box

from ..read import handles
from ..read.access import is_virtual, no_georeferencing_warning, settings
from ..read.documents import Document
from ..read.hooks.computed_files import computed_file
from ..read.mosaics import vrt
from ..read.mosaics.regions import Region
from ..read.mosaics.warping import make_seamless
from ..read.overviews import scaled_mask
from ..read.prj import crs_of
from ..read.raster import Block, Raster
from .virtual_tiff import Level, VirtualTiff

Reader = Callable[[Box], Block]
# Whole requests would be warped with approximations that depend on the request, where blocks are always the same.
_BY_BLOCKS = {"GDAL_VRT_WARP_USE_DATASET_RASTERIO": "NO"}


def restored_tiff(raster: Raster, read: Reader) -> VirtualTiff:
    """A raster as a TIFF of the pixels that `read` gives. It has no overviews, so GDAL resamples those pixels."""
    with raster.dataset() as source, rasterio.MemoryFile() as file, no_georeferencing_warning():
        points, points_crs = source.gcps
        place = (
            {"gcps": points, "crs": points_crs} if points else {"transform": source.transform, "crs": crs_of(source)}
        )
        nodata = source.nodata if len(set(map(repr, source.nodatavals))) == 1 else None
        with file.open(
            "GTiff", 1, 1, raster.count, dtype=raster.dtype, nodata=nodata, photometric="MINISBLACK", **place
        ) as template:
            template.colorinterp, template.scales, template.offsets = raster.colours, source.scales, source.offsets
            if raster.colours == (ColorInterp.palette,):
                template.write_colormap(1, source.colormap(1))
        tags = bytes(file.getbuffer())
    level = Level(raster.shape, lambda box: read(box).pixels, partial(scaled_mask, raster, raster.shape))
    return VirtualTiff(raster, tags, [level])


class Redirection:
    """A VRT whose sources can be swapped. Each read opens a copy with the sources that it needs, so reads overlap."""

    def __init__(self, raster: Raster) -> None:
        self._root = vrt.document(raster)
        self._inputs = [(parent, each, vrt.input_of(each, raster)) for parent, each in vrt.inputs(self._root)]
        self._edges = np.array([region.box for _, _, region in self._inputs], "int64").reshape(-1, 4).T
        self._elements = {element for _, element, _ in self._inputs}
        self._masks = set(self._root.iterfind(".//MaskBand/VRTRasterBand"))
        self._tiffs: dict[Region, VirtualTiff | None] = {}
        for options in self._root.iterfind("GDALWarpOptions"):
            source = vrt.input_of(options, raster)
            make_seamless(self._root, Raster.open(source.name, options=source.options))
        folder = posixpath.dirname(raster.name if is_virtual(raster.name) else os.path.realpath(raster.name))
        self._options = (("ROOT_PATH", folder),)

    def applied(
        self, raster: Raster, regions: list[Region], restored: Callable[[Region], VirtualTiff | None]
    ) -> Raster:
        """The raster, reading what `restored` gives for each source in these regions; None keeps a source."""
        properties = {name: getattr(raster, name) for name in Raster.__dataclass_fields__}
        return _Redirected(**properties, reader=partial(self._read, raster, regions, restored))

    def _read(
        self, raster: Raster, regions: list[Region], restored: Callable[[Region], VirtualTiff | None], box: Box
    ) -> Block:
        (top, left, bottom, right), near = self._edges, box.grown(1)
        hits = (top < near.bottom) & (bottom > near.top) & (left < near.right) & (right > near.left)
        with ExitStack() as stack:
            names: dict[VirtualTiff, str] = {}
            children: dict[Element, list[Element]] = {}
            for parent, element, source in (self._inputs[at] for at in np.flatnonzero(hits)):
                is_imagery = parent not in self._masks and (source.copied or source.redirected)
                if is_imagery and any((source.box & region.box).area for region in regions):
                    file = Region(source.name, Box(0, 0, 0, 0), nodata=source.nodata, options=source.file_options)
                    if file not in self._tiffs:
                        self._tiffs.setdefault(file, restored(file))
                    if tiff := self._tiffs[file]:
                        if tiff not in names:
                            names[tiff] = stack.enter_context(computed_file(tiff))
                        element = _pointed_at(element, source, names[tiff])
                children.setdefault(parent, []).append(element)
            copy = Document.of(self._copy(self._root, children), raster.label, [], uuid.uuid4())
            stack.callback(handles.forget, copy)
            with settings(one_thread=True, **_BY_BLOCKS):
                return replace(raster, name=copy, stamp=None, options=self._options).read(box)

    def _copy(self, element: Element, children: dict[Element, list[Element]]) -> Element:
        """The tree with these sources in place of its own."""
        copy = Element(element.tag, element.attrib)
        copy.text = element.text
        kept = (each for each in element if each not in self._elements and each.tag != "Overview")
        copy.extend([*(self._copy(each, children) for each in kept), *children.get(element, ())])
        return copy


@dataclass(frozen=True, repr=False)
class _Redirected(Raster):
    reader: Reader = field(kw_only=True)

    def read(self, box: Box) -> Block:
        return self.reader(box)


def _pointed_at(element: Element, source: Region, name: str) -> Element:
    if source.options != source.file_options:
        # In place of the file's overview comes the average, which a restored file would have there.
        height, width = Raster.open(source.name, in_mosaic=True, options=source.options).shape
        name = f"vrt://{name}?outsize={width},{height}&r=average"
    element = deepcopy(element)
    element[:] = [child for child in element if child.tag not in ("OpenOptions", "SourceProperties")]
    file = vrt.file_element(element)
    assert file is not None
    file.text, file.attrib = name, {"relativeToVRT": "0"}
    return element
