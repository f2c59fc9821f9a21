"""Whether a model may restore some data. On what it has not seen, or what lost too little, it would do harm."""

import math

import numpy as np

from ..card import ModelCard
from ..codecs import JPEG, JPEG2000, SPIHT, Codec, Unknown, parse

HARMFUL_GAIN = -0.05
"""A model whose gain in dB on its own held-out imagery is below this is never applied."""

_FINER_BY = 0.8
# What stands for a whole range that a network was not told about: it learned mostly from the coarse end.
_USUAL_STEP, _USUAL_RATIO, _USUAL_GAP = 16.0, 8.0, 8.0


def why_unfit(card: ModelCard, codec: Codec, bands: int, dtype: np.dtype) -> str | None:
    """Why this model must not restore data of a measured codec, as a clause; None if it may.

    A network with no record of its training is taken on trust.
    """
    if reason := codec.why_untouched():
        return reason
    facts, model = card.provenance, f"the model {card.name}"
    if (facts.get("gain") or 0) < HARMFUL_GAIN:
        return f"{model} lost {-facts['gain']:.2f} dB on its own held-out imagery"
    if isinstance(codec, SPIHT) and card.kind == codec.kind and codec.block != facts.get("block", codec.block):
        return (
            f"{model} knows only blocks of {facts['block']} px "
            f"(make one for these with: oto train --codec spiht,block={codec.block})"
        )
    if card.kind is not None or "codec" not in facts:
        return None
    trained = parse(facts["codec"])
    if isinstance(trained, Unknown):
        if not isinstance(codec, Unknown):
            return f"it is {codec.kind}, and {model} was trained on pairs (if they were alike, use --codec unknown)"
        if (bands, dtype.name) != (card.bands, facts["dtype"]):
            return f"it has {bands} band(s) of {dtype}, and {model} was trained on {card.bands} of {facts['dtype']}"
        return None
    if trained.kind != codec.kind or trained.grid != codec.grid:
        return f"it is {codec}, and {model} was trained on {trained}"
    if _coarseness(codec, dtype, None) < _FINER_BY * _coarseness(trained, np.dtype(facts["dtype"]), facts.get("gap")):
        return f"it is compressed less than what {model} was trained on, {trained}"
    return None


def finest_jpeg_step(card: ModelCard) -> float:
    """`why_unfit` for 8-bit JPEG as one number, for a graph: the least typical luma step that a model may take."""
    if card.kind not in (None, JPEG.kind) or why_unfit(card, JPEG(quality=1), 3, np.dtype("uint8")):
        return math.inf
    if card.kind is not None or "codec" not in card.provenance:
        return 0.0
    return _FINER_BY * _coarseness(parse(card.provenance["codec"]), np.dtype("uint8"), None)


def _coarseness(codec: Codec, dtype: np.dtype, gap: float | None) -> float:
    """A number that grows with the loss, comparable within one kind of codec."""
    if isinstance(codec, JPEG):
        return float(np.exp(np.log(codec.tables[0]).mean())) / 2 ** (codec.bits - 8) if codec.tables else _USUAL_STEP
    if isinstance(codec, SPIHT):
        return codec.ratio / min(dtype.itemsize, 2) if codec.ratio else _USUAL_RATIO
    assert isinstance(codec, JPEG2000)
    return min((loss.gap * loss.gain for loss in codec.losses or () if loss.gap), default=gap or _USUAL_GAP)
