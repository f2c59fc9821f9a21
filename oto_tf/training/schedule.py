"""Dividing a run into intervals of a few seconds, so that it ends on its step count or its time budget."""

import math
from typing import NamedTuple

_INTERVAL_SECONDS = 3.0


class Interval(NamedTuple):
    """The next steps, between two checks of the time. During them the progress is `start + per_step * step`."""

    steps: int
    start: float
    per_step: float


def next_interval(step: int, seconds: float, speed: float | None, steps: int | None, budget: float | None) -> Interval:
    """What to run next; no steps when the run is over.

    Args:
        step: Steps done.
        seconds: Time spent.
        speed: Recent steps a second, if known.
        steps: The run's length in steps, if it has one.
        budget: Its length in seconds, if it has one.
    """
    steps_left = math.inf if steps is None else steps - step
    in_time = math.inf
    if budget is not None:
        in_time = (budget - seconds) * speed if speed else math.inf if seconds < budget or not step else 0
    count = int(max(0, min(steps_left, in_time, max(1, _INTERVAL_SECONDS * speed) if speed else 1)))
    if steps is not None and steps_left <= in_time:
        return Interval(count, 0.0, 1 / steps)
    done = max(min(seconds / (budget or math.inf), 1.0), step / (steps or math.inf)) if step else 0.0
    per_step = (1 - done) / max(in_time, 1)
    return Interval(count, done - per_step * step, per_step)
