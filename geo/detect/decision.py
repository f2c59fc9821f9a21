"""Deciding, once for each file, whether and how it is restored."""

from dataclasses import dataclass, replace

from rasterio.enums import ColorInterp

from oto_tf.codecs import JPEG2000, Codec
from oto_tf.errors import ContradictedCodecError, DecodedValueError
from oto_tf.geometry import Box, Point
from oto_tf.inference.models import Model
from oto_tf.inference.patchwork import Patch, Sample, beneath
from oto_tf.inference.prepare import Decision, prepare

from ..errors import SourceError
from ..read.access import is_remote
from ..read.failures import retried
from ..read.raster import Block, Raster
from .headers import Detection, detect
from .mark import ALREADY_RESTORED, MODEL_TAG
from .parts import by_headers, with_coarser_jpegs, with_other_jpegs
from .pixels import detect_earlier, detect_in_pixels, has_fringe, image_info, sample_windows
from .tile_steps import by_tile_steps
from .tile_stores import TileStore

CONTRADICTED = "its pixels contradict the given codec"


@dataclass(frozen=True)
class FileDecision(Decision):
    """The decision for one file.

    Attributes:
        basis: Where the codec came from: "header", "pixels", "given" or "model".
        tiles: Where each tile has a header of its own. Then `codec` and `restoration` are only the usual ones.
        others: The other codecs that its samples showed, each with a corner of its block grid.
        budget_tile: The first of the tiles that each have steps of their own, which only their pixels show.
        stitched: Whether parts that do not bear out the codec are searched for a JPEG of their own.
        later: The decision for the headers, where the codec is an earlier one that the pixels show.
        codes_nodata: Whether its nodata values went through the codec, and were not set afterwards.
    """

    basis: str | None = None
    tiles: TileStore | None = None
    others: tuple[tuple[Codec, Point], ...] = ()
    budget_tile: Box | None = None
    stitched: bool = False
    later: FileDecision | None = None
    codes_nodata: bool = False

    def image_of(self, raster: Raster, block: Block) -> Sample:
        """What the model sees. Coded nodata lies scattered among values near it, and only whole blocks make sense."""
        image, valid = raster.image_of(block)
        if self.codes_nodata and valid is not None and valid.any():
            return raster.without_nodata().image_of(block)
        return image, valid

    def patches_of(self, raster: Raster, box: Box) -> list[Patch]:
        """The parts of a box of the file that are restored, and how."""
        if self.restoration is None:
            return []
        if self.tiles is not None:
            return by_headers(raster, self.tiles, self.restoration, box)
        if self.budget_tile is not None:
            return by_tile_steps(raster, self.budget_tile, self.restoration, box)
        raster = raster.without_nodata() if self.codes_nodata else raster
        patches = self.patches(box, raster.read_image)
        if self.later is not None:
            stored = self.later.patches_of(raster, box)
            unusual = [patch for patch in stored if patch.restoration.codec != self.later.codec]
            return beneath(beneath(unusual, patches), stored)
        if not self.stitched:
            return patches
        patches = with_other_jpegs(raster, self.restoration, box, patches)
        return with_coarser_jpegs(raster, self.restoration, self.others, box, patches)


def examine(raster: Raster, given: Codec | None, model: Model | str) -> FileDecision:
    """Finds a file's codec and measures it. The result depends on nothing but the arguments, so workers agree."""
    if ColorInterp.palette in raster.colours:
        return FileDecision(reason="its values are the indexes of a palette")
    if not raster.image_bands or raster.dtype.kind == "c":
        return FileDecision(reason="it holds no imagery that a model could take")
    header, restored_before = retried(lambda: _read_headers(raster), is_remote(raster.name))
    decision = _examine(raster, header, restored_before, given, model)
    if decision.restoration is None or all(value is None for value in raster.nodata):
        return decision
    in_header = header.codec is not None and decision.basis != "pixels"
    return replace(decision, codes_nodata=in_header or has_fringe(raster, sample_windows(raster, 1, (0, 0))))


def _examine(
    raster: Raster, header: Detection, restored_before: bool, given: Codec | None, model: Model | str
) -> FileDecision:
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
    tiles, others, budget_tile = detection.tiles, detection.others, detection.budget_tile
    return FileDecision(**vars(decision), basis=basis, tiles=tiles, others=others, budget_tile=budget_tile)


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
