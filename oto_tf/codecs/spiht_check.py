"""What SPIHT's budget says of decoded pixels. None of it needs the coder, which is an extra."""

import numpy as np

from .dead_zone import LEVELS, forward, quantised

# A coefficient takes about eight bits with its place, its sign and its share of the low band, and seldom under three.
_USUAL_BITS, _FEWEST_BITS = 8, 3
IMPOSSIBLE = _FEWEST_BITS / 2
"""The fullness of two bits a coefficient, which dense line work can come near."""
_ROUNDING = 1.25  # What rounding alone leaves in a coefficient stays below this.


def blocks_of(images: np.ndarray, side: int) -> np.ndarray:
    """A view of the whole blocks of (..., height, width, bands), as (..., rows, columns, bands, side, side)."""
    rows, columns = images.shape[-3] // side, images.shape[-2] // side
    whole = images[..., : rows * side, : columns * side, :]
    return np.moveaxis(whole.reshape(*images.shape[:-3], rows, side, columns, side, -1), (-4, -2), (-2, -1))


def fullness(blocks: np.ndarray, bits: float) -> np.ndarray:
    """How many coefficients each block has, over the most that its bits could have stored."""
    return (_details(blocks) > _ROUNDING).sum(axis=-1) * _FEWEST_BITS / bits


def simulated(blocks: np.ndarray, bits: float) -> np.ndarray:
    """The blocks, each quantised so coarsely that its coefficients would take about this many bits."""
    sizes = np.sort(_details(blocks))
    smallest = np.maximum(sizes[..., -min(int(bits / _USUAL_BITS) + 1, sizes.shape[-1])], 0.1)
    return quantised(blocks.astype("float32"), smallest[..., None, None], False, _levels(blocks))


def _levels(blocks: np.ndarray) -> int:
    return min(LEVELS, blocks.shape[-1].bit_length() - 2)


def _details(blocks: np.ndarray) -> np.ndarray:
    """The sizes of each block's coefficients, with zeros for its low band."""
    sizes, low = np.abs(forward(blocks.astype("float32"), False, _levels(blocks))), blocks.shape[-1] >> _levels(blocks)
    sizes[..., :low, :low] = 0
    return sizes.reshape(*blocks.shape[:-2], blocks.shape[-1] ** 2)
