"""Putting a mosaic together from its restored files. A JPEG sees its neighbours, so that the joins do not show."""

from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from oto_tf.geometry import Box
from oto_tf.inference import patchwork
from oto_tf.inference.patchwork import Patch, Sample
from oto_tf.inference.restoration import as_index

from ..detect.decision import FileDecision
from ..read.mosaics.regions import Region
from ..read.raster import Block, Raster
from .blocks import cropped, off_nodata, read_whole, restore_file, with_image


class Layer(NamedTuple):
    """A region of a mosaic.

    Attributes:
        region: Where it shows.
        file: Its file. If GDAL resamples that, it is never read, and this is the mosaic.
        decision: How it is restored. It is empty for a layer that is only another's context.
        scope: The part of the mosaic that its model sees; None if that sees the file alone.
    """

    region: Region
    file: Raster
    decision: FileDecision
    scope: Box | None = None

    @property
    def extent(self) -> Box:
        """The whole file, in the mosaic's pixels."""
        return self.file.extent.moved(*self.region.offset)

    def in_file(self, box: Box) -> Box:
        return box.moved(-self.region.offset[0], -self.region.offset[1])

    def bands_shown(self) -> tuple[int, ...] | None:
        """The mosaic's band for each image band of the file; None if it leaves one out."""
        shown = {taken: band for band, taken in self.region.bands}
        bands = self.file.image_bands
        return tuple(shown[band] for band in bands) if shown.keys() >= set(bands) else None


def composite(raster: Raster, box: Box, near: Box, layers: list[Layer]) -> Block:
    """The restored pixels of a box of a mosaic, given the layers that touch `near`, its context, from the bottom up."""
    return _Composition(raster, box, near, layers).restored()


class _Composition:
    def __init__(self, raster: Raster, box: Box, near: Box, layers: list[Layer]) -> None:
        self.raster, self.box, self.near, self.layers = raster, box, near, layers
        self.held = near & raster.extent
        self._stored: dict[Region, Block] = {}
        self.is_pasted = _is_tiled_by(raster, self.held, layers)
        self.mosaic = self._paste() if self.is_pasted else raster.read(self.held)

    def restored(self) -> Block:
        """Each value that the mosaic took from a file is swapped for the restored one."""
        mosaic, claims = cropped(self.mosaic, self.box, self.held), self._claims()
        if not claims:
            return mosaic
        result = mosaic.pixels.copy()
        for (layer, part, own), restored in zip(claims, self._restore([claim[:2] for claim in claims]), strict=True):
            shown, taken = (as_index(bands) for bands in zip(*layer.region.bands, strict=True))
            changed, where = restored.pixels[..., taken], (*part.within(self.box), shown)
            if layer.file.dtype != result.dtype and result.dtype.kind in "iu":
                changed = np.clip(changed, np.iinfo(result.dtype).min, np.iinfo(result.dtype).max)
            result[where] = changed if own is None else np.where(own, changed, result[where])
        return Block(off_nodata(self.raster, result, mosaic.pixels), mosaic.mask)

    def _read(self, layer: Layer, part: Box) -> Block:
        """A part of a layer's file, as stored."""
        held = self.near & layer.extent
        if layer.region not in self._stored:
            self._stored[layer.region] = read_whole(layer.file, layer.in_file(held))
        return cropped(self._stored[layer.region], part, held)

    def _paste(self) -> Block:
        """The common case, in which each file is decoded only once."""
        pixels = np.empty((*self.held.shape, self.raster.count), self.raster.dtype)
        for layer in self.layers:
            part, taken = layer.region.box & self.held, as_index([band for _, band in layer.region.bands])
            pixels[part.within(self.held)] = self._read(layer, part).pixels[..., taken]
        return Block(pixels, None)

    def _claims(self) -> list[tuple[Layer, Box, np.ndarray | None]]:
        """Each layer to restore, its part of the box, and which values there are its own unless all are."""
        layers = [layer for layer in self.layers if (layer.region.box & self.box).area]
        if self.is_pasted:
            return [(layer, layer.region.box & self.box, None) for layer in layers if layer.decision.restoration]
        # Layers below the lowest restored file change nothing.
        while layers and layers[0].decision.restoration is None:
            layers.pop(0)
        mosaic, claims = cropped(self.mosaic, self.box, self.held), []
        unclaimed = np.ones(mosaic.pixels.shape, bool)
        if layers and (valid := self.raster.image_of(mosaic)[1]) is not None:
            unclaimed[..., self.raster.image_bands] = valid
        for layer in reversed(layers):
            part = layer.region.box & (self.box & layer.extent if layer.region.copied else self.box)
            shown, taken = (as_index(bands) for bands in zip(*layer.region.bands, strict=True))
            where = *part.within(self.box), shown
            if not layer.region.copied:
                unclaimed[where] = False
            elif unclaimed[where].any():
                stored = self._read(layer, part)
                own = unclaimed[where] & (mosaic.pixels[where] == stored.pixels[..., taken])
                if (file_valid := layer.file.image_of(stored)[1]) is not None and file_valid.shape[2] == 1:
                    own &= file_valid
                unclaimed[where] &= ~own
                if layer.decision.restoration:
                    claims.append((layer, part, None if own.all() else own))
        return claims

    def _restore(self, parts: list[tuple[Layer, Box]]) -> list[Block]:
        """Parts of layers, in their files' bands. Those that see the same pixels go through the model together."""
        canvas = cache(self._canvas)
        images: dict[int, np.ndarray] = {}
        shared: dict[tuple[int, ...], dict[int, list[Patch]]] = {}
        for index, (layer, part) in enumerate(parts):
            if layer.scope is None or (bands := layer.bands_shown()) is None:
                continue
            own = self.near & layer.extent
            image = layer.decision.image_of(layer.file, self._read(layer, own))
            patches = partial(_patches, layer, part)
            if own & self.held == own and _same(image, _window(canvas(bands), own, self.held)):
                shared.setdefault(bands, {})[index] = patches(masked=canvas(bands)[1] is not None)
            else:
                seen = _pasted(self.near, (self.held, canvas(bands)), (own, image))
                images[index] = patchwork.restore(patches(masked=True), part, self.near, *seen)
        for bands, group in shared.items():
            together = [patch for each in group.values() for patch in each]
            restored = patchwork.restore(together, self.box, self.held, *canvas(bands))
            images |= {index: restored[parts[index][1].within(self.box)] for index in group}
        return [
            with_image(layer.file, self._read(layer, part), images[index])
            if index in images
            else restore_file(layer.file, layer.decision, layer.in_file(part))[1]
            for index, (layer, part) in enumerate(parts)
        ]

    def _canvas(self, bands: tuple[int, ...]) -> Sample:
        """These bands of the mosaic, valid where they show a file's own pixels."""
        (image, valid), covered = self.raster.image_of(self.mosaic), np.zeros((*self.held.shape, 1), bool)
        for region, *_ in self.layers:
            if dict(region.bands).keys() >= set(bands):
                covered[(region.box & self.held).within(self.held)] = region.copied
        taken = as_index([self.raster.image_bands.index(band) for band in bands])
        if valid is not None:
            covered = covered & (valid if valid.shape[2] == 1 else valid[..., taken])
        return image[..., taken], None if covered.all() else covered


