"""Preparing a source: every file that the result needs is checked and examined before any chunk is restored."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from oto_tf.codecs import Codec
from oto_tf.geometry import Box
from oto_tf.inference.models import Model, ModelLike
from oto_tf.inference.restoration import reach

from ..detect.decision import CONTRADICTED, FileDecision
from ..errors import SourceError
from ..read import handles
from ..read.access import settings
from ..read.mosaics.regions import Region
from ..read.raster import Block, Raster
from ..read.sources.listing import Sources
from .blocks import check_end
from .footprint import Footprint
from .source import RestoredSource

_ROWS_AT_ONCE = 128  # Between them, other threads get to read.


@dataclass(frozen=True, eq=False)
class Job:
    """A source, the part of it that is written, and the decision for each region in that part."""

    source: RestoredSource
    footprint: Footprint
    decisions: dict[Region, FileDecision]

    @property
    def raster(self) -> Raster:
        return self.source.raster

    @cached_property
    def files(self) -> list[Raster]:
        return list(dict.fromkeys([self.raster, *map(self.source.file_of, self.decisions)]))

    @cached_property
    def models(self) -> list[Model]:
        return list(dict.fromkeys(each.restoration.model for each in self.decisions.values() if each.restoration))

    def restore(self, chunk: Box) -> Block:
        if chunk.corner == self.footprint.box.corner:
            check_end(self.raster, self.footprint.box)  # Or each thread would, as it reaches the last row.
        return self.footprint.mask(self.source.read(chunk), chunk)

    def decode_ahead(self, chunk: Box) -> None:
        """Gets a stream's next row of chunks into GDAL's cache. One thread decodes it, and all would wait for that."""
        if self.raster.is_stream and chunk.left == self.footprint.box.left:
            top = max(chunk.top - max(map(reach, self.models), default=0), 0)
            for rows in Box(top, 0, chunk.bottom, 1).tiles(_ROWS_AT_ONCE, 1):
                self.raster.read(rows)


def prepare(name: Sources, model: ModelLike = "fast", codec: Codec | str | None = None, aoi: Any = None) -> Job:
    """Opens a source and examines its files inside the area of interest. The arguments are those of `restore`."""
    source = RestoredSource.open(name, model, codec)
    raster, footprint = source.raster, Footprint(source.raster, aoi)
    decisions, failures = {}, []
    with handles.cache_of(raster.cache_for(0)), settings():
        for region in source.regions_in(footprint.box.grown(source.reach)):
            if region.name and footprint.touches(region.box.grown(source.reach)):
                try:
                    source.file_of(region)
                    if (region.box & footprint.box).area and footprint.touches(region.box):
                        decisions[region] = source.decision(region)
                except SourceError as error:
                    failures.append(error)
    if failures and raster.is_mosaic:
        raise SourceError(f"{raster.label} has {len(failures)} unusable source(s). The first: {failures[0]}")
    if failures:
        raise failures[0]
    if {each.reason for each in decisions.values()} == {CONTRADICTED}:
        raise SourceError(f"{raster.label} cannot be {source.codec}: the pixels of each of its sources contradict it.")
    return Job(source, footprint, decisions)
