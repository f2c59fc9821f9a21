"""The signatures of an exported model, in standard TensorFlow operations."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from ..blocks.base import Tensor
from ..codecs import JPEG
from ..codecs.jpeg import MODE_FLAGS, MODES, USELESS_STEP
from ..inference.applicability import least_coarseness, why_inapplicable
from ..inference.engines.served import contract
from ..inference.engines.served.contract import MAX_PIXELS, Manifest
from .checks import after, check_size
from .jpeg_file import decode_jpeg
from .tiles import TiledRestorer, trace

# The default level takes longer than restoring does.
_PNG_COMPRESSION = 1


def signatures(manifest: Manifest, exact: TiledRestorer, bfloat16: TiledRestorer | None) -> dict[str, Any]:
    """Each signature's concrete function, by name."""
    traced = {
        contract.MANIFEST: _manifest_signature(manifest),
        contract.PIXELS: _pixel_signature(exact, manifest.digest, "uint8"),
    }
    for suffix, restorer in (("", exact), (contract.IN_BFLOAT16, bfloat16)):
        if restorer is not None:
            traced[contract.PACKED + suffix] = _pixel_signature(restorer, manifest.digest, "uint8", packed=True)
            traced[contract.FLOAT + suffix] = _pixel_signature(restorer, manifest.digest, "float32")
    if _takes_jpeg_files(manifest):
        traced[contract.JPEG] = _jpeg_signature(exact)
    return traced


def _takes_jpeg_files(manifest: Manifest) -> bool:
    """Whether the model is one for JPEG, or a network for grey and colour that is not conditioned and may take JPEG."""
    card = manifest.card
    if card.kind is not None:
        return card.kind == JPEG.kind
    return not why_inapplicable(card, JPEG(quality=1), 3, np.dtype("uint8")) and {1, 3} <= set(manifest.bands)


def _manifest_signature(manifest: Manifest) -> Any:
    def describe(ask: Tensor) -> dict[str, Tensor]:
        # A server that batches needs an input, and an output of the same length.
        return {"manifest": tf.fill(tf.shape(ask), manifest.to_json())}

    return trace(describe, ask=tf.TensorSpec([None], "int32", "ask"))


def _pixel_signature(restorer: TiledRestorer, digest: str, dtype: str, *, packed: bool = False) -> Any:
    def restore_pixels(pixels: Tensor, **parameters: Tensor) -> dict[str, Tensor]:
        pixels = _checked(pixels, parameters, restorer)
        batch = tf.shape(pixels)[0]

        def restore_one(index: Tensor) -> Tensor:
            restored = restorer(pixels[index], {name: values[index] for name, values in parameters.items()})
            return tf.io.serialize_tensor(restored) if packed else restored

        restored = _for_each(restore_one, tf.range(batch), tf.string if packed else pixels.dtype)
        return {"restored_bytes" if packed else "restored": restored, "digest": tf.fill([batch], digest)}

    return trace(restore_pixels, pixels=tf.TensorSpec([None] * 4, dtype, "pixels"), **restorer.parameter_specs(None))


def _jpeg_signature(restorer: TiledRestorer) -> Any:
    card, halved = restorer.restorer.card, [any(flags[:2]) for flags in MODE_FLAGS.values()]
    finest = math.inf if why_inapplicable(card, JPEG(quality=1), 3, np.dtype("uint8")) else least_coarseness(card)

    def restore_one(content: Tensor) -> Tensor:
        pixels, parameters = decode_jpeg(content)
        # As `oto_tf.restore` does, it leaves pixels alone where the model would do harm.
        step = tf.exp(tf.reduce_mean(tf.math.log(parameters["tables"][0])))
        fits = (step >= finest) & ((step > USELESS_STEP) | tf.gather(halved, parameters["mode"]))
        return tf.io.encode_png(tf.cond(fits, lambda: restorer(pixels, parameters), lambda: pixels), _PNG_COMPRESSION)

    def restore_files(jpeg_bytes: Tensor) -> dict[str, Tensor]:
        return {"png_bytes": _for_each(restore_one, jpeg_bytes, tf.string)}

    return trace(restore_files, jpeg_bytes=tf.TensorSpec([None], "string", "jpeg_bytes"))


def _for_each(function: Callable[[Tensor], Tensor], batch: Tensor, dtype: tf.DType) -> Tensor:
    """One image at a time: that bounds the memory, and a lone image's parameters fold into the network's weights."""
    return tf.map_fn(function, batch, parallel_iterations=1, fn_output_signature=dtype)


def _checked(pixels: Tensor, parameters: dict[str, Tensor], restorer: TiledRestorer) -> Tensor:
    batch, height, width, bands = tf.unstack(tf.shape(pixels), 4)
    taken = " or ".join(map(str, restorer.bands))
    pixels = after(pixels, tf.reduce_any(bands == restorer.bands), f"This model takes {taken} bands.", bands)
    pixels = check_size(pixels, height, width)
    total = tf.reduce_prod(tf.cast([batch, height, width], "int64"))
    pixels = after(pixels, (total > 0) & (total <= MAX_PIXELS), f"A batch has 1 to {MAX_PIXELS:,} pixels.", total)
    for name, values in parameters.items():
        rows = tf.shape(values)[0]
        pixels = after(pixels, rows == batch, f"{name} must have one row for each image of the batch.", rows)
        if values.dtype.is_floating:
            pixels = after(pixels, tf.reduce_all(tf.math.is_finite(values)), f"{name} must be finite.")
    if restorer.restorer.kind == JPEG.kind:
        tables, mode = parameters["tables"], parameters["mode"]
        pixels = after(pixels, tf.reduce_all(tables > 0), "Every step of the tables must be above 0.")
        known = tf.reduce_all((mode >= 0) & (mode < len(MODES)))
        pixels = after(pixels, known, f"mode is an index from 0 to {len(MODES) - 1}, into {', '.join(MODES)}.")
    return pixels
