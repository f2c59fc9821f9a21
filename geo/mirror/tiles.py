"""Restoring the JPEG tiles of one zoom level of a cache, each with its neighbours as context."""

import hashlib
import io
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, Protocol

import numpy as np
from PIL import Image

from oto_tf.codecs import JPEG
from oto_tf.codecs.jpeg_forensics import find_earlier_jpeg
from oto_tf.geometry import Box, Point, hull
from oto_tf.inference import patchwork
from oto_tf.inference.models import Model, choose, resolve
from oto_tf.inference.prepare import Decision, ImageInfo, prepare
from oto_tf.inference.restoration import reach

from ..detect import jpeg_header, mark
from ..detect.headers import detect_stream
from ..read.signatures import JPEG_START
from ..run.fingerprint import SETTINGS_TAG, SOURCE_TAG, settings_digest
from ..run.scheduling import run_chunks
from ..run.summary import Group, Outcome, engines_of
from ..write import quality
from ..write.encoders import jpeg, jpeg_stream
from ..write.encoders.base import given_quality
from ..write.running import Options
from .arrangement import Arrangement, arrangement_of

UNREADABLE = (OSError, SyntaxError, ValueError, Image.DecompressionBombError)
_NO_BETTER = "the given quality loses the gain"
_CHUNK_SIDE, _PROBED_CHUNKS = 1024, 16


class Level(Protocol):
    """The stored tiles of one zoom level. It is sent to workers, so it holds no open file."""

    def read(self, box: Box) -> dict[Point, bytes]:
        """The tiles that exist in a box of rows and columns, as the cache numbers them."""


class Tile(NamedTuple):
    """A JPEG tile's place, its bytes' digest, its new bytes unless it stays as it is, what was done, and its area."""

    place: Point
    digest: str
    data: bytes | None
    group: Group
    pixels: int


class _TileDecision(NamedTuple):
    """What is reported of a tile, and the patches that restore it, in its own pixels."""

    decision: Decision
    patches: Sequence[patchwork.Patch] = ()


def digest(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=16).hexdigest()


def tags_in(data: bytes) -> dict[str, str] | None:
    """The tags in a tile's mark; None if it is no JPEG."""
    with suppress(jpeg_header.JpegHeaderError):
        return mark.tags_in(jpeg_header.parse(io.BytesIO(data)).mark)
    return None


def note_on(outcomes: Sequence[Outcome], options: Options) -> str:
    count = sum(each.files for each in outcomes if each.reason == _NO_BETTER)
    notes = [f"At that QUALITY, {count:,} of the tiles are no better than their source."] if count else []
    if options["codec"] is not None:
        notes.append("The given codec was not used, because each tile of a cache is restored by its own header.")
    return " ".join(notes)


