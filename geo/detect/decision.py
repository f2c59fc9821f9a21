"""Deciding, once for each file, whether and how it is restored."""

from dataclasses import dataclass, replace
from functools import lru_cache, partial

from rasterio.enums import ColorInterp

from oto_tf.codecs import JPEG, JPEG2000, Codec
from oto_tf.codecs.jpeg_forensics import find_jpegs
from oto_tf.errors import ContradictedCodecError, DecodedValueError
from oto_tf.geometry import Box, Point
from oto_tf.inference.models import Model
from oto_tf.inference.patchwork import Patch, Sample, beneath, checked
from oto_tf.inference.prepare import Decision, prepare
from oto_tf.inference.restoration import Restoration

from ..errors import SourceError
from ..read.access import is_remote
from ..read.failures import retried
from ..read.raster import Raster
from .headers import Detection, detect, detect_tiles
from .mark import ALREADY_RESTORED, MODEL_TAG
from .pixels import detect_earlier, detect_in_pixels, image_info, sample_windows
from .tile_steps import by_tile_steps
from .tile_stores import TileStore

CONTRADICTED = "its pixels contradict the given codec"
_CELL, _CELL_MARGIN, _TRIES_A_CELL = 256, 48, 5


@dataclass(frozen=True)
class FileDecision(Decision):
    """The decision for one file.

    Attributes:
        basis: Where the codec came from: "header", "pixels", "given" or "model".
        tiles: Where each tile has a header of its own. Then `codec` and `restoration` are only the usual ones.
        budget_tile: The first of the tiles that each have steps of their own, which only their pixels show.
        stitched: Whether parts that do not bear out the codec are searched for a JPEG of their own.
        later: The decision for the headers, where the codec is an earlier one that the pixels show.
    """

    basis: str | None = None
    tiles: TileStore | None = None
    budget_tile: Box | None = None
    stitched: bool = False
    later: FileDecision | None = None

    def patches_of(self, raster: Raster, box: Box) -> list[Patch]:
        """The parts of a box of the file that are restored, and how."""
        if self.restoration is None:
            return []
        if self.tiles is not None:
            return _by_headers(raster, self.tiles, self.restoration, box)
        if self.budget_tile is not None:
            return by_tile_steps(raster, self.budget_tile, self.restoration, box)
        patches = self.patches(box, partial(_read, raster))
        if self.later is not None:
            stored = self.later.patches_of(raster, box)
            unusual = [patch for patch in stored if patch.restoration.codec != self.later.codec]
            return beneath(beneath(unusual, patches), stored)
        return _with_other_jpegs(raster, self.restoration, box, patches) if self.stitched else patches


def _read(raster: Raster, box: Box) -> Sample:
    return raster.image_of(raster.read(box))


def _by_headers(raster: Raster, store: TileStore, usual: Restoration, box: Box) -> list[Patch]:
    patches, (top, left) = [], usual.origin
    for tile, codec in retried(partial(_tile_codecs, raster, store, box), is_remote(raster.name)):
        if restoration := _restoration_for(raster, codec, usual):
            # Tiles whose side is no multiple of a block each start a grid of their own.
            origin = top + (tile.top - top) % codec.grid, left + (tile.left - left) % codec.grid
            patches.append(Patch(tile & box, replace(restoration, origin=origin)))
    return patches


def _with_other_jpegs(raster: Raster, usual: Restoration, box: Box, patches: list[Patch]) -> list[Patch]:
    """Adds the parts that another quality or grid explains. They are searched for in fixed cells."""
    result = list(patches)
    for cell in box.snapped(_CELL).tiles(_CELL, _CELL):
        known, wanted = list(patches), cell & box
        if len(beneath(known, [Patch(wanted, usual)])) > len(known):
            for codec, origin in _jpegs_in(raster, cell, usual):
                if restoration := _restoration_for(raster, codec, usual):
                    known = beneath(known, checked(replace(restoration, origin=origin), wanted, partial(_read, raster)))
            result += known[len(patches) :]
    return result


