"""Hiding masked pixels from the network."""

import numpy as np
from numpy.typing import ArrayLike

_SHIFTS = (1, 2, 4, 8, 16)  # As far as the guards look. An edge within that would make calm water seem busy.
FILL_REACH = sum(_SHIFTS)


def fill_masked(pixels: np.ndarray, valid: np.ndarray, background: ArrayLike) -> np.ndarray:
    """Extends valid values `FILL_REACH` pixels into the masked area, and puts `background` in the rest of it.

    `valid` is (height, width, 1 or bands). The fixed reach is what lets chunks agree.
    """
    filled = np.where(valid, pixels, np.array(background, pixels.dtype))
    known = valid.copy()
    for values, flags in ((filled, known), (filled.swapaxes(0, 1), known.swapaxes(0, 1))):
        for shift in _SHIFTS:
            near, far = slice(None, -shift), slice(shift, None)
            before = flags.copy(order="K")
            for source, target in ((near, far), (far, near)):
                rows, columns, bands = np.nonzero(before[source] & ~flags[target])
                where = (rows, columns) if valid.shape[2] == 1 else (rows, columns, bands)
                values[target][where] = values[source][where]
                flags[target][where] = True
    return filled
