"""Deciding, once for each file, whether and how it is restored."""

from dataclasses import dataclass, replace
from functools import lru_cache, partial

from rasterio.enums import ColorInterp

from oto_tf.codecs import Codec, Unknown
from oto_tf.codecs.jpeg_search import FINE_QUALITY, HIGHEST_QUALITY
from oto_tf.errors import DecodedValueError
from oto_tf.geometry import Box
from oto_tf.inference.models import Model
from oto_tf.inference.patchwork import Patch
from oto_tf.inference.prepare import Decision, prepare
from oto_tf.inference.restoration import Restoration

from ..errors import SourceError
from ..read.access import is_remote
from ..read.failures import retried
from ..read.raster import Raster
from .headers import Detection, detect, detect_tiles
from .pixels import detect_in_pixels, image_info, sample_windows
from .tile_stores import TileStore

MODEL_TAG = "OTO_MODEL"


@dataclass(frozen=True)
class FileDecision(Decision):
    """The decision for one file.

    Attributes:
        basis: Where the codec came from: "header", "pixels", "given" or "model".
        tiles: Where each tile has a header of its own. Then `codec` and `restoration` are only the usual ones.
    """

    basis: str | None = None
    tiles: TileStore | None = None

    def patches(self, raster: Raster, box: Box) -> list[Patch]:
        """The parts of a box that are restored, and how."""
        if self.restoration is None:
            return []
        if self.tiles is None:
            return [Patch(box, self.restoration)]
        patches, (top, left) = [], self.restoration.origin
        for tile, codec in retried(partial(_tile_codecs, raster, self.tiles, box), is_remote(raster.name)):
            if restoration := _restoration_for(raster, codec, self.restoration):
                # Tiles whose side is no multiple of a block each start a grid of their own.
                origin = top + (tile.top - top) % codec.grid, left + (tile.left - left) % codec.grid
                patches.append(Patch(tile & box, replace(restoration, origin=origin)))
        return patches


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
    detection, basis = _find_codec(raster, given, model)
    if (codec := detection.codec) is None:
        return FileDecision(reason=detection.reason)
    image = image_info(raster, detection.origin, from_header=basis in ("header", "pixels"))
    try:
        decision = prepare(codec, model, sample_windows(raster, codec.sample_grid, image.origin), image)
    except DecodedValueError as error:
        raise SourceError(f"{raster.label} cannot be {codec}. {error}") from None
    return FileDecision(**vars(decision), basis=basis, tiles=detection.tiles)


def _find_codec(raster: Raster, given: Codec | None, model: Model | str) -> tuple[Detection, str]:
    """The codec and its basis. The user comes first, then the headers, the user's model and the pixels."""
    header, restored_before = retried(lambda: _read_headers(raster), is_remote(raster.name))
    if given is not None:
        return Detection(given, header.origin if type(header.codec) is type(given) else (0, 0)), "given"
    trained = None if restored_before or isinstance(model, str) else model.card.trained_codec
    if header.codec or (header.reason and not (header.is_other_codec and trained == Unknown())):
        return header, "header"
    if trained and not trained.detectable:
        return Detection(trained), "model"
    # Our tag survives a later JPEG compression. Fine steps do not prove one, as a gentle restoration may keep them.
    if (found := detect_in_pixels(raster, FINE_QUALITY - 1 if restored_before else HIGHEST_QUALITY)).codec:
        return found, "pixels"
    if restored_before:
        return Detection(reason="it is already restored"), "header"
    stored = "it is not lossy-compressed" if header.is_known else f"the codec inside this {raster.driver} is not known"
    return Detection(reason=f"{stored}, and its pixels show no JPEG damage"), "pixels"


def _read_headers(raster: Raster) -> tuple[Detection, bool]:
    """What the headers say, and whether they mark the file as one of our results."""
    with raster.dataset() as dataset:
        return detect(dataset), MODEL_TAG in dataset.tags()