@lru_cache(maxsize=4096)
def _jpegs_in(raster: Raster, cell: Box, usual: Restoration) -> list[tuple[JPEG, Point]]:
    assert isinstance(usual.codec, JPEG)
    # The margin identifies a part that reaches only a little way into the cell. It keeps the phase of the grid.
    window = cell.grown(_CELL_MARGIN) & raster.extent
    return find_jpegs(*_read(raster, window), _TRIES_A_CELL, known=[(usual.codec, usual.origin)])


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


def examine(raster: Raster, given: Codec | None, model: Model | str) -> FileDecision:
    """Finds a file's codec and measures it. The result depends on nothing but the arguments, so workers agree."""
    if ColorInterp.palette in raster.colours:
        return FileDecision(reason="its values are the indexes of a palette")
    if not raster.image_bands or raster.dtype.kind == "c":
        return FileDecision(reason="it holds no imagery that a model could take")
    header, restored_before = retried(lambda: _read_headers(raster), is_remote(raster.name))
    detection, basis = _find_codec(raster, header, restored_before, given, model)
    decision = _decide(raster, detection, basis, model)
    # JPEG 2000 that lost nothing may hold a decoded JPEG, as any lossless file may.
    shows_no_loss = basis == "header" and isinstance(decision.codec, JPEG2000) and decision.codec.why_untouched()
    if shows_no_loss and (found := detect_in_pixels(raster, restored_before)).codec:
        return replace(_decide(raster, found, "pixels", model), stitched=not restored_before)
    if basis == "header" and (earlier := _decide(raster, detect_earlier(raster, header), "pixels", model)).restoration:
        return replace(earlier, later=decision)
    return replace(decision, stitched=basis == "pixels" and not restored_before)


def _decide(raster: Raster, detection: Detection, basis: str, model: Model | str) -> FileDecision:
    if (codec := detection.codec) is None:
        return FileDecision(reason=detection.reason)
    image = image_info(raster, detection.origin, from_header=basis in ("header", "pixels"))
    try:
        decision = prepare(codec, model, sample_windows(raster, codec.sample_grid, image.origin), image)
    except DecodedValueError as error:
        if raster.in_mosaic and isinstance(error, ContradictedCodecError):
            return FileDecision(reason=CONTRADICTED)
        raise SourceError(f"{raster.label} cannot be {codec}. {error}") from None
    decision = replace(decision, unproven=basis != "header")
    return FileDecision(**vars(decision), basis=basis, tiles=detection.tiles, budget_tile=detection.budget_tile)


def _find_codec(
    raster: Raster, header: Detection, restored_before: bool, given: Codec | None, model: Model | str
) -> tuple[Detection, str]:
    """The codec and its basis. The user comes first, then the headers, the user's model and the pixels."""
    if given is not None:
        alike = header if type(header.codec) is type(given) else Detection()
        return Detection(given, alike.origin, budget_tile=alike.budget_tile), "given"
    trained = None if restored_before or isinstance(model, str) else model.card.trained_codec
    if header.codec or (header.reason and not (header.is_other_codec and trained is not None and not trained.known)):
        return header, "header"
    if trained and not trained.detectable:
        return Detection(trained), "model"
    if (found := detect_in_pixels(raster, restored_before)).codec:
        return found, "pixels"
    if restored_before:
        return Detection(reason=ALREADY_RESTORED), "header"
    stored = "it is not lossy-compressed" if header.is_known else f"the codec inside this {raster.driver} is not known"
    return Detection(reason=f"{stored}, and its pixels show no JPEG damage"), "pixels"


def _read_headers(raster: Raster) -> tuple[Detection, bool]:
    """What the headers say, and whether they mark the file as one of our results."""
    with raster.dataset() as dataset:
        return detect(dataset), MODEL_TAG in dataset.tags()
