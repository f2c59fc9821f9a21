"""One source's work, planned and costed before any of it is done."""

import hashlib
import json
import math
import os
import posixpath
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from oto_tf import __version__
from oto_tf.codecs import Codec
from oto_tf.inference.models import LocalModel, Model
from oto_tf.inference.restoration import chunk_side

from ...geometry import Box
from ..detect.decision import MODEL_TAG, Decision
from ..errors import SourceError
from ..limits import MAX_CHUNK
from ..read import handles
from ..read.access import is_virtual, open_bytes, settings
from ..read.mosaic import Region
from ..read.raster import SWATH, Block, Raster, stamp_of
from ..redaction import public_name
from .plan import TILE_MULTIPLE, Plan
from .source import RestoredSource

if TYPE_CHECKING:
    from ..read.area import Area

_COPYING_CHUNK = 1024
# A light network on few bands has the memory for larger chunks, on which less is spent on halos.
_LIGHT_CHUNK, _LIGHT_COST, _LIGHT_PIXEL_BYTES = 1280, 40_000, 8
_CHUNK_SIZE = "chunk size"
_REMOTE_SAMPLE = 2**14


@dataclass(frozen=True)
class Outcome:
    """What happens to a group of a source's files.

    Attributes:
        codec: The SPEC of their codec; None if no lossy one was found.
        basis: What shows it: "header", "pixels", "given" or "model".
        model: The name of the model that restores them; None if they are left as they are.
        reason: Why they are left as they are.
        files: How many there are.
        pixels: How many pixels of the result they cover.
    """

    codec: str | None
    basis: str | None
    model: str | None
    reason: str | None
    files: int
    pixels: int


