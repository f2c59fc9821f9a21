"""The JPEG restorer and its guards."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from keras import ops

from ..codecs.jpeg import MODE_FLAGS
from ..layers.base import Tensor, register
from ..layers.quantisation import ClipToInterval
from ..layers.reshaping import mix_bands
from .base import FROM_YCC, TO_YCC, Restorer

if TYPE_CHECKING:
    from ..networks import Network

_FLAGS = np.array(list(MODE_FLAGS.values()), "float32")
_LUMA_ONLY = np.array([1, 0, 0], "float32")
_TO_PLANES = np.array([TO_YCC, TO_YCC, TO_YCC, np.eye(3), TO_YCC * _LUMA_ONLY], "float32")
_FROM_PLANES = np.array([FROM_YCC, FROM_YCC, FROM_YCC, np.eye(3), FROM_YCC * _LUMA_ONLY[:, None]], "float32")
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
    conditions = 2 * 64 + 1 + _FLAGS.shape[1]

    def __init__(self, network: "Network", *args: Any, **kwargs: Any) -> None:
        super().__init__(network, *args, **kwargs)
        self.clip = ClipToInterval(dtype=network.precision, name="clip")
        self.clip.built = True

    def correction(self, pixels: Tensor, parameters: Mapping[str, Tensor], training: bool) -> Tensor:
        tables, mode = parameters["tables"], parameters["mode"]
        flags, to_planes, from_planes = (ops.take(table, mode, axis=0) for table in (_FLAGS, _TO_PLANES, _FROM_PLANES))
        if pixels.shape[-1] == 1:
            to_planes, from_planes = ops.sum(to_planes, axis=1, keepdims=True), from_planes[:, :, :1]
        step = ops.exp(ops.mean(ops.log(tables[:, :1]), axis=2, keepdims=True))
        shape = ops.reshape(0.3 * ops.log(tables / step), (-1, 128))
        condition = ops.concatenate([shape, ops.log(step[:, 0] / 32), 2 * flags], axis=1)

        centred, unit = pixels - 128, ops.sqrt(step)
        estimate = self.network([mix_bands(centred, to_planes / (6 * unit)), condition], training=training)
        if training:
            return mix_bands(ops.cast(estimate, "float32"), from_planes * unit)

        # Subsampled chroma was quantised on another grid, so it has no interval here.
        subsampled = flags[:, :1, None] > 0
        chroma = ops.where(subsampled, _NO_LIMIT, tables[:, 1:])
        steps = ops.concatenate([tables[:, :1], chroma, chroma], axis=1) / unit
        if not self.guards:
            return self.clip(estimate, steps, mix=from_planes * unit)
        mix = from_planes * unit * _strength(step, subsampled)
        return self.clip(estimate, steps, mix=mix, weights=_outside_collar(centred))


def _strength(step: Tensor, subsampled: Tensor) -> Tensor:
    """Fades the correction out for fine tables, where the network errs more than the codec did."""
    return ops.where(subsampled, 1.0, ops.clip((step - 2) / 6, 0, 1))


def _outside_collar(centred: Tensor) -> Tensor:
    """0 for each block in which every value is all but black or white, and 1 for the others."""
    batch, height, width, bands = ops.shape(centred)
    columns = ops.min(ops.reshape(ops.abs(centred), (-1, 8, width * bands)), axis=1)
    nearest_grey = ops.min(ops.reshape(columns, (batch, height // 8, width // 8, 8 * bands)), axis=3, keepdims=True)
    return ops.cast(nearest_grey < 125, "float32")
