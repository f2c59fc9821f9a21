"""The signatures of an exported model, in standard TensorFlow operations."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from ..architecture import round_up
from ..layers.base import Tensor
from ..restorers import Restorer
from .checks import after, check_size
from .contract import JPEG_SIGNATURE, MANIFEST_SIGNATURE, MAX_PIXELS, PIXEL_SIGNATURES, Manifest
from .jpeg_file import decode_jpeg

Parameters = Mapping[str, Tensor]

# The default level takes several times as long as restoring does, to save a tenth.
_PNG_COMPRESSION = 1


class Signatures:
    """Wraps a restorer. Images go through it one at a time and in tiles, so its memory does not grow with them.

    Args:
        restorer: What to run.
        manifest: What the export says of itself.
        tile: The side of a tile without its halo. A tile may be up to half as long again.
    """

    def __init__(self, restorer: Restorer, manifest: Manifest, tile: int) -> None:
        self.restorer, self.manifest, self.tile = restorer, manifest, tile
        self._restore_tile = {
            bands: _trace(restorer.stored_to_stored, tf.TensorSpec((1, None, None, bands)), self._parameter_specs(1))
            for bands in manifest.bands
        }

    def trace(self) -> dict[str, Any]:
        """Each signature's concrete function, by name."""
        signatures = {MANIFEST_SIGNATURE: _trace(self._describe, ask=tf.TensorSpec([None], "int32", "ask"))}
        for dtype, name in PIXEL_SIGNATURES.items():
            pixels = tf.TensorSpec([None] * 4, dtype, "pixels")
            signatures[name] = _trace(self._restore_batch, pixels=pixels, **self._parameter_specs(None))
        if self.restorer.kind == "jpeg":
            files = tf.TensorSpec([None], "string", "jpeg_bytes")
            signatures[JPEG_SIGNATURE] = _trace(self._restore_files, jpeg_bytes=files)
        return signatures

    def _parameter_specs(self, batch: int | None) -> dict[str, tf.TensorSpec]:
        return {
            name: tf.TensorSpec((batch, *shape), dtype, name)
            for name, (shape, dtype) in self.restorer.parameters.items()
        }

    def _describe(self, ask: Tensor) -> dict[str, Tensor]:
        # A server that batches needs an input, and an output of the same length.
        return {"manifest": tf.fill(tf.shape(ask), self.manifest.to_json())}

    def _restore_batch(self, pixels: Tensor, **parameters: Tensor) -> dict[str, Tensor]:
        batch, height, width, bands = tf.unstack(tf.shape(pixels), 4)
        taken = " or ".join(map(str, self.manifest.bands))
        pixels = after(pixels, tf.reduce_any(bands == self.manifest.bands), f"This model takes {taken} bands.", bands)
        pixels = check_size(pixels, height, width)
        total = tf.size(pixels, "int64") // tf.cast(tf.maximum(bands, 1), "int64")
        pixels = after(pixels, (total > 0) & (total <= MAX_PIXELS), f"A batch has 1 to {MAX_PIXELS:,} pixels.", total)
        for name, values in parameters.items():
            rows = tf.shape(values)[0]
            pixels = after(pixels, rows == batch, f"{name} must have one row for each image of the batch.", rows)

        def restore_one(index: Tensor) -> Tensor:
            own = {name: tf.gather(values, [index]) for name, values in parameters.items()}
            return self._restore_image(pixels[index], own)

        restored = tf.map_fn(restore_one, tf.range(batch), parallel_iterations=1, fn_output_signature=pixels.dtype)
        return {"restored": restored, "digest": tf.fill([batch], self.manifest.digest)}

    def _restore_files(self, jpeg_bytes: Tensor) -> dict[str, Tensor]:
        def restore_one(content: Tensor) -> Tensor:
            pixels, parameters = decode_jpeg(content)
            batched = {name: parameters[name][None] for name in self.restorer.parameters}
            return tf.io.encode_png(self._restore_image(pixels, batched), _PNG_COMPRESSION)

        return {"png_bytes": tf.map_fn(restore_one, jpeg_bytes, parallel_iterations=1)}

    def _restore_image(self, image: Tensor, parameters: Parameters) -> Tensor:
        """Restores (height, width, bands) to the same, given parameters with a batch axis of one."""

        def restore_strip(strip: Tensor) -> Tensor:
            return self._in_pieces(lambda tile: self._restore_any_bands(tile, parameters), strip, axis=1)

        return self._in_pieces(restore_strip, image, axis=0)

    def _in_pieces(self, restore: Callable[[Tensor], Tensor], image: Tensor, axis: int) -> Tensor:
        """Restores an image in pieces along one axis, each with its halo."""
        length, halo = tf.shape(image)[axis], self.restorer.halo
        count = tf.maximum((length + self.tile // 2) // self.tile, 1)
        step = round_up((length + count - 1) // count, self.restorer.alignment)

        def cut(pixels: Tensor, start: Tensor, stop: Tensor) -> Tensor:
            return pixels[:, start:stop] if axis else pixels[start:stop]

        def add_piece(start: Tensor, done: Tensor) -> tuple[Tensor, Tensor]:
            first = tf.maximum(start - halo, 0)
            restored = restore(cut(image, first, start + step + halo))
            piece = cut(restored, start - first, start - first + step)
            return start + step, tf.cond(start > 0, lambda: tf.concat([done, piece], axis), lambda: piece)

        shapes = tf.TensorShape([]), tf.TensorShape([None] * 3)
        return tf.while_loop(lambda start, _: start < length, add_piece, (0, image), shapes, parallel_iterations=1)[1]

    def _restore_any_bands(self, tile: Tensor, parameters: Parameters) -> Tensor:
        def branch(bands: int) -> Callable[[], Tensor]:
            def restore() -> Tensor:
                pixels = tf.cast(tf.ensure_shape(tile[None], (1, None, None, bands)), "float32")
                return self._restore_tile[bands](pixels, parameters)[0]

            return restore

        *others, last = self.manifest.bands
        restored = (
            tf.case([(tf.shape(tile)[2] == bands, branch(bands)) for bands in others], branch(last))
            if others
            else branch(last)()
        )
        return tf.saturate_cast(tf.round(restored), "uint8") if tile.dtype == tf.uint8 else restored


def _trace(function: Callable[..., Any], *specs: Any, **named_specs: Any) -> Any:
    return tf.function(function, autograph=False).get_concrete_function(*specs, **named_specs)
