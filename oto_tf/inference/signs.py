"""What a few lines of each cell show: whether it is unlike the photographs that models learn from."""

from functools import cache, cached_property

import numpy as np

from ..codecs.transforms import TO_YCC

LINES = slice(5, None, 17)
"""The rows and columns of a cell that are looked at. Each has another place in its block."""

# A pair is the range over which a sign goes from 0 to 1. Few cells of the training imagery reach any.
_ONE_FREQUENCY, _ONE_AXIS = (0.3, 0.55), (0.7, 1.0)  # Shares of a cell's variation.
_STAIRS, _BLURRED_STAIRS = (0.55, 0.8), (0.25, 0.3)  # Its share on the 8 px grid, where larger blocks blur edges.
_UNLIKE_BANDS = 0.25, 0.75
_EVEN_BANDS = 0.3, 0.45  # The first band's deviation over the busiest's.
_FEW_EDGES, _MANY_EDGES = (0.15, 0.25), (0.2, 0.3)
_SOME_HARD_EDGES, _MANY_HARD_EDGES = 0.0175, (0.15, 0.33)
_ROUNDED_CURVATURE = 1.0, 2.0
_CHANGING_COLOUR = 0.5, 0.9
_SOFT = 0.72, 0.85  # Second differences over first ones. Photographs have 1 to 1.5.
_BLUER_WHERE_BRIGHTER, _CALM = (0.02, 0.08), (8, 16)  # Blue chroma for a level of luma, and luma's deviation.
_DRAWN = 0.16
_CLIPPED, _NEAR_THE_END = 0.07, 6
_BLOCK = 8


