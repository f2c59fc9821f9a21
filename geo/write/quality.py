"""Choosing the smallest lossy setting that keeps most of the gain, with no original to compare with.

A model's correction is nearly uncorrelated with the error that it leaves, and so is an encoder's noise. So the share
of the gain that is lost is about the noise's energy over the correction's.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

Setting = dict[str, str]
RoundTrip = Callable[[np.ndarray, Setting], tuple[np.ndarray, int]]
"""From pixels and a setting to the decoded pixels and the bytes that they took."""

AS_STORED = "a new JPEG would lose the gain, which a lossless format keeps"
_ALLOWED = 0.22
"""The share of the gain that may be traded for size."""
NO_BETTER = 0.85
"""On training tiles, hardly any gain is left once this share is thought lost. No window may lose more."""
WORTH_CODING = 0.6
"""Past this share, a format falls back on a lossless coding, or on the source's own."""
HARMLESS_NOISE = 0.5  # A mean square, in levels: about what converting to luma and chroma costs.
_NEAR_THE_FINEST = 0.05


class Window(NamedTuple):
    """The (height, width, bands) of a window before and after restoring, and where they are valid, or None.

    One that is not `typical` was picked for its risk, and does not count in the average.
    """

    stored: np.ndarray
    restored: np.ndarray
    valid: np.ndarray | None = None
    typical: bool = True

    def distance(self, pixels: np.ndarray) -> float:
        """The mean square from the restored pixels."""
        squares = np.square(np.subtract(pixels, self.restored, dtype="float32"))
        return float(squares.mean(where=True if self.valid is None else self.valid))


class Trial(NamedTuple):
    """What a setting does to some windows.

    Attributes:
        setting: The encoder's options.
        lost: The share of the gain that it loses; over 1 if it does harm.
        worst: The same in the window that suffers most.
        sizes: Each window's bytes.
    """

    setting: Setting
    lost: float
    worst: float
    sizes: list[int]


def choose(windows: Sequence[Window], ladders: Sequence[Sequence[Setting]], code: RoundTrip) -> Trial:
    """The smallest setting that keeps most of the gain, or else loses nearly as little as any does.

    Each ladder goes from coarse to fine.
    """
    corrections = np.array([window.distance(window.stored) for window in windows])
    # Windows count alike, as gains in dB do, except those in which the model changed less than a level.
    weights = np.array([window.typical for window in windows]) / (corrections + 1)
    if not weights @ corrections:
        weights = 1 / (corrections + 1)

    @cache
    def trial(ladder: int, rung: int) -> Trial:
        setting = ladders[ladder][rung]
        coded = [code(window.restored, setting) for window in windows]
        noise = np.array([window.distance(pixels) for window, (pixels, _) in zip(windows, coded, strict=True)])
        lost = _ratio(weights @ noise, weights @ corrections)
        worst = max(map(_ratio, noise * (noise > HARMLESS_NOISE), corrections, strict=True), default=0)
        return Trial(setting, lost, worst, [size for _, size in coded])

    def smallest(lost: float, worst: float) -> Trial | None:
        found = []
        for number, rungs in enumerate(map(range, map(len, ladders))):

            def passes(rung: int, number: int = number) -> bool:
                return trial(number, rung).lost <= lost and trial(number, rung).worst <= worst

            if (rung := bisect_left(rungs, True, key=passes)) in rungs:
                found.append(trial(number, rung))
        return min(found, key=lambda each: sum(each.sizes), default=None)

    if corrections.any() and (enough := smallest(_ALLOWED, NO_BETTER)):
        return enough
    finest = min((trial(number, len(rungs) - 1) for number, rungs in enumerate(ladders)), key=lambda each: each.lost)
    if not corrections.any():
        return finest if math.isfinite(finest.lost) else trial(len(ladders) - 1, len(ladders[-1]) - 1)
    return smallest(finest.lost + _NEAR_THE_FINEST, max(finest.worst, NO_BETTER)) or finest


def verdict(trial: Trial, name: str) -> str:
    """A sentence for the closing line. `name` says how the result is coded."""
    if not trial.setting:
        return AS_STORED
    if trial.lost >= NO_BETTER:
        return f"As {name}, the result is no better than its source."
    kept = f"about {round(20 * (1 - trial.lost)) * 5}%" if trial.lost else "all"
    return f"As {name}, it keeps {kept} of the gain{', but parts are worse than their source' * (trial.worst > 1)}."


def _ratio(noise: float, correction: float) -> float:
    return float(noise / correction) if correction else math.inf if noise else 0.0
