"""The JPEG 2000 restorer and its guards."""

from collections.abc import Mapping
from typing import ClassVar

import numpy as np
from keras import ops

from ..layers.base import Tensor, register
from ..layers.reshaping import mix_bands
from .base import FROM_YCC, TO_YCC, Restorer

_CHROMA = np.array([0, 1, 1], "float32")[:, None]


@register
class Jpeg2000Restorer(Restorer):
    """Restores JPEG 2000 of any rate.

    Its parameters are scalars that a measured `JPEG2000` makes in `passes`: the `gap`, whether the image is `grey`,
    and for the guards the `strength` of the correction and its `limit` in levels.
    """

    kind = "jpeg2000"
    parameters: ClassVar = dict.fromkeys(("gap", "grey", "strength", "limit"), ((), "float32"))
    grid = 8

    def correction(self, pixels: Tensor, parameters: Mapping[str, Tensor], training: bool) -> Tensor:
        grey, strength, limit = (parameters[name][:, None, None] for name in ("grey", "strength", "limit"))
        to_planes, from_planes = TO_YCC[None] / 32, 4 * FROM_YCC * (1 - grey * _CHROMA)
        if pixels.shape[-1] == 1:
            to_planes, from_planes = to_planes.sum(axis=1, keepdims=True), from_planes[:, :, :1]
        estimate = ops.cast(self.network(mix_bands(pixels - 128, to_planes), training=training), "float32")
        if training or not self.guards:
            return mix_bands(estimate, from_planes)
        return ops.clip(mix_bands(estimate, from_planes * strength), -limit[..., None], limit[..., None])