class Signs:
    """Each sign has one value for each cell, from 0 in a photograph to 1.

    Args:
        lines: (cells, lines, length, bands), with a cell's rows and then its columns.
        valid: Where they are valid, without the last axis; None if everywhere.
        gain: What takes them to the 8-bit scale.
    """

    def __init__(self, lines: np.ndarray, valid: np.ndarray | None, gain: float) -> None:
        self.lines, self.valid, self.gain = lines, valid, gain
        # The differences between neighbouring valid pixels, as (bands, cells, lines, length - 1).
        self.steps = np.diff(np.moveaxis(lines, -1, 0).astype("float32", order="C")) * np.float32(gain)
        if valid is not None:
            self.steps *= valid[..., 1:] & valid[..., :-1]
        self.sizes = np.abs(self.steps)
        self.mean_size, self.hard_edges = _mean(self.sizes), _mean(self.sizes > 48)
        self.apart = _mean(np.abs(np.diff(self.steps, axis=0)))  # How unlike the steps of neighbouring bands are.
        self.spread = np.square(self.mean_size) / (_mean(np.square(self.steps)) + 1e-6)  # Low for a road's two edges.

    def stripes(self) -> tuple[np.ndarray, np.ndarray]:
        """How far one frequency dominates, and how far one axis does.

        A codec spreads stripes that follow its grid over several frequencies.
        """
        cells, count, length, bands = self.lines.shape
        spectra = np.fft.rfft(self.steps[bands // 2], length)
        power = np.square(np.abs(spectra)).reshape(cells, 2, count // 2, -1).sum(2) / (count * length**2)
        pairs, (across, down) = power[..., :-1] + power[..., 1:], power.sum(2).T
        # A peak stands above lower frequencies, as softness does not. The constants keep flat cells from counting.
        peak = (pairs[..., 4:] - pairs[..., 1:-3]).max(2).sum(1)
        periodic = np.interp(peak / (across + down + 0.5), _ONE_FREQUENCY, (0, 1))
        one_axis = np.interp(abs(across - down) / (across + down + 4), _ONE_AXIS, (0, 1))
        return periodic, one_axis * np.interp(self.spread, _MANY_EDGES, (0.5, 1))

    def packed(self) -> np.ndarray:
        """How far the bands vary apart while the first hardly varies, as the digits of packed heights do."""
        result = np.interp(self.apart / (self.mean_size + 3), _UNLIKE_BANDS, (0, 1))
        some = result > 0
        deviations = self.lines[some].std(axis=(1, 2), dtype="float32", where=self._valid_in(some))
        result[some] *= np.interp(deviations[:, 0] / deviations.max(axis=1), _EVEN_BANDS, (1, 0))
        return result

    def drawn(self) -> np.ndarray:
        """Whether most edges are very hard, as in line work."""
        return _mean(self.sizes > 96) / (_mean(self.sizes > 16) + 0.02) > _DRAWN

    def harsh(self, clipped: np.ndarray) -> np.ndarray:
        """How far hard edges are everywhere, as in noise, or in a `clipped` cell all there is, as in scan gaps."""
        alone = clipped * np.interp(self.spread, _FEW_EDGES, (1, 0))
        return np.maximum(np.interp(self.hard_edges, _MANY_HARD_EDGES, (0, 1)), alone)

    def smooth(self) -> np.ndarray:
        """How far it is as smooth as whole levels allow: 1 for a ramp of colours, and half for oversampled imagery."""
        bare = np.interp(np.sqrt(_mean(np.square(np.diff(self.steps)))), _ROUNDED_CURVATURE, (1, 0))
        return bare * np.interp(self.apart / (self.mean_size + 1e-6), _CHANGING_COLOUR, (0.5, 1))

    def soft(self) -> np.ndarray:
        """How far it is oversampled, so that the codec took little detail from its colours."""
        luma = self._luma_and_blue[:1]
        first, second = (_mean(np.square(each)) + 1e-3 for each in (luma, np.diff(luma)))
        return np.interp(np.sqrt(second / first), _SOFT, (1, 0))

    def watery(self) -> np.ndarray:
        """How far it is calm, and bluer where it is brighter. On land, the brighter parts are the yellower."""
        # Summed steps leave out what is masked.
        planes = self._luma_and_blue @ _running_sums(self.steps.shape[-1])
        variance, covariance = _mean(np.square(planes[:1])), _mean(planes[:1] * planes[1:])
        bluer = np.interp(covariance / (variance + 0.5), _BLUER_WHERE_BRIGHTER, (0, 1))
        return bluer * np.interp(np.sqrt(variance), _CALM, (1, 0))

    def clipped(self, low: float, high: float) -> np.ndarray:
        """Whether there are hard edges against black or white, which are `low` and `high`."""
        result = self.hard_edges > _SOME_HARD_EDGES
        lines, near = self.lines[result], _NEAR_THE_END / self.gain
        at_an_end = ((lines < low + near) | (lines > high - near)) & self._valid_in(result)
        result[result] = at_an_end.mean(axis=(1, 2, 3)) > _CLIPPED
        return result

    def stairs(self, block: int) -> tuple[np.ndarray, np.ndarray]:
        """How far it is made of flat squares of 8 px or more, and the typical step between them.

        The edges of a codec's larger `block` do not count.
        """
        bands, _, count, _ = self.steps.shape
        energy = np.einsum("bcls,bcls->cs", self.steps, self.steps) / (bands * count)
        if block > _BLOCK:
            energy[:, block - 1 :: block] = 0
        edges, between = energy[:, _BLOCK - 1 :: _BLOCK], _BLURRED_STAIRS if block > _BLOCK else _STAIRS
        return np.interp(edges.sum(axis=1) / (energy.sum(axis=1) + 1e-6), between, (0, 1)), np.sqrt(edges.mean(axis=1))

    @cached_property
    def _luma_and_blue(self) -> np.ndarray:
        """The steps of three bands, as those of luma and of blue chroma."""
        return np.tensordot(TO_YCC[:, :2].T, self.steps, 1)

    def _valid_in(self, cells: np.ndarray) -> np.ndarray | np.bool:
        return np.True_ if self.valid is None else self.valid[cells][..., None]


@cache
def _running_sums(count: int) -> np.ndarray:
    """The matrix from a line's steps to its values, less their mean."""
    sums = np.triu(np.ones((count, count + 1), "float32"), 1)
    return sums - sums.mean(axis=1, keepdims=True)


def _mean(values: np.ndarray) -> np.ndarray:
    """One for each cell."""
    return np.einsum("bcls->c", values, dtype="float32") / max(values[:, 0].size, 1)
