"""The SPIHT restorer and its guard."""

from collections.abc import Mapping
from typing import ClassVar

from keras import ops

from ..layers.base import Tensor, register
from .base import Restorer
from .positions import POSITION_BANDS, block_positions

_TRAINED_RATIOS = 2.5, 128.0


@register
class SpihtRestorer(Restorer):
    """Restores one band that SPIHT coded in blocks of the size that its provenance names.

    Its parameter is the `ratio` that would give 8-bit samples the same bits, which `SPIHT.passes` makes. The network
    is also told each pixel's place in its block, and how rough the block is: all blocks get the same bytes, so the
    rougher one is, the more coarsely it was quantised.
    """

    kind = "spiht"
    parameters: ClassVar = {"ratio": ((), "float32")}
    conditions = 1
    side_bands = POSITION_BANDS + 1

    @property
    def grid(self) -> int:  # type: ignore[override]
        return vars(self)["provenance"].get("block", 32)

    def correction(self, pixels: Tensor, parameters: Mapping[str, Tensor], training: bool) -> Tensor:
        ratio = ops.clip(parameters["ratio"], *_TRAINED_RATIOS)
        roughness = _roughness(pixels, self.grid)
        dtype = self.network.layers[-1].compute_dtype
        centred, told = (ops.cast(band, dtype) for band in ((pixels - 128) / 32, ops.log(roughness / 4)))
        bands = ops.concatenate([centred, told, block_positions(centred, self.grid)], axis=-1)
        estimate = self.network([bands, 1.5 * ops.log(ratio / 20)[:, None]], training=training)
        return ops.cast(estimate, "float32") * ops.sqrt(roughness * ratio[:, None, None, None] / 4)


def _roughness(pixels: Tensor, block: int) -> Tensor:
    """For each pixel, about the mean absolute difference of neighbours inside its block."""
    batch, height, width, _ = ops.shape(pixels)
    blocks = ops.reshape(pixels, (-1, block, width // block, block))
    steps = (blocks[:, 1:] - blocks[:, :-1], blocks[..., 1:] - blocks[..., :-1])
    mean = 0.25 + sum(ops.mean(ops.abs(step), axis=(1, 3), keepdims=True) for step in steps) / 2
    return ops.reshape(ops.tile(mean, (1, block, 1, block)), (batch, height, width, 1))