class Job:
    """A source whose files have all been checked and examined, cut into chunks."""

    def __init__(
        self,
        source: str | os.PathLike[str],
        model: Any = "fast",
        codec: Codec | str | None = None,
        aoi: Any = None,
        chunk: int | None = None,
    ) -> None:
        self.source = RestoredSource.open(source, model, codec)
        self.raster = raster = self.source.raster
        self.area: Area | None = None
        if aoi is not None:
            from ..read import area

            self.area = area.Area(aoi, raster)
        self.box = self.area.box if self.area else raster.extent
        with handles.cache_of(raster.cache_for(0)), settings():
            self.decisions = self._examine()
        self.plan = self._plan_for(self._default_side() if chunk is None else chunk)

    @cached_property
    def _files(self) -> list[Raster]:
        return list(dict.fromkeys([self.raster, *map(self.source.file_of, self.decisions)]))

    @cached_property
    def _swaths(self) -> tuple[int, int]:
        """The width that chunks are shaped for, and that in which they are taken."""
        # A file that is decoded in whole rows should not be started again for each swath.
        rows = max([SWATH, *(file.swath for file in self._files if file.sequential)])
        return rows, max(file.swath for file in self._files)

    def _plan_for(self, side: int) -> Plan:
        return Plan.cover(self.box, side, self._swaths[0]).in_swaths_of(self._swaths[1])

    def adopt_chunks(self, earlier: Mapping[str, object]) -> None:
        """Takes the chunk size of the run with this fingerprint. A digest is all that it has, so each is tried."""
        plans = map(self._plan_for, range(TILE_MULTIPLE, MAX_CHUNK + 1, TILE_MULTIPLE))
        self.plan = next((plan for plan in plans if _digest(plan.chunk) == earlier.get(_CHUNK_SIZE)), self.plan)

    @property
    def cache(self) -> int:
        """The bytes of block cache with which each block is decoded once."""
        return max(file.cache_for(self.plan.chunk[0]) for file in self._files)

    def _default_side(self) -> int:
        side = min(map(chunk_side, self.models), default=_COPYING_CHUNK)
        light = all(isinstance(model, LocalModel) and model.card.multiply_adds <= _LIGHT_COST for model in self.models)
        if self.models and light and self.raster.pixel_bytes <= _LIGHT_PIXEL_BYTES:
            side = _LIGHT_CHUNK
        # Where small files form a regular grid, a chunk takes whole ones: a cut file would need halos.
        period = math.gcd(*(a - b for r in self.decisions for a, b in zip(r.box.corner, self.box.corner, strict=True)))
        period = math.lcm(period, TILE_MULTIPLE)
        return side // period * period if 0 < period <= side else side

    def _examine(self) -> dict[Region, Decision]:
        decisions, failures = {}, []
        for region in self.source.regions_in(self.box):
            if region.name and (self.area is None or self.area.touches(region.box)):
                try:
                    self.source.file_of(region)
                    decisions[region] = self.source.decision(region)
                except SourceError as error:
                    failures.append(error)
        if failures and self.raster.driver == "VRT":
            raise SourceError(f"{self.raster.label} has {len(failures)} unusable source(s). The first: {failures[0]}")
        if failures:
            raise failures[0]
        return decisions

    @cached_property
    def models(self) -> list[Model]:
        return list(dict.fromkeys(found.restoration.model for found in self.decisions.values() if found.restoration))

    @cached_property
    def outcomes(self) -> list[Outcome]:
        """The files in groups that are treated alike, the largest first."""
        files: Counter[tuple[Any, ...]] = Counter()
        pixels: Counter[tuple[Any, ...]] = Counter()
        for region, found in self.decisions.items():
            key = found.codec and str(found.codec), found.basis, found.restoration and found.restoration.model.card.name
            files[*key, found.reason] += 1
            pixels[*key, found.reason] += (region.box & self.box).area
        return [Outcome(key[0], key[1], key[2], key[3], files[key], count) for key, count in pixels.most_common()]

    @property
    def multiply_adds(self) -> int:
        total = 0
        for region, found in self.decisions.items():
            if found.restoration:
                file = self.source.file_of(region)
                passes = found.restoration.passes(len(file.image_bands), file.dtype)
                total += len(passes) * found.restoration.model.card.multiply_adds * (region.box & self.box).area
        return total

    @property
    def tags(self) -> dict[str, str]:
        """What the result records about its restoration."""
        if not self.models:
            return {}
        return {
            MODEL_TAG: "; ".join(model.card.name for model in self.models),
            "OTO_MODEL_VERSION": "; ".join(str(m.card.provenance.get("version", m.digest)) for m in self.models),
            "OTO_CODEC": "; ".join(list(dict.fromkeys(o.codec or "" for o in self.outcomes if o.model))[:16]),
            "OTO_VERSION": __version__,
        }

    @cached_property
    def note(self) -> str:
        """Says so if the file holds more images than the one that GDAL opens."""
        with self.raster.dataset() as dataset:
            images = dataset.subdatasets
        if len(images) < 2:
            return ""
        return f"That is the first of {len(images)} images in the file; name the next as {public_name(images[1])}"

    @property
    def has_mask(self) -> bool:
        """Whether the result needs a mask: the source has one, or nothing else can mark the outside of the area."""
        # GDAL takes an alpha band for the mask only as the last of two or four.
        by_alpha = self.raster.count in (2, 4) and self.raster.alpha_bands == [self.raster.count - 1]
        marked = by_alpha or None not in self.raster.nodata
        return self.raster.has_mask or (self.area is not None and not marked)

    @cached_property
    def blank(self) -> np.ndarray:
        """The pixel of an empty place: the nodata value, or 0."""
        values = [self.raster.nodata[band] or 0 for band in range(self.raster.count)]
        with np.errstate(invalid="ignore"):
            blank = np.array(values).astype(self.raster.dtype)
        if len(self.raster.alpha_bands) and None in self.raster.nodata:
            blank[self.raster.alpha_bands] = 0
        return blank

    def chunks(self) -> Iterator[Box]:
        """The chunks that may hold data."""
        # A VRT can paint its alpha or mask where no image band has a source.
        gaps_are_empty = not (self.raster.has_mask or self.raster.alpha_bands or self._hides_nodata())
        covered = np.full(self.plan.grid, not gaps_are_empty)
        for region in self.source.regions_in(self.box.grown(1)):
            covered[self.plan.cells(region.box if region.opaque else region.box.grown(1))] = True
        for chunk in self.plan:
            if covered.flat[self.plan.index(chunk)] and (self.area is None or self.area.touches(chunk)):
                yield chunk

    def _hides_nodata(self) -> bool:
        """Whether a VRT fills its gaps with a value that it does not declare."""
        with self.raster.dataset() as dataset:
            return dataset.driver == "VRT" and "<HideNoDataValue>" in dataset.tags(ns="xml:VRT")["xml:VRT"]

    def restore(self, chunk: Box) -> Block:
        """A chunk as it is written: restored, and masked outside the area."""
        block = self.source.read(chunk)
        if self.area is None:
            return block
        inside = self.area.inside(chunk)
        pixels = block.pixels if inside.all() else np.where(inside[..., None], block.pixels, self.blank)
        return Block(pixels, None if not self.has_mask else inside if block.mask is None else inside & block.mask)

    def fingerprint(self) -> dict[str, str]:
        """Digests of all that decides the pixels, by the word that a message would use for each."""
        restorations = [(region, found.restoration) for region, found in self.decisions.items()]
        parts = {
            "source": sorted(
                json.dumps([posixpath.basename(file.label), file.shape, _version(file)]) for file in self._files
            ),
            "model": [model.digest for model in self.models],
            "codec": [
                each and (repr(each.codec), each.origin, region.box, region.offset) for region, each in restorations
            ],
            "area of interest": self.area and self.area.shape.wkb_hex,
            _CHUNK_SIZE: self.plan.chunk,
        }
        return {name: _digest(part) for name, part in parts.items()}


def _digest(part: object) -> str:
    return hashlib.sha256(json.dumps(part).encode()).hexdigest()


def _version(raster: Raster) -> object:
    """What changes when a file or its mask does. A remote one has no time stamp here, so its ends are read."""
    name = raster.name
    if raster.stamp is None:
        # The name may be that of a part, such as a table of a GeoPackage.
        with raster.dataset() as dataset:
            name = next(iter(dataset.files), name)
    if not is_virtual(name):
        return stamp_of(name), stamp_of(f"{name}.msk"), raster.nodata, [colour.name for colour in raster.colours]
    with open_bytes(name) as file:
        head, size = file.read(_REMOTE_SAMPLE), file.seek(0, os.SEEK_END)
        file.seek(max(size - _REMOTE_SAMPLE, 0))
        return size, hashlib.sha256(head + file.read()).hexdigest()
