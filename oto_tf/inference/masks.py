"""Hiding masked pixels from the network."""

import numpy as np
from numpy.typing import ArrayLike

_SHIFTS = (1, 2, 4, 8, 16)  # As far as the guards look. An edge within that would make calm water seem busy.
FILL_REACH = sum(_SHIFTS)


def fill_masked(pixels: np.ndarray, valid: np.ndarray, background: ArrayLike) -> np.ndarray:
    """Extends valid values `FILL_REACH` pixels into the masked area, and puts `background` in the rest of it.

    `valid` is (height, width, 1 or bands). The fixed reach is what lets chunks agree.
    """
    filled = np.ascontiguousarray(np.where(valid, pixels, np.array(background, pixels.dtype)))
    # Flat indexes are several times faster than those of three axes. A flag stands for one value, or for a pixel.
    known = valid.copy(order="C")
    flags, values = known.reshape(-1), filled.reshape(known.size, filled.shape[2] // known.shape[2])
    for axis, stride in enumerate(known.strides[:2]):
        for shift in _SHIFTS:
            before = known.copy()
            near, far = ((slice(None),) * axis + (part,) for part in (slice(None, -shift), slice(shift, None)))
            for source, target, offset in ((near, far, shift * stride), (far, near, -shift * stride)):
                reached = np.zeros_like(known)
                np.greater(before[source], known[target], out=reached[target])
                where = np.flatnonzero(reached)
                values[where], flags[where] = values[where - offset], True
    return filled
