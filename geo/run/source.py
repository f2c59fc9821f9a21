"""The restored pixels of a source. Files, lazy arrays, chips and clusters all read them through this module."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from oto_tf.codecs import JPEG, Codec, parse
from oto_tf.geometry import Box, hull
from oto_tf.inference.models import Model, ModelLike, choose, resolve
from oto_tf.inference.restoration import reach

from ..detect.decision import FileDecision, examine
from ..read import handles
from ..read.access import is_remote
from ..read.mosaics.finding import RESAMPLED, find_regions, locate
from ..read.mosaics.regions import Region
from ..read.random_access import with_random_access
from ..read.raster import Block, Raster
from ..read.sources.joining import joined
from ..read.sources.listing import Sources
from .blocks import restore_file
from .compositing import Layer, composite
from .redirection import Redirection, restored_tiff
from .virtual_tiff import VirtualTiff


@dataclass(frozen=True)
class RestoredSource:
    """A source that is restored as it is read. It can be pickled, and examines each file when it is first needed.

    Attributes:
        raster: The source.
        regions: The files behind it, from the bottom layer up.
        codec: A codec that overrides detection.
        model: A size, or the model to use.
    """

    raster: Raster
    regions: tuple[Region, ...]
    codec: Codec | None
    model: Model | str
    _files: dict[Region, Raster] = field(default_factory=dict, compare=False, repr=False)
    _decisions: dict[Raster, FileDecision] = field(default_factory=dict, compare=False, repr=False)
    _located: dict[Region, list[Region]] = field(default_factory=dict, compare=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        # The caches are pickled too. They are copied first, because other threads may be adding to them.
        caches = dict(self._files), dict(self._decisions), dict(self._located)
        return type(self), (self.raster, self.regions, self.codec, self.model, *caches)

    @classmethod
    def open(cls, source: Sources, model: ModelLike = "fast", codec: Codec | str | None = None) -> RestoredSource:
        given, raster = None if codec is None else parse(codec), Raster.open(joined(source))
        return cls(raster, tuple(find_regions(raster)), given, resolve(model))

    def regions_in(self, box: Box) -> list[Region]:
        top, left, bottom, right = self._region_edges
        hits = (top < box.bottom) & (bottom > box.top) & (left < box.right) & (right > box.left)
        return [part for at in np.flatnonzero(hits) for part in self._parts(self.regions[at]) if (part.box & box).area]

    def narrowed(self, box: Box) -> RestoredSource:
        """The same source with only the regions that one box needs, which is cheap to send to a worker."""
        around = hull([box.grown(self.reach), *(region.box.grown(1) for region in self.regions_in(box))])
        return RestoredSource(self.raster, tuple(self.regions_in(around)), self.codec, self.model)

    @cached_property
    def reach(self) -> int:
        """How far from a box the files of a mosaic may lie that are its context."""
        if len(self.regions) < 2 and all(region.located for region in self.regions):
            return 0
        return reach(choose(self.model, JPEG()) if isinstance(self.model, str) else self.model)

    def file_of(self, region: Region) -> Raster:
        if region.name == self.raster.name:
            return self.raster
        if region not in self._files:
            file = Raster.open(region.name, in_mosaic=True, options=region.options)
            self._files[region] = file if region.nodata is None else replace(file, nodata=(region.nodata,) * file.count)
        return self._files[region]

    def decision(self, region: Region) -> FileDecision:
        if not region.restorable:
            return FileDecision(reason=RESAMPLED)
        if (file := self.file_of(region)) not in self._decisions:
            self._decisions[file] = examine(file, self.codec, self.model)
        return self._decisions[file]

    def read(self, box: Box) -> Block:
        """The restored pixels of a box, with the source's mask. It may be called from several threads."""
        with handles.cache_of(self.raster.cache_for(box.shape[0])):
            if not self.raster.is_mosaic:
                return restore_file(self.raster, self.decision(Region.whole(self.raster)), box)[1]
            shown = {region: self._layer(region, box) for region in self.regions_in(box)}
            near = box.grown(self.reach) if any(layer.scope for layer in shown.values()) else box
            layers = [
                shown.get(each) or Layer(each, self._file(each), FileDecision()) for each in self.regions_in(near)
            ]
            traced = any(is_remote(region.name) and self.file_of(region).traced for region, *_ in layers)
            raster = self._composed(replace(self.raster, traced=True) if traced else self.raster, near)
            return composite(raster, box, near, layers)

    @property
    def is_left_alone(self) -> bool:
        """Whether it is one file with nothing to restore. To tell that of a mosaic would take opening all its files."""
        return not self.raster.is_mosaic and self.decision(Region.whole(self.raster)).restoration is None

    def _composed(self, raster: Raster, box: Box) -> Raster:
        """The mosaic as GDAL is to compose it in a box: from restored files, where it changes their pixels."""
        if regions := [region for region in self.regions_in(box.grown(1)) if region.redirected]:
            return self._redirection.applied(raster, regions, self._restored_input)
        return raster

    def _restored_input(self, named: Region) -> VirtualTiff | None:
        raster = Raster.open(named.name, options=named.options)
        file = raster if named.nodata is None else replace(raster, nodata=(named.nodata,) * raster.count)
        file = file if raster.is_mosaic else self.file_of(named)
        source = RestoredSource(file, tuple(find_regions(file)), self.codec, self.model, {}, self._decisions)
        if source.is_left_alone:
            return None
        return restored_tiff(raster, replace(source, raster=with_random_access(file)).read)

    @cached_property
    def _redirection(self) -> Redirection:
        return Redirection(self.raster)

    def _parts(self, region: Region) -> list[Region]:
        if region.located:
            return [region]
        if region not in self._located:
            self._located[region] = locate(self.raster, region)
        return self._located[region]

    def _file(self, region: Region) -> Raster:
        return self.file_of(region) if region.copied else self.raster

    def _layer(self, region: Region, box: Box) -> Layer:
        layer = Layer(region, self._file(region), self.decision(region) if region.copied else FileDecision())
        # A wavelet codec leaves no step at a file's edge that its model would know.
        if (
            layer.decision.restoration
            and isinstance(layer.decision.codec, JPEG)
            and layer.file.dtype == self.raster.dtype
        ):
            return layer._replace(scope=self._scope(layer.extent, box.grown(self.reach)))
        return layer

    def _scope(self, file: Box, near: Box) -> Box | None:
        """A file's extent, carried on to the mosaic's edge on each side where another file adjoins it.

        Sides beyond `near` cannot matter, and their neighbours are not opened. None if no nearer side is adjoined.
        """
        top, left, bottom, right = file
        rims = (
            Box(top - 1, left, top, right),
            Box(top, left - 1, bottom, left),
            Box(bottom, left, bottom + 1, right),
            Box(top, right, bottom, right + 1),
        )
        adjoined = {rim: any(each.copied for each in self.regions_in(rim)) for rim in rims if (rim & near).area}
        sides = zip(rims, file, hull([file, self.raster.extent]), strict=True)
        scope = Box(*(far if adjoined.get(rim, True) else own for rim, own, far in sides))
        return scope if any(adjoined.values()) else None

    @cached_property
    def _region_edges(self) -> np.ndarray:
        return np.array([region.box for region in self.regions], "int64").reshape(-1, 4).T.copy()
