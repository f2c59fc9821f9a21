"""Running a network that is told nothing about the codec, such as the paper's."""

from collections.abc import Mapping

from keras import ops

from ..blocks.base import Tensor, register
from ..codecs.transforms import TO_YCC
from ..errors import ArgumentError
from .base import Restorer


@register
class BlindRestorer(Restorer):
    """Wraps a network that maps pixels from 0 to 1 to restored ones.

    A one-band network restores the luma of a colour image, and a wider one takes a grey image as equal bands.
    """

    # Its inputs are not centred, so half precision would lose whole levels.
    tolerates_bfloat16 = False

    def correction(self, pixels: Tensor, parameters: Mapping[str, Tensor], training: bool) -> Tensor:
        given, taken = pixels.shape[-1], self.network.architecture.bands
        if given == taken:
            return self._change(pixels, training)
        if (given, taken) == (3, 1):
            return self._change(ops.matmul(pixels, TO_YCC[:, :1]), training)
        if given == 1:
            return ops.mean(self._change(ops.repeat(pixels, taken, axis=-1), training), axis=-1, keepdims=True)
        raise ArgumentError(f"{self.name} takes {taken} bands. Received: {given}")

    def _change(self, pixels: Tensor, training: bool) -> Tensor:
        return ops.cast(self.network(pixels / 255, training=training), "float32") * 255 - pixels
