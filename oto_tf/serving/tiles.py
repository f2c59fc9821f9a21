"""Running a restorer over an image of any size and band count, inside the graph."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import tensorflow as tf

from ..blocks.base import Tensor
from ..geometry import round_up
from ..restorers import Restorer


class TiledRestorer:
    """Restores one image a tile at a time, so that the feature maps' memory does not grow with it.

    Args:
        restorer: What to run.
        side: The side of a tile without its halo. A tile may be up to half as long again, so a chunk stays whole.
    """

    def __init__(self, restorer: Restorer, side: int) -> None:
        self.restorer, self.side = restorer, side
        self._by_bands = {
            bands: trace(restorer.predict_pixels, tf.TensorSpec((1, None, None, bands)), self.parameter_specs(1))
            for bands in restorer.band_counts
        }

    @property
    def bands(self) -> list[int]:
        """The band counts that it takes."""
        return list(self._by_bands)

    def parameter_specs(self, batch: int | None) -> dict[str, tf.TensorSpec]:
        described = self.restorer.parameters.items()
        return {name: tf.TensorSpec((batch, *shape), dtype, name) for name, (shape, dtype) in described}

    def __call__(self, image: Tensor, parameters: Mapping[str, Tensor]) -> Tensor:
        """Restores (height, width, bands) of uint8 or float32 to the same. Parameters have no batch axis."""
        restore_tile = partial(self._restore_tile, {name: parameters[name][None] for name in self.restorer.parameters})
        return self._in_pieces(partial(self._in_pieces, restore_tile, 1), 0, image)

    def _in_pieces(self, restore: Callable[[Tensor], Tensor], axis: int, image: Tensor) -> Tensor:
        """Restores an image in pieces along one axis, each with its halo."""
        length, halo = tf.shape(image)[axis], self.restorer.halo
        count = tf.maximum((length + self.side // 2) // self.side, 1)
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

    def _restore_tile(self, parameters: Mapping[str, Tensor], tile: Tensor) -> Tensor:
        def restore(bands: int) -> Tensor:
            pixels = tf.cast(tf.ensure_shape(tile[None], (1, None, None, bands)), "float32")
            return self._by_bands[bands](pixels, parameters)[0]

        index = tf.argmax(tf.shape(tile)[2] == self.bands, output_type="int32")
        restored = tf.switch_case(index, [partial(restore, bands) for bands in self.bands])
        return tf.saturate_cast(tf.round(restored), "uint8") if tile.dtype == tf.uint8 else restored


def trace(function: Callable[..., Any], *specs: Any, **named_specs: Any) -> Any:
    """The concrete function for these inputs."""
    return tf.function(function, autograph=False).get_concrete_function(*specs, **named_specs)
