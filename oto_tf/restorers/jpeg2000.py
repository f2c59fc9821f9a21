"""The JPEG 2000 restorer and its guards."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from keras import ops

from ..blocks.base import Tensor, register
from ..blocks.reshaping import mix_bands
from ..codecs.transforms import FROM_YCC, TO_YCC
from . import guards
from .base import Given, Restorer

_CHROMA = np.array([0, 1, 1], "float32")[:, None]


@register
class Jpeg2000Restorer(Restorer):
    """Restores JPEG 2000 of any rate.

    Its parameters are scalars that a measured `JPEG2000` makes in `passes`: the `gap`, whether the image is `grey`,
    and for the guards the `strength` of the correction. The network is conditioned on the first two.
    """

    kind = "jpeg2000"
    parameters: ClassVar = dict.fromkeys(("gap", "grey", "strength"), ((), "float32"))
    grid = 8
    guards_blocks = True
    conditions = 2

    def network_inputs(self, pixels: Tensor, parameters: Mapping[str, Tensor]) -> Any:
        gap, grey = _gap(parameters), parameters["grey"][:, None, None]
        to_planes = ops.divide(TO_YCC, _scale(gap))
        to_planes = ops.sum(to_planes, axis=1, keepdims=True) if pixels.shape[-1] == 1 else to_planes
        return [mix_bands(pixels - 128, to_planes), ops.concatenate([ops.log(gap / 16), 2 * grey], axis=1)[..., 0]]

    def block_shares(self, planes: Tensor, parameters: Mapping[str, Tensor]) -> Tensor:
        gap, strength = _gap(parameters)[..., None], parameters["strength"][:, None, None, None]
        low, high = (bound * _scale(gap) for bound in guards.block_bounds(planes))
        # Artifacts are about as large as the gap, so a block that varies less has little to remove, and a collar none.
        shares = strength * ops.minimum(ops.max(high - low, axis=3, keepdims=True) / gap, 1)
        return shares * ops.where(_CHROMA[:, 0] > 0, guards.chroma_share(low, high, self.halo), 1.0)

    def correction(self, estimate: Tensor, given: Given, training: bool) -> Tensor:
        gap, grey = _gap(given.parameters), given.parameters["grey"][:, None, None]
        from_planes = ops.multiply(FROM_YCC, ops.sqrt(gap) * (1 - grey * _CHROMA))[:, :, : given.pixels.shape[-1]]
        return mix_bands(ops.cast(estimate, "float32"), from_planes)


def _scale(gap: Tensor) -> Tensor:
    """The levels in one unit of the network's input."""
    return 8 * ops.sqrt(gap)


def _gap(parameters: Mapping[str, Tensor]) -> Tensor:
    return ops.clip(parameters["gap"], 0.5, 256)[:, None, None]
