"""The two recipes' optimisers and schedules.

Each updates all weights in one call, from gradients that are already summed over the replicas. So clipping follows
the all-reduce, and Muon treats all kernels of one shape as one stack.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from ..blocks.base import Tensor

_LARGEST_NORM = 1.0


class ScheduledOptimizer(keras.optimizers.Optimizer):
    """An optimiser whose rate follows the run's progress from 0 to 1, which a time budget may re-estimate."""

    def __init__(self, peak_rate: float) -> None:
        super().__init__(learning_rate=float(peak_rate))
        self.peak_rate = peak_rate

    def build(self, variables: Sequence[keras.Variable]) -> None:
        super().build(variables)
        self.schedule = self.add_variable((2,), dtype="float32", name="schedule")

    def set_schedule(self, start: float, per_step: float) -> None:
        """From now on the progress is `start + per_step * iterations`."""
        self.schedule.assign(np.array([start, per_step], "float32"))

    def apply(self, grads: Sequence[Tensor], trainable_variables: Any = None) -> None:
        step = ops.cast(self.iterations, "float32")
        rate = self.rate(step, self.schedule[0] + self.schedule[1] * step)
        norm = ops.sqrt(sum(ops.sum(ops.square(gradient)) for gradient in grads))
        shrink = _LARGEST_NORM / ops.maximum(norm, _LARGEST_NORM)
        self.update([gradient * shrink for gradient in grads], self._trainable_variables, rate, step)
        self._iterations.assign(self._iterations + 1)

    def rate(self, step: Tensor, progress: Tensor) -> Tensor:
        raise NotImplementedError

    def update(self, gradients: list[Tensor], weights: list[keras.Variable], rate: Tensor, step: Tensor) -> None:
        raise NotImplementedError


class Muon(ScheduledOptimizer):
    """Muon on convolution kernels and Adam on the rest: a warm-up, a flat fifth of the run, then linearly to zero.

    Keras's own Muon leaves convolution kernels to Adam.
    """

    momentum, decay, warm_up, flat = 0.95, 0.05, 150, 0.2

    def build(self, variables: Sequence[keras.Variable]) -> None:
        super().build(variables)
        by_shape = defaultdict(list)
        for index, variable in enumerate(variables):
            by_shape[tuple(variable.shape) if len(variable.shape) == 4 else ()].append(index)
        self.others = by_shape.pop(())
        self.stacks = list(by_shape.values())
        self.velocities = [
            self.add_variable((len(stack), math.prod(shape[:3]), shape[3]), name=f"velocity{number}")
            for number, (shape, stack) in enumerate(by_shape.items())
        ]
        size = sum(math.prod(variables[index].shape) for index in self.others)
        self.mean, self.square = (self.add_variable((size,), name=name) for name in ("mean", "square"))

    def rate(self, step: Tensor, progress: Tensor) -> Tensor:
        # A short run warms up over its first tenth.
        rising = ops.maximum((step + 1) / self.warm_up, 10 * progress)
        return self.peak_rate * ops.clip(ops.minimum(rising, (1 - progress) / (1 - self.flat)), 0, 1)

    def update(self, gradients: list[Tensor], weights: list[keras.Variable], rate: Tensor, step: Tensor) -> None:
        for stack, velocity in zip(self.stacks, self.velocities, strict=True):
            gradient = ops.reshape(ops.stack([gradients[index] for index in stack]), velocity.shape)
            moved = self.momentum * velocity + gradient
            velocity.assign(moved)
            changes = _orthogonalised(gradient + self.momentum * moved) * (rate * 0.2 * max(velocity.shape[1:]) ** 0.5)
            for index, change in zip(stack, ops.unstack(changes), strict=True):
                weight = weights[index]
                weight.assign(weight * (1 - rate * self.decay) - ops.reshape(change, weight.shape))

        gradient = ops.concatenate([ops.reshape(gradients[index], (-1,)) for index in self.others])
        mean, square = 0.9 * self.mean + 0.1 * gradient, 0.99 * self.square + 0.01 * ops.square(gradient)
        self.mean.assign(mean)
        self.square.assign(square)
        changes = rate * mean / (1 - 0.9 ** (step + 1)) / (ops.sqrt(square / (1 - 0.99 ** (step + 1))) + 1e-8)
        start = 0
        for weight in (weights[index] for index in self.others):
            stop = start + math.prod(weight.shape)
            weight.assign(weight - ops.reshape(changes[start:stop], weight.shape))
            start = stop


class PaperSGD(ScheduledOptimizer):
    """The paper's SGD with momentum and weight decay. Its rate falls to a tenth after each quarter of the run."""

    momentum, decay = 0.9, 0.001

    def build(self, variables: Sequence[keras.Variable]) -> None:
        super().build(variables)
        self.velocities = [self.add_variable(v.shape, name=f"velocity{index}") for index, v in enumerate(variables)]

    def rate(self, step: Tensor, progress: Tensor) -> Tensor:
        return self.peak_rate * 0.1 ** ops.floor(ops.clip(4 * progress, 0, 3))

    def update(self, gradients: list[Tensor], weights: list[keras.Variable], rate: Tensor, step: Tensor) -> None:
        for gradient, weight, velocity in zip(gradients, weights, self.velocities, strict=True):
            moved = self.momentum * velocity + rate * (gradient + self.decay * weight)
            velocity.assign(moved)
            weight.assign(weight - moved)


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which bring every singular value of each matrix near 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = ops.swapaxes(matrices, 1, 2) if tall else matrices
    x = x / (ops.sqrt(ops.sum(ops.square(x), axis=(1, 2), keepdims=True)) + 1e-7)
    for _ in range(5):
        gram = ops.matmul(x, ops.swapaxes(x, 1, 2))
        x = 3.4445 * x + ops.matmul(-4.7750 * gram + 2.0315 * ops.matmul(gram, gram), x)
    return ops.swapaxes(x, 1, 2) if tall else x
