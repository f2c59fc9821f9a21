"""Finding out, inside the graph, whether the server is quick at bfloat16.

Where a processor has it natively it takes half the time of float32. Where it is emulated it can take tens of
times as long, and a request that has begun cannot be stopped. No operation tells which, so the graph times a
small trial.
"""

import math

import tensorflow as tf

from ..blocks.base import Tensor
from .checks import after

_FEATURES, _KERNEL = (1, 64, 64, 32), (3, 3, 32, 32)
_ROUNDS, _MOST_SECONDS = 12, 0.5
_MOST_RATIO = 1.25
# One native core is several times quicker than this. It keeps a busy server from passing on a slow float32.
_MOST_SECONDS_A_TRIAL = math.prod(_FEATURES[:3] + _KERNEL) / 10e9


class Bfloat16Gate(tf.Module):
    """Refuses requests until a trial has shown that bfloat16 is quick. Each loaded copy of a model has its own."""

    def __init__(self) -> None:
        super().__init__()
        self.passed = tf.Variable(False, trainable=False)

    def __call__(self, value: Tensor) -> Tensor:
        """`value`, once the trial has been passed."""
        passed = tf.cond(self.passed, lambda: tf.constant(True), self._try)
        return after(value, passed, "This server is slow at bfloat16: use the signature without _bfloat16.")

    def _try(self) -> Tensor:
        exact, half = best_seconds()
        passed = (half < _MOST_RATIO * exact) & (half < _MOST_SECONDS_A_TRIAL)
        return tf.identity(self.passed.assign(passed | self.passed))


def best_seconds() -> tuple[Tensor, Tensor]:
    """The least time of one convolution in float32, and in bfloat16."""
    first = tf.timestamp()

    def time_both(now: Tensor, exact: Tensor, half: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        middle = _convolve(now, tf.float32)
        end = _convolve(middle, tf.bfloat16)
        return end, tf.minimum(exact, middle - now), tf.minimum(half, end - middle)

    never = tf.constant(math.inf, "float64")
    _, exact, half = tf.while_loop(
        lambda now, *_: now < first + _MOST_SECONDS, time_both, (first, never, never), maximum_iterations=_ROUNDS
    )
    return exact, half


def _convolve(start: Tensor, dtype: tf.DType) -> Tensor:
    """The time at which a convolution ends. Its input depends on `start`, so that it is not folded away."""
    one = tf.cast(tf.cast(start > 0, "float32"), dtype)
    result = tf.nn.conv2d(tf.fill(_FEATURES, one), tf.fill(_KERNEL, one), 1, "SAME")
    # A control dependency would be optimised away.
    return tf.cond(tf.cast(result[0, 0, 0, 0], "float32") > 0, tf.timestamp, lambda: start)
