"""Running a network that is not conditioned on the codec, such as the paper's."""

from collections.abc import Mapping
from typing import Any

from keras import ops

from ..blocks.base import Tensor, register
from ..codecs.transforms import TO_YCC
from ..errors import ArgumentError
from .base import Given, Restorer


@register
class BlindRestorer(Restorer):
    """Wraps a network that maps pixels from 0 to 1 to restored ones.

    A one-band network restores the luma of a colour image, and a wider one takes a grey image as equal bands.
    """

    # Its inputs are not centred, so half precision would lose whole levels.
    tolerates_bfloat16 = False

    @property
    def band_counts(self) -> list[int]:
        return [1, 3] if self.network.architecture.bands == 1 else super().band_counts

    def network_inputs(self, pixels: Tensor, parameters: Mapping[str, Tensor]) -> Any:
        given, taken = pixels.shape[-1], self.network.architecture.bands
        if (given, taken) == (3, 1):
            return ops.matmul(pixels, TO_YCC[:, :1]) / 255
        if given not in (1, taken):
            raise ArgumentError(f"{self.name} takes {taken} bands. Received: {given}")
        return (pixels if given == taken else ops.repeat(pixels, taken, axis=-1)) / 255

    def correction(self, estimate: Tensor, given: Given, training: bool) -> Tensor:
        change = (ops.cast(estimate, "float32") - given.planes) * 255
        return ops.mean(change, axis=-1, keepdims=True) if given.pixels.shape[-1] < change.shape[-1] else change