def _is_tiled_by(raster: Raster, box: Box, layers: list[Layer]) -> bool:
    """Whether whole files fill a box side by side, so that GDAL would do nothing but paste them."""
    parts = [layer.region.box & box for layer in layers]
    if raster.has_mask or raster.alpha_bands or sum(part.area for part in parts) != box.area:
        return False
    covered = np.zeros(box.shape, bool)
    for layer, part in zip(layers, parts, strict=True):
        if not layer.region.opaque or len(layer.region.bands) != raster.count:
            return False
        if layer.file.dtype != raster.dtype or part & layer.extent != part:
            return False
        covered[part.within(box)] = True
    return bool(covered.all())


def _patches(layer: Layer, part: Box, masked: bool) -> list[Patch]:
    """A layer's patches, in the mosaic's pixels."""
    assert layer.scope is not None
    moved = [patch.moved(*layer.region.offset) for patch in layer.decision.patches_of(layer.file, layer.in_file(part))]
    return [each._replace(restoration=replace(each.restoration, extent=layer.scope, masked=masked)) for each in moved]


def _window(image: Sample, box: Box, held: Box) -> Sample:
    pixels, valid = image
    return pixels[box.within(held)], None if valid is None else valid[box.within(held)]


def _same(first: Sample, second: Sample) -> bool:
    masks = [np.array(True) if valid is None else valid for _, valid in (first, second)]
    return bool(np.all(masks[0] == masks[1])) and np.array_equal(first[0], second[0])


def _pasted(box: Box, *images: tuple[Box, Sample]) -> Sample:
    """Images laid over each other on an invalid background."""
    bands = max(1 if valid is None else valid.shape[2] for _, (_, valid) in images)
    example = images[0][1][0]
    result, known = np.zeros((*box.shape, example.shape[2]), example.dtype), np.zeros((*box.shape, bands), bool)
    for place, (pixels, valid) in images:
        result[place.within(box)], known[place.within(box)] = pixels, True if valid is None else valid
    return result, known
