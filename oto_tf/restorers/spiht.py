"""The SPIHT restorer and its guard."""

from collections.abc import Mapping
from typing import Any, ClassVar

from keras import ops

from ..blocks.base import Tensor, register
from ..codecs.spiht import FINEST_RATIO
from .base import Given, Restorer
from .positions import POSITION_BANDS, block_positions

_FULL_RATIO, _COARSEST_RATIO = 8.0, 128.0
_FLAT = 0.25


@register
class SpihtRestorer(Restorer):
    """Restores one band that SPIHT coded in blocks of the size that its provenance names.

    Its parameter is the `ratio` that would give 8-bit samples the same bits, which `SPIHT.passes` makes. The network
    also gets each pixel's place in its block, and how rough the block is: all blocks get the same bytes, so the
    rougher one is, the more coarsely it was quantised.
    """

    kind = "spiht"
    parameters: ClassVar = {"ratio": ((), "float32")}
    conditions = 1
    side_bands = POSITION_BANDS + 1

    @property
    def grid(self) -> int:  # type: ignore[override]
        return self.provenance.get("block", 32)

    def network_inputs(self, pixels: Tensor, parameters: Mapping[str, Tensor]) -> Any:
        dtype, roughness = self.network.layers[-1].compute_dtype, _roughness(pixels, self.grid)
        centred, rough = (ops.cast(band, dtype) for band in ((pixels - 128) / 32, ops.log(roughness / 4)))
        bands = ops.concatenate([centred, rough, block_positions(centred, self.grid)], axis=-1)
        return [bands, 1.5 * ops.log(_ratio(parameters) / 20)[:, None]]

    def correction(self, estimate: Tensor, given: Given, training: bool) -> Tensor:
        ratio, roughness = _ratio(given.parameters), _roughness(given.pixels, self.grid)
        correction = ops.cast(estimate, "float32") * ops.sqrt(roughness * ratio[:, None, None, None] / 4)
        if training or not self.guards:
            return correction
        # Near lossless, the network errs more than the codec did. A flat block spent all its bytes on its mean.
        strength = ops.clip((ratio - FINEST_RATIO) / (_FULL_RATIO - FINEST_RATIO), 0, 1)
        return correction * ops.where(roughness > _FLAT + 1e-4, strength[:, None, None, None], 0.0)


def _ratio(parameters: Mapping[str, Tensor]) -> Tensor:
    return ops.clip(parameters["ratio"], FINEST_RATIO, _COARSEST_RATIO)


def _roughness(pixels: Tensor, block: int) -> Tensor:
    """For each pixel, about the mean absolute difference of neighbours inside its block."""
    batch, height, width, _ = ops.shape(pixels)
    blocks = ops.reshape(pixels, (-1, block, width // block, block))
    steps = (blocks[:, 1:] - blocks[:, :-1], blocks[..., 1:] - blocks[..., :-1])
    mean = _FLAT + sum(ops.mean(ops.abs(step), axis=(1, 3), keepdims=True) for step in steps) / 2
    return ops.reshape(ops.tile(mean, (1, block, 1, block)), (batch, height, width, 1))
