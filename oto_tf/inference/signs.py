"""What a few lines of each cell show: whether it is unlike the photographs that models learn from."""

import numpy as np

LINES = slice(5, None, 17)
"""The rows and columns of a cell that are looked at. Each has another place in its block."""

# A pair is the range over which a sign goes from 0 to 1. Few cells of the training imagery reach any.
_ONE_FREQUENCY, _ONE_AXIS = (0.33, 0.9), (0.7, 1.0)  # Shares of a cell's variation.
_STAIRS, _BLURRED_STAIRS = (0.55, 0.8), (0.25, 0.3)  # Its share on the 8 px grid, where larger blocks blur edges.
_UNLIKE_BANDS = {False: (0.33, 1.0), True: (0.65, 2.0)}  # By whether they were coded alone, with noise of their own.
_MANY_EDGES = 0.2, 0.3
_ROUNDED_CURVATURE = 1.0, 2.0
_DRAWN = 0.16
_CLIPPED, _NEAR_THE_END = 0.07, 6
_BLOCK = 8


def steps_along(lines: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
    """The differences between neighbouring valid pixels, as (bands, cells, lines, length - 1).

    `lines` is (cells, lines, length, bands), with a cell's rows and then its columns. `valid` lacks the last axis.
    """
    steps = np.diff(np.moveaxis(lines, -1, 0).astype("float32", order="C"))
    return steps if valid is None else steps * (valid[..., 1:] & valid[..., :-1])


def stripes(steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far one frequency dominates each cell, and how far one axis does, from 0 in a photograph to 1.

    A codec spreads stripes that follow its grid over several frequencies. The steps are on the 8-bit scale.
    """
    (cells, count), length = steps.shape[1:3], steps.shape[3] + 1
    power = np.square(np.abs(np.fft.rfft(steps[len(steps) // 2], length))).reshape(cells, 2, count // 2, -1).sum(2)
    # The lowest frequencies are shading, and the constant keeps a nearly flat cell from counting.
    peak, (across, down) = (power[..., 4:-1] + power[..., 5:]).max(2).sum(1), power.sum(2).T
    total = across + down + 4 * count * length**2
    spread = np.square(_mean(np.abs(steps))) / (_mean(np.square(steps)) + 1e-6)  # Low for the two edges of a road.
    one_axis = np.interp(abs(across - down) / total, _ONE_AXIS, (0, 1)) * np.interp(spread, _MANY_EDGES, (0, 1))
    return np.interp(peak / total, _ONE_FREQUENCY, (0, 1)), one_axis


def packed(steps: np.ndarray, bands_alone: bool) -> np.ndarray:
    """How far each cell's bands vary more apart than together, from 0 in a photograph to 1 for packed heights."""
    apart = _mean(np.abs(np.diff(steps, axis=0))) / (_mean(np.abs(steps)) + (3 if bands_alone else 8))
    return np.interp(apart, _UNLIKE_BANDS[bands_alone], (0, 1))


def drawn(steps: np.ndarray) -> np.ndarray:
    """Whether most of each cell's edges are very hard, as in line work."""
    sizes = np.abs(steps)
    return _mean(sizes > 96) / (_mean(sizes > 16) + 0.02) > _DRAWN


def smooth(steps: np.ndarray) -> np.ndarray:
    """1 for a cell that is as smooth as whole levels allow, such as a colour ramp, and 0 for one with any texture."""
    return np.interp(np.sqrt(_mean(np.square(np.diff(steps)))), _ROUNDED_CURVATURE, (1, 0))


def clipped(
    lines: np.ndarray, valid: np.ndarray | None, steps: np.ndarray, ends: np.ndarray, gain: float
) -> np.ndarray:
    """Whether each cell has hard edges against black or white, which are the two `ends`."""
    result = (np.abs(steps) > 48).mean(axis=(0, 2, 3), dtype="float32") > _CLIPPED / 4
    lines, near = lines[result], _NEAR_THE_END / gain
    at_an_end = ((lines < ends[0] + near) | (lines > ends[1] - near)) & (valid is None or valid[result][..., None])
    result[result] = at_an_end.mean(axis=(1, 2, 3)) > _CLIPPED
    return result


def stairs(steps: np.ndarray, block: int) -> tuple[np.ndarray, np.ndarray]:
    """How far each cell is made of flat squares of 8 px or more, from 0 to 1, and the typical step between them.

    The edges of a codec's larger `block` do not count.
    """
    energy = np.einsum("bcls,bcls->cs", steps, steps) / (steps.shape[0] * steps.shape[2])
    if block > _BLOCK:
        energy[:, block - 1 :: block] = 0
    edges, between = energy[:, _BLOCK - 1 :: _BLOCK], _BLURRED_STAIRS if block > _BLOCK else _STAIRS
    return np.interp(edges.sum(axis=1) / (energy.sum(axis=1) + 1e-6), between, (0, 1)), np.sqrt(edges.mean(axis=1))


def _mean(values: np.ndarray) -> np.ndarray:
    """One for each cell."""
    return np.einsum("bcls->c", values, dtype="float32") / max(values[:, 0].size, 1)
