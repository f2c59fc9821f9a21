"""The JPEG 2000 restorer and its guards."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from keras import ops

from ..blocks.base import Tensor, register
from ..blocks.reshaping import mix_bands
from ..codecs.transforms import FROM_YCC, TO_YCC
from . import guards
from .base import Restorer

_CHROMA = np.array([0, 1, 1], "float32")[:, None]


@register
class Jpeg2000Restorer(Restorer):
    """Restores JPEG 2000 of any rate.

    Its parameters are scalars that a measured `JPEG2000` makes in `passes`: the `gap`, whether the image is `grey`,
    and for the guards the `strength` of the correction. The network is told the first two.
    """

    kind = "jpeg2000"
    parameters: ClassVar = dict.fromkeys(("gap", "grey", "strength"), ((), "float32"))
    grid = 8
    conditions = 2

    def correction(self, pixels: Tensor, parameters: Mapping[str, Tensor], training: bool) -> Tensor:
        gap, grey, strength = (parameters[name][:, None, None] for name in self.parameters)
        gap = ops.clip(gap, 0.5, 256)
        unit = ops.sqrt(gap / 16)
        to_planes, from_planes = ops.divide(TO_YCC, 32 * unit), ops.multiply(FROM_YCC, 4 * unit * (1 - grey * _CHROMA))
        if pixels.shape[-1] == 1:
            to_planes, from_planes = ops.sum(to_planes, axis=1, keepdims=True), from_planes[:, :, :1]
        condition = ops.concatenate([ops.log(gap / 16), 2 * grey], axis=1)[..., 0]
        estimate = ops.cast(self.network([mix_bands(pixels - 128, to_planes), condition], training=training), "float32")
        if training or not self.guards:
            return mix_bands(estimate, from_planes)

        correction = mix_bands(estimate, from_planes * strength)
        # Artifacts are about as large as the gap, so a block that varies less has little to remove, and a collar none.
        low, high = guards.block_bounds(pixels)
        weights = ops.minimum(ops.max(high - low, axis=3, keepdims=True) / gap[..., None], 1)
        return guards.weigh_blocks(correction, ops.repeat(weights, pixels.shape[-1], axis=3))
