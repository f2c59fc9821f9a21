"""The parts of a file that have a JPEG of their own: tiles by their headers, and stitched parts by their pixels."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache, partial

from oto_tf.codecs import JPEG, Codec
from oto_tf.codecs.jpeg_forensics import find_jpegs
from oto_tf.geometry import Box, Point
from oto_tf.inference.patchwork import Patch, beneath, checked
from oto_tf.inference.prepare import prepare
from oto_tf.inference.restoration import Restoration

from ..read.access import is_remote
from ..read.failures import retried
from ..read.raster import Raster
from .headers import detect_tiles
from .pixels import image_info, sample_windows
from .tile_stores import TileStore

_CELL, _CELL_MARGIN, _TRIES_A_CELL = 256, 48, 5


def by_headers(raster: Raster, store: TileStore, usual: Restoration, box: Box) -> list[Patch]:
    patches, (top, left) = [], usual.origin
    for tile, codec in retried(partial(_tile_codecs, raster, store, box), is_remote(raster.name)):
        if restoration := _restoration_for(raster, codec, usual):
            # Tiles whose side is no multiple of a block each start a grid of their own.
            origin = top + (tile.top - top) % codec.grid, left + (tile.left - left) % codec.grid
            patches.append(Patch(tile & box, replace(restoration, origin=origin)))
    return patches


def with_other_jpegs(raster: Raster, usual: Restoration, box: Box, patches: list[Patch]) -> list[Patch]:
    """Adds the parts that another quality or grid explains. They are searched for in fixed cells."""
    result = list(patches)
    for cell in box.snapped(_CELL).tiles(_CELL, _CELL):
        known, wanted = list(patches), cell & box
        if len(beneath(known, [Patch(wanted, usual)])) > len(known):
            for codec, origin in _jpegs_in(raster, cell, usual):
                if restoration := _restoration_for(raster, codec, usual):
                    known = beneath(known, checked(replace(restoration, origin=origin), wanted, raster.read_image))
            result += known[len(patches) :]
    return result


def with_coarser_jpegs(
    raster: Raster, usual: Restoration, others: Iterable[tuple[Codec, Point]], box: Box, patches: list[Patch]
) -> list[Patch]:
    """Fine steps fit a coarser JPEG too, so that takes their place in the fixed cells which prove it."""
    least = usual.codec.coarseness(raster.dtype)
    for codec, origin in sorted(others, key=lambda other: other[0].coarseness(raster.dtype)):
        if codec.coarseness(raster.dtype) > least and (each := _restoration_for(raster, codec, usual)):
            cells = (cell for cell in box.snapped(_CELL).tiles(_CELL, _CELL) if _proves(raster, cell, codec, origin))
            each = replace(each, origin=origin)
            proven = [patch for cell in cells for patch in checked(each, cell & box, raster.read_image)]
            patches = beneath(proven, patches)
    return patches


@lru_cache(maxsize=4096)
def _proves(raster: Raster, cell: Box, codec: JPEG, origin: Point) -> bool:
    return codec.is_proven_in(*raster.read_image(cell & raster.extent), origin)


@lru_cache(maxsize=4096)
def _jpegs_in(raster: Raster, cell: Box, usual: Restoration) -> list[tuple[JPEG, Point]]:
    assert isinstance(usual.codec, JPEG)
    # The margin identifies a part that reaches only a little way into the cell. It keeps the phase of the grid.
    window = cell.grown(_CELL_MARGIN) & raster.extent
    return find_jpegs(*raster.read_image(window), _TRIES_A_CELL, known=[(usual.codec, usual.origin)])


@lru_cache(maxsize=256)
def _restoration_for(raster: Raster, codec: Codec, usual: Restoration) -> Restoration | None:
    if codec == usual.codec:
        return usual
    image = image_info(raster, usual.origin, from_header=True)
    return prepare(codec, usual.model, sample_windows(raster, codec.sample_grid, image.origin), image).restoration


def _tile_codecs(raster: Raster, store: TileStore, box: Box) -> list[tuple[Box, Codec]]:
    with raster.dataset() as dataset:
        found = detect_tiles(store, dataset, store.places_in(box))
    return [(store.box_of(place), each.codec) for place, each in found.items() if each.codec]
