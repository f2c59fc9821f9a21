"""Looking inside a network: the sum and difference feature maps, and their share of high frequencies."""

from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from .blocks.reshaping import pad_to_multiple
from .codecs import JPEG, Codec, parse
from .codecs.base import Pass
from .errors import ArgumentError
from .networks import Network
from .pixels import as_image
from .restorers import Restorer
from .saving import as_restorer, load

PAPER_CUTOFF = 100 / (1067 * 1600) ** 0.5
"""The paper's 100 cycles on a map of 1067 x 1600, in cycles a position."""


class FeatureMaps(NamedTuple):
    """`ConvReLU(n1 + n2)` and `ConvReLU(n1 - n2)`, each (height, width, channels) at the fusion's resolution."""

    sum: np.ndarray
    difference: np.ndarray


def feature_maps(
    model: Network | Restorer | str, pixels: np.ndarray, codec: Codec | str | None = None, *, scale: int = 0
) -> FeatureMaps:
    """Runs a model on one image, whole, and returns the two terms of a nonlinear fusion.

    Args:
        model: A network from `oto_tf.OTO`, a loaded model, or what `oto_tf.load` takes.
        pixels: The decoded image, (height, width) or (height, width, bands), with the values that
            `oto_tf.restore` takes. If the bands take several passes, the maps are those of the first.
        codec: How it was compressed. Pretrained models need it.
        scale: Which fusion: 0 is the finest.

    Example:
        >>> from oto_tf import OTO
        >>> feature_maps(OTO("RR", width=8), np.zeros((15, 20), "uint8")).difference.shape
        (15, 20, 8)
    """
    restorer = as_restorer(model if isinstance(model, Network | Restorer) else load(model))
    fusion = next((layer for layer in restorer.network.layers if layer.name == f"fusion{scale}"), None)
    if fusion is None or fusion.fusion != "nonlinear":
        raise ArgumentError(f"{restorer.name} has no nonlinear fusion at this scale. Received: scale={scale}")
    image = as_image(pixels)
    codec = None if codec is None else parse(codec)
    (codec or JPEG()).check_values(image)  # Without a codec, the values must be on the 8-bit scale.
    pass_ = _first_pass(restorer, image, codec)
    scaled = ((image[None, ..., pass_.bands] - np.array(pass_.offset)) * pass_.gain).astype("float32")
    parameters = {name: ops.convert_to_tensor(pass_.parameters[name][None]) for name in restorer.parameters}
    inputs = restorer.network_inputs(pad_to_multiple(ops.convert_to_tensor(scaled), restorer.alignment), parameters)
    terms = fusion.feature_maps(keras.Model(restorer.network.input, fusion.input)(inputs))
    height, width = (-(-side // (restorer.network.architecture.cell << scale)) for side in image.shape[:2])
    return FeatureMaps(*(ops.convert_to_numpy(ops.cast(term, "float32"))[0, :height, :width] for term in terms))


def high_frequency_share(maps: np.ndarray, cutoff: float = PAPER_CUTOFF) -> float:
    """The share of Fourier energy, without the mean, that lies above a radial frequency.

    Args:
        maps: One (height, width) map, or (height, width, channels), whose energies are added. Constant maps give NaN.
        cutoff: In cycles a position; 0.5 is the highest along an axis.

    Example:
        >>> round(high_frequency_share(np.indices((8, 8)).sum(0) % 2), 3)
        1.0
    """
    channels = np.moveaxis(np.atleast_3d(maps), 2, 0)
    energy = np.zeros(channels.shape[1:])
    for channel in channels:
        energy += np.abs(np.fft.fft2(channel - channel.mean(dtype=float))) ** 2
    rows, columns = map(np.fft.fftfreq, energy.shape)
    return float(energy[np.hypot(rows[:, None], columns) > cutoff].sum() / energy.sum()) if energy.any() else np.nan


def _first_pass(restorer: Restorer, image: np.ndarray, codec: Codec | None) -> Pass:
    if restorer.kind is None and (codec is None or image.dtype == np.uint8):
        return Pass(tuple(range(image.shape[2])))
    if codec is None or restorer.kind not in (None, codec.kind):
        raise ArgumentError(f"{restorer.name} needs the image's {restorer.kind} codec. Received: codec={codec}")
    measured = codec.measure([image])
    if reason := measured.why_untouched():
        raise ArgumentError(f"No network runs on this image, because {reason}.")
    return measured.passes(image.shape[2], image.dtype)[0]
