"""JPEG compression as matrix products, so that the device that trains can do it for each patch."""

from functools import cache

import numpy as np
from keras import ops

from ..blocks.base import Tensor
from ..codecs.jpeg import MODE_FLAGS, MODES
from ..codecs.transforms import FROM_YCC, TO_YCC, jpeg_decoder

_HALVED = np.array([flags[:2] for flags in MODE_FLAGS.values()], "int32")
_TO_PLANES = np.array([np.eye(3) if mode == "rgb" else TO_YCC for mode in MODES], "float32")
_FROM_PLANES = np.array([np.eye(3) if mode == "rgb" else FROM_YCC for mode in MODES], "float32")


def simulate_jpeg(clean: Tensor, tables: Tensor, mode: Tensor, dct_resampling: Tensor) -> Tensor:
    """Encodes and decodes a batch of square patches, each with its own settings.

    Args:
        clean: Float32 whole levels of shape (batch, side, side, 1 or 3). The side is a multiple of 16, and in grey
            mode the bands are equal.
        tables: (batch, 2, 64) luma and chroma steps, in row-major order.
        mode: (batch,) indexes into `oto_tf.codecs.jpeg.MODES`.
        dct_resampling: (batch, 2), for the encoder and the decoder: 1 where it resamples chroma in the DCT domain,
            as IJG libjpeg 9 does, and 0 for libjpeg-turbo's box and triangle filters.

    Example:
        >>> flat, steps = ops.full((1, 16, 16, 1), 133.0), ops.full((1, 2, 64), 64.0)
        >>> float(simulate_jpeg(flat, steps, ops.array([4]), ops.array([[0, 0]]))[0, 0, 0, 0])
        136.0
    """
    _, side, _, bands = clean.shape
    analysis, synthesis = _transforms(side)
    steps = ops.tile(ops.reshape(tables, (-1, 2, 8, 8)), (1, 1, side // 8, side // 8))
    planes = ops.reshape(ops.transpose(clean - 128, (0, 3, 1, 2)), (-1, bands, side * side))
    if bands == 3:
        planes = ops.round(ops.matmul(ops.swapaxes(ops.take(_TO_PLANES, mode, axis=0), 1, 2), planes))
    planes = ops.reshape(planes, (-1, bands, side, side))
    decoded = _round_trip(planes[:, :1], steps[:, :1], analysis[0], analysis[0], synthesis[0], synthesis[0])
    if bands == 3:
        halved = ops.take(_HALVED, mode, axis=0)
        matrices = [
            ops.take(table, halved[:, axis] * (1 + dct_resampling[:, stage]), axis=0)[:, None]
            for stage, table in enumerate((analysis, synthesis))
            for axis in (1, 0)
        ]
        decoded = ops.concatenate([decoded, _round_trip(planes[:, 1:], steps[:, 1:], *matrices)], axis=1)
        from_planes = ops.swapaxes(ops.take(_FROM_PLANES, mode, axis=0), 1, 2)
        decoded = ops.reshape(ops.matmul(from_planes, ops.reshape(decoded, (-1, 3, side * side))), (-1, 3, side, side))
    return ops.transpose(ops.clip(ops.round(decoded) + 128, 0, 255), (0, 2, 3, 1))


def _round_trip(
    planes: Tensor, steps: Tensor, down: Tensor, across: Tensor, undo_down: Tensor, undo_across: Tensor
) -> Tensor:
    coefficients = ops.matmul(ops.matmul(down, planes), ops.swapaxes(across, -1, -2))
    stored = ops.round(coefficients / steps) * steps
    return ops.clip(ops.round(ops.matmul(ops.matmul(undo_down, stored), ops.swapaxes(undo_across, -1, -2))), -128, 127)


@cache
def _transforms(side: int) -> tuple[np.ndarray, np.ndarray]:
    """Along one axis, the matrices to coefficients and back: at full size, halved by filters, and halved by DCT.

    A halved plane fills the first half of the coefficients, so that all modes have one shape.
    """
    full, repeat, triangle, padded = (jpeg_decoder(side, how) for how in ("none", "repeat", "triangle", "dct"))
    analysis = [full.T, *(np.vstack([matrix.T / 2, 0 * matrix.T]) for matrix in (repeat, padded))]
    synthesis = [full, *(np.hstack([matrix, 0 * matrix]) for matrix in (triangle, padded))]
    return np.array(analysis, "float32"), np.array(synthesis, "float32")
