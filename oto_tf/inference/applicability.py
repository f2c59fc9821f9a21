"""Whether a model applies to some data. On data unlike its training, or with too little loss, it would do harm."""

import numpy as np

from ..card import ModelCard
from ..codecs import Codec

HARMFUL_GAIN = -0.05
"""A model whose gain in dB on its own held-out imagery is below this is never applied."""

_FINER_BY = 0.8


def why_inapplicable(card: ModelCard, codec: Codec, bands: int, dtype: np.dtype) -> str | None:
    """Why this model must not restore data of a measured codec, as a clause; None if it may.

    A network with no record of its training is trusted.
    """
    if reason := codec.why_untouched():
        return reason
    facts, trained, model = card.provenance, card.trained_codec, f"the model {card.name}"
    if (gain := facts.get("gain") or 0) < HARMFUL_GAIN:
        return f"{model} lost {-gain:.2f} dB on its own held-out imagery"
    if card.kind == codec.kind and codec.grid != facts.get("block", codec.grid):
        return (
            f"{model} knows only blocks of {facts['block']} px "
            f"(make one for these with: oto train --codec {codec.kind},block={codec.grid})"
        )
    if card.kind is not None or trained is None:
        return None
    if not trained.known:
        if codec.known:
            return f"it is {codec.kind}, and {model} was trained on pairs (if they were alike, use --codec unknown)"
        if (bands, dtype.name) != (card.bands, facts["dtype"]):
            return f"it has {bands} band(s) of {dtype}, and {model} was trained on {card.bands} of {facts['dtype']}"
    elif trained.kind != codec.kind or trained.grid != codec.grid:
        return f"it is {codec}, and {model} was trained on {trained}"
    if codec.coarseness(dtype) < least_coarseness(card):
        return f"it is compressed less than what {model} was trained on, {trained}"
    return None


def least_coarseness(card: ModelCard) -> float:
    """The finest compression that a model may restore. One that is conditioned on the codec has no such limit."""
    if card.kind is not None or (trained := card.trained_codec) is None:
        return 0.0
    return _FINER_BY * trained.coarseness(np.dtype(card.provenance["dtype"]), card.provenance.get("gap"))
