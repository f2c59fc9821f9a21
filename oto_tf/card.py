"""What a pipeline must know of a model, readable from its file without Keras."""

import json
import zipfile
from dataclasses import dataclass, field
from typing import IO, Any, TypedDict

from .codecs import Codec, parse
from .errors import OtoError

FORMAT = 1


class Provenance(TypedDict, total=False):
    """How a model was made. It is saved with the model, so a key never changes its meaning."""

    version: str
    codec: str  # The SPEC that it was trained for.
    dtype: str
    block: int  # The block size, if its weights fit only one.
    gap: float  # The measured quantisation of the training data, for a network that is not conditioned on it.
    gain: float | None  # In dB.
    gain_measured_on: str
    int8: bool  # Whether it was tuned for int8.
    int8_weights: str  # The digest of the weights as that tuning left them.
    recipe: dict[str, Any]
    # A model of pairs takes stored values: each band's mean, their spread, and the size of one level of correction.
    means: list[float]
    spread: float
    level: float


@dataclass(frozen=True)
class ModelCard:
    """A model's facts. Every network and restorer keeps them in its saved configuration.

    Attributes:
        name: The model's name.
        kind: The codec whose parameters it takes, or None if it takes pixels alone.
        bands: The bands that its network takes at once.
        halo: The margin, in pixels, that a chunk needs; a multiple of `alignment`.
        alignment: Chunks start on a multiple of this.
        multiply_adds: The cost of one pixel.
        provenance: How it was made.
        format: The version of the saved configuration.
    """

    name: str
    kind: str | None
    bands: int
    halo: int
    alignment: int
    multiply_adds: int
    provenance: Provenance = field(default_factory=Provenance, hash=False)
    format: int = FORMAT

    @property
    def trained_codec(self) -> Codec | None:
        """The codec that it was trained for, if that was recorded."""
        return parse(self.provenance["codec"]) if "codec" in self.provenance else None


def read_config(file: IO[bytes], label: str) -> dict[str, Any]:
    """The serialised model in a .keras file, once it is known to be one of ours."""
    try:
        with zipfile.ZipFile(file) as archive:
            config = json.loads(archive.read("config.json"))
    except (zipfile.BadZipFile, KeyError, ValueError):
        raise OtoError(f"{label} is not a .keras model file.") from None
    card = config.get("config", {}).get("card")
    if card is None:
        raise OtoError(f"{label} does not report its halo: it was not made by oto_tf.OTO, oto_tf.ARCNN or oto train.")
    if card["format"] > FORMAT:
        raise OtoError(f"{label} was saved by a newer oto-tf (model format {card['format']}). Upgrade oto-tf.")
    return config
