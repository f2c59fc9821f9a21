"""Restoring before GDAL warps, resamples or rescales: a mosaic is read with its sources swapped for restored ones."""

import uuid
from collections.abc import Callable
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cache, partial
from xml.etree.ElementTree import Element

import numpy as np
import rasterio
from rasterio.enums import ColorInterp

from oto_tf.geometry import Box

from ..read import handles
from ..read.access import no_georeferencing_warning, settings
from ..read.documents import Document
from ..read.hooks.computed_files import computed_file
from ..read.mosaics import tile_index, vrt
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
    """A mosaic whose sources can be swapped. Each read opens a copy with those it needs, so reads overlap."""

    def __init__(self, raster: Raster) -> None:
        self._mosaic = _TileIndex(raster) if raster.driver == "GTI" else _Vrt(raster)
        self._edges = np.array([source.box for source in self._mosaic.sources], "int64").reshape(-1, 4).T
        self._tiffs: dict[Region, VirtualTiff | None] = {}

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
            name_of = cache(lambda tiff: stack.enter_context(computed_file(tiff)))
            needed: dict[int, str | None] = {}
            for at in np.flatnonzero(hits).tolist():
                source, tiff = self._mosaic.sources[at], None
                if source.restorable and any((source.box & region.box).area for region in regions):
                    file = Region(source.name, Box(0, 0, 0, 0), nodata=source.nodata, options=source.file_options)
                    if file not in self._tiffs:
                        self._tiffs.setdefault(file, restored(file))
                    tiff = self._tiffs[file]
                needed[at] = name_of(tiff) if tiff else None
            copy = Document.of(self._mosaic.with_only(needed), raster.label, [], uuid.uuid4())
            stack.callback(handles.forget, copy)
            with settings(one_thread=True, **_BY_BLOCKS):
                return replace(raster, name=copy, stamp=None, options=self._mosaic.options).read(box)


class _TileIndex:
    options = ()

    def __init__(self, raster: Raster) -> None:
        self._raster, self.sources = raster, tile_index.list_tiles(raster)

    def with_only(self, names: dict[int, str | None]) -> Element:
        """Its XML with the sources of these numbers, each under the name given for it, if any."""
        tiles = [replace(self.sources[at], name=name or self.sources[at].name) for at, name in names.items()]
        return tile_index.with_tiles(self._raster, tiles)


class _Vrt:
    def __init__(self, raster: Raster) -> None:
        self._root = vrt.document(raster)
        self._inputs = list(vrt.inputs(self._root))
        self._elements = {element for _, element in self._inputs}
        masks = set(self._root.iterfind(".//MaskBand/VRTRasterBand"))
        self.sources = []
        for parent, element in self._inputs:
            source = vrt.input_of(element, raster)
            self.sources.append(replace(source, copied=False, redirected=False) if parent in masks else source)
            if element.tag == "GDALWarpOptions" and parent is self._root:
                make_seamless(self._root, Raster.open(source.name, options=source.options))
        self.options = vrt.relative_to(raster)

    def with_only(self, names: dict[int, str | None]) -> Element:
        children: dict[Element, list[Element]] = {}
        for at, name in names.items():
            parent, element = self._inputs[at]
            children.setdefault(parent, []).append(_pointed_at(element, self.sources[at], name) if name else element)
        return self._copy(self._root, children)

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
