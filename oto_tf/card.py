"""What a pipeline must know of a model, readable from its file without Keras."""

import json
import zipfile
from dataclasses import dataclass, field
from typing import IO, Any

from .errors import OtoError

FORMAT = 1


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
        provenance: How it was made, such as its `version`, the `codec` it was trained on and its `recipe`.
        format: The version of the saved configuration.
    """

    name: str
    kind: str | None
    bands: int
    halo: int
    alignment: int
    multiply_adds: int
    provenance: dict[str, Any] = field(default_factory=dict, hash=False)
    format: int = FORMAT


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
