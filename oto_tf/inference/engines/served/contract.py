"""What an exported model and its client agree on."""

import json
from dataclasses import asdict, dataclass

from oto_tf.card import FORMAT as CARD_FORMAT
from oto_tf.card import ModelCard
from oto_tf.errors import OtoError

FORMAT = 1

PIXELS, FLOAT, JPEG, MANIFEST = "serving_default", "float", "jpeg", "manifest"
PACKED = "packed"
"""`PIXELS`, with each image as a serialised tensor: the server would send uint8 as varints, larger and slower."""
IN_BFLOAT16 = "_bfloat16"
"""Ends the names of the faster forms of `PACKED` and `FLOAT`, which an export has only if they were asked for."""

MAX_PIXELS = 64_000_000
"""The most pixels in one image, and in one batch of the pixel signatures."""
MAX_SIDE = 65_500
"""The longest side of an image, which is also libjpeg's limit."""


@dataclass(frozen=True)
class Manifest:
    """What an export says of itself.

    Attributes:
        card: The model's card.
        digest: Differs between any two exports that could give different pixels.
        bfloat16: Whether it has the signatures in bfloat16.
        bands: The band counts that the pixel signatures take.
        parameters: The dtype of each of their inputs other than the pixels.
        format: The version of the signatures and of this record.
    """

    card: ModelCard
    digest: str
    bfloat16: bool
    bands: list[int]
    parameters: dict[str, str]
    format: int = FORMAT

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str | bytes, label: str) -> "Manifest":
        try:
            fields = json.loads(text)
            if fields["format"] > FORMAT or fields["card"]["format"] > CARD_FORMAT:
                raise OtoError(f"{label} was exported by a newer oto-tf. Upgrade oto-tf.")
            return cls(**fields | {"card": ModelCard(**fields["card"])})
        except (ValueError, KeyError, TypeError):
            raise OtoError(f"{label} was not written by oto export: its manifest cannot be read.") from None
