"""The JPEG restorer and its guards."""

from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from keras import ops

from ..blocks.base import Tensor, register
from ..blocks.quantisation import ClipToInterval
from ..blocks.reshaping import mix_bands
from ..codecs.jpeg import FULL_STEP, MODE_FLAGS, USELESS_STEP
from ..codecs.transforms import FROM_YCC, TO_YCC
from ..networks import Network
from . import guards
from .base import Given, Restorer

_FLAGS = np.array(list(MODE_FLAGS.values()), "float32")
_LUMA_ONLY = np.array([1, 0, 0], "float32")
_TO_PLANES = np.array([TO_YCC, TO_YCC, TO_YCC, np.eye(3), TO_YCC * _LUMA_ONLY], "float32")
_FROM_PLANES = np.array([FROM_YCC, FROM_YCC, FROM_YCC, np.eye(3), FROM_YCC * _LUMA_ONLY[:, None]], "float32")
_CHROMA = _LUMA_ONLY == 0
_NO_LIMIT = 2.0**16


@register
class JpegRestorer(Restorer):
    """Restores JPEG of any quality and mode.

    Its parameters are `tables`, (2, 64) luma and chroma steps in row-major order, and `mode`, an index into
    `oto_tf.codecs.jpeg.MODES`. `JPEG.passes` makes both.
    """

    kind = "jpeg"
    parameters: ClassVar = {"tables": ((2, 64), "float32"), "mode": ((), "int32")}
    grid = 8
    guard_reach = guards.REACH
    guards_blocks = True
    conditions = 2 * 64 + 1 + _FLAGS.shape[1]

    def __init__(self, network: Network, *args: Any, **kwargs: Any) -> None:
        super().__init__(network, *args, **kwargs)
        self.clip = ClipToInterval(dtype=network.precision, name="clip")
        self.clip.built = True

    def network_inputs(self, pixels: Tensor, parameters: Mapping[str, Tensor]) -> Any:
        tables, mode = parameters["tables"], parameters["mode"]
        step, to_planes = _typical_step(tables), ops.take(_TO_PLANES, mode, axis=0)
        to_planes = ops.sum(to_planes, axis=1, keepdims=True) if pixels.shape[-1] == 1 else to_planes
        shape = ops.reshape(0.3 * ops.log(tables / step), (-1, 128))
        condition = ops.concatenate([shape, ops.log(step[:, 0] / 32), 2 * ops.take(_FLAGS, mode, axis=0)], axis=1)
        return [mix_bands(pixels - 128, to_planes / (6 * ops.sqrt(step))), condition]

    def block_shares(self, planes: Tensor, parameters: Mapping[str, Tensor]) -> Tensor:
        tables, flags = parameters["tables"], ops.take(_FLAGS, parameters["mode"], axis=0)[:, None, None]
        step = _typical_step(tables)[..., None]
        low, high = (bound * 6 * ops.sqrt(step) for bound in guards.block_bounds(planes))
        halved, is_chroma = (flags[..., :1] > 0) & _CHROMA, (flags[..., 2:3] == 0) & _CHROMA
        shares = guards.not_flat(low, high) * _off_the_ends(low, high, tables[:, None, :1, :1], is_chroma)
        # One step of a block's mean, and a slope that leaves its first frequency at zero.
        steepest = (tables[:, :1, :1] / 8 + tables[:, :1, 1:2] / 10)[..., None]
        shares *= guards.not_enlarged(low[..., :1], high[..., :1], steepest, self.halo)
        shares *= _for_tables(step, halved)
        # Under fine tables calm chroma probably always was calm, and the more so where luma spans many steps.
        if_calm = step / 10 * ops.minimum(7 * step / ((high - low)[..., :1] + 1e-3), 1)
        return shares * ops.where(is_chroma, guards.chroma_share(low, high, self.halo, if_calm), 1.0)

    def correction(self, estimate: Tensor, given: Given, training: bool) -> Tensor:
        tables, mode = given.parameters["tables"], given.parameters["mode"]
        unit = ops.sqrt(_typical_step(tables))
        from_planes = ops.take(_FROM_PLANES, mode, axis=0)[:, :, : given.pixels.shape[-1]] * unit
        if training:
            return mix_bands(ops.cast(estimate, "float32"), from_planes)
        # Subsampled chroma was quantised on another grid, so it has no interval here.
        chroma = ops.where(ops.take(_FLAGS, mode, axis=0)[:, :1, None] > 0, _NO_LIMIT, tables[:, 1:])
        return self.clip(estimate, ops.concatenate([tables[:, :1], chroma, chroma], axis=1) / unit, mix=from_planes)


def _typical_step(tables: Tensor) -> Tensor:
    return ops.exp(ops.mean(ops.log(tables[:, :1]), axis=2, keepdims=True))


def _for_tables(step: Tensor, halved: Tensor) -> Tensor:
    """Each plane's share of the correction. With fine tables the network errs more than the codec did."""
    share = (step - USELESS_STEP) / (FULL_STEP - USELESS_STEP)
    # Halved chroma has lost detail at any quality, so some of its correction stays.
    return ops.clip(ops.where(halved, (step + 0.5) / 7, share), 0, 1)


def _off_the_ends(low: Tensor, high: Tensor, mean_step: Tensor, is_chroma: Tensor) -> Tensor:
    """0 for a block that is nearly black or white throughout: the network would pull it the rest of the way."""
    margin = 127.5 - ops.maximum(low, -high)
    margin = ops.where(is_chroma, margin[..., :1], margin)
    return ops.clip((margin - 8 - mean_step / 10) / 6, 0, 1)
