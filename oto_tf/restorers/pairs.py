"""The restorer of a codec that is known only from matched clean and degraded images."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from keras import ops

from ..blocks.base import Tensor, register
from ..errors import ArgumentError
from .base import Given, Restorer
from .positions import POSITION_BANDS, block_positions


@register
class PairRestorer(Restorer):
    """Takes all bands together, with the values that the files hold, and needs no parameters.

    Its provenance holds what training measured: the bands' `means` and `spread`, the size of a `level` of the
    correction, and the `block` period.
    """

    side_bands = POSITION_BANDS

    @property
    def grid(self) -> int:  # type: ignore[override]
        return math.lcm(self.provenance["block"], 2)

    # Fine errors in deep data are far below what half precision resolves of the pixels.
    tolerates_bfloat16 = False

    @property
    def band_counts(self) -> list[int]:
        return [self.network.architecture.bands]

    def network_inputs(self, pixels: Tensor, parameters: Mapping[str, Tensor]) -> Any:
        facts = self.provenance
        if pixels.shape[-1] != len(facts["means"]):
            raise ArgumentError(f"{self.name} takes {len(facts['means'])} bands. Received: {pixels.shape[-1]}")
        centred = (pixels - np.array(facts["means"], "float32")) / facts["spread"]
        return ops.concatenate([centred, block_positions(centred, self.grid)], axis=-1)

    def correction(self, estimate: Tensor, given: Given, training: bool) -> Tensor:
        return ops.cast(estimate, "float32") * (4 * self.provenance["level"])