def tiles_a_chunk(side: int, options: Options) -> int:
    """How many tiles lie along a chunk."""
    return max((options["chunk"] or _CHUNK_SIDE) // side, 1)


@dataclass(frozen=True, eq=False)
class TileRestorer:
    """The work on a chunk of tiles.

    Attributes:
        model: A size, or the model to use.
        quality: That of the new tiles; None to choose one for each.
        tags: The origin tags of the cache. Without a source's, each tile names its own bytes.
        repeated: The digests of tiles that stand in several places, and so have no neighbours of their own.
    """

    model: Model | str
    quality: float | None
    tags: Mapping[str, str]
    repeated: frozenset[str] = frozenset()

    @classmethod
    def of(cls, options: Options) -> TileRestorer:
        model, coding = resolve(options["model"]), options["creation_options"]
        return cls(model, given_quality(coding), {SETTINGS_TAG: settings_digest(model, None, None, coding)})

    @property
    def models(self) -> list[Model]:
        return [choose(self.model, JPEG()) if isinstance(self.model, str) else self.model]

    def decode_ahead(self, chunk: Box) -> None:
        """Each tile is a stream of its own, so none has to wait for another."""

    def tags_for(self, data: bytes) -> dict[str, str]:
        return {SOURCE_TAG: digest(data), **self.tags}

    def run(
        self, level: Level, chunks: Sequence[Box], options: Options, store: Callable[[Box, list[Tile], list[str]], None]
    ) -> None:
        """Passes each chunk's tiles and engines to `store`, from any thread."""
        probes = (_decoded(level.read(box.grown(1))) for box in chunks[:: 1 + len(chunks) // _PROBED_CHUNKS])
        work = _Work(self, level, arrangement_of(probes))
        workers, scheduler = options["workers"], options["scheduler"]
        run_chunks(self, chunks, work, lambda box, done: store(box, *done), lambda: None, workers, scheduler)

    def restore(self, level: Level, arrangement: Arrangement | None, box: Box) -> list[Tile]:
        stored = level.read(box.grown(1) if arrangement else box)
        pictures, tiles, together = _decoded(stored), [], {}
        shape = next((pictures[place].shape[:2] for place in sorted(pictures) if _is_in(place, box)), None)
        pictures = {place: pixels for place, pixels in pictures.items() if pixels.shape[:2] == shape}
        for place, data in stored.items():
            if _is_in(place, box) and data.startswith(JPEG_START):
                if arrangement and place in pictures and digest(data) not in self.repeated:
                    together[place] = self._decide(data, pictures[place])
                else:
                    tiles.append(_alone(self, data)._replace(place=place))
        restored = _restore_together(together, pictures, arrangement) if arrangement else {}
        for place, (decision, _) in together.items():
            tiles.append(self._coded(place, stored[place], decision, pictures[place], restored.get(place)))
        return tiles

    def _decide(self, data: bytes, pixels: np.ndarray) -> _TileDecision:
        try:
            found = detect_stream(jpeg_header.parse(io.BytesIO(data)))
        except jpeg_header.JpegHeaderError as error:
            return _TileDecision(Decision(reason=f"it is JPEG, but {error}"))
        if not isinstance(found.codec, JPEG):
            return _TileDecision(Decision(reason=found.reason))
        whole = Box.of_shape(pixels.shape)
        image = ImageInfo(whole, pixels.shape[2], pixels.dtype, from_header=True)
        stored = prepare(found.codec, self.model, [(pixels, None)], image)
        patches = [patchwork.Patch(whole, stored.restoration)] if stored.restoration else []
        # A cache that was saved again keeps its tiles, and so its block grid.
        if twice := find_earlier_jpeg([pixels], found.codec, cropped=False):
            earlier = replace(prepare(twice[0], self.model, [(pixels, None)], image), unproven=True)
            if proven := earlier.patches(whole, lambda box: (pixels[box.within(whole)], None)):
                return _TileDecision(earlier, patchwork.beneath(proven, patches))
        return _TileDecision(stored, patches)

    def _coded(
        self, place: Point, data: bytes, decision: Decision, before: np.ndarray, after: np.ndarray | None
    ) -> Tile:
        new, name, reason = None, None, decision.reason
        if decision.restoration and after is not None:
            windows, ladder = [quality.Window(before, after)], jpeg.ladder_for(self.quality)
            trial = jpeg.or_as_stored(quality.choose(windows, [ladder], jpeg_stream.round_trip))
            if np.array_equal(before, after):
                reason = "the model finds nothing to change"
            elif not trial.setting:
                reason = quality.AS_STORED
            else:
                name, stream = decision.restoration.model.card.name, io.BytesIO()
                text = mark.text_of({mark.MODEL_TAG: name, **self.tags_for(data)})
                jpeg_stream.rewrap(data, [jpeg_stream.encode(after, trial.setting)], text, stream)
                new, reason = stream.getvalue(), _NO_BETTER if trial.lost >= quality.NO_BETTER else None
        codec, basis = str(decision.codec) if decision.codec else None, "pixels" if decision.unproven else "header"
        return Tile(place, digest(data), new, (codec, basis, name, reason), before[..., 0].size)


@dataclass(frozen=True)
class _Work:
    restorer: TileRestorer
    level: Level
    arrangement: Arrangement | None

    def __call__(self, box: Box) -> tuple[list[Tile], list[str]]:
        return self.restorer.restore(self.level, self.arrangement, box), engines_of(self.restorer.models)


@lru_cache(maxsize=64)
def _alone(restorer: TileRestorer, data: bytes) -> Tile:
    if (pixels := _decoded({(0, 0): data}).get((0, 0))) is None:
        return Tile((0, 0), digest(data), None, (None, None, None, "it is damaged, or not 8-bit grey or colour"), 0)
    (decision, patches), whole = restorer._decide(data, pixels), Box.of_shape(pixels.shape)
    restored = patchwork.restore(patches, whole, whole, pixels, None) if patches else None
    return restorer._coded((0, 0), data, decision, pixels, restored)


def _is_in(place: Point, box: Box) -> bool:
    return box.top <= place[0] < box.bottom and box.left <= place[1] < box.right


def _decoded(tiles: Mapping[Point, bytes]) -> dict[Point, np.ndarray]:
    """The (height, width, bands) of those that can be read: a JPEG's own bands, and RGBA of a PNG or WebP."""
    pictures = {}
    for place, data in tiles.items():
        with suppress(*UNREADABLE), Image.open(io.BytesIO(data), formats=("JPEG", "PNG", "WEBP")) as picture:
            if not data.startswith(JPEG_START):
                pictures[place] = np.asarray(picture.convert("RGBA"))
            elif picture.mode in ("L", "RGB"):
                pictures[place] = np.atleast_3d(np.asarray(picture))
    return pictures


def _restore_together(
    decisions: Mapping[Point, _TileDecision], pictures: Mapping[Point, np.ndarray], arrangement: Arrangement
) -> dict[Point, np.ndarray]:
    """Lays the pictures side by side, masks the gaps, and restores those that have a restoration."""
    wanted = {place: each.patches for place, each in decisions.items() if each.patches}
    if not wanted:
        return {}
    boxes = {place: arrangement.box_of(place, pixels.shape) for place, pixels in pictures.items()}
    whole = hull(boxes[place] for place in wanted)
    held = whole.grown(max(reach(each[0].restoration.model) for each in wanted.values()))
    bands = max(pictures[place].shape[2] for place in wanted)
    canvas, valid = np.zeros((*held.shape, bands), "uint8"), np.zeros((*held.shape, 1), bool)
    for place, box in boxes.items():
        if (part := box & held).area:
            pixels = pictures[place][part.within(box)]
            canvas[part.within(held)] = pixels[..., :bands]
            valid[part.within(held)] = pixels[..., 3:].all(axis=2, keepdims=True)
    masked = not valid.all()
    moved = (patch.moved(*boxes[place].corner) for place, each in wanted.items() for patch in each)
    patches = [each._replace(restoration=replace(each.restoration, extent=held, masked=masked)) for each in moved]
    result = patchwork.restore(patches, whole, held, canvas, valid if masked else None)
    return {place: result[boxes[place].within(whole)][..., : pictures[place].shape[2]].copy() for place in wanted}
