"""Running training steps: `strategy.run` on TensorFlow, and `fit` on JAX."""

import itertools
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import keras
import numpy as np

from ..errors import ArgumentError
from ..inference.engines.jax import JaxEngine
from ..inference.engines.tensorflow import TensorFlowEngine
from .batches import Batch
from .objective import Objective
from .optimisers import ScheduledOptimizer


class TensorFlowDriver:
    """Every GPU of this machine, or every worker in `TF_CONFIG`, or the devices of a given strategy."""

    has_native_bfloat16 = staticmethod(TensorFlowEngine.has_native_bfloat16)

    def __init__(self, strategy: Any = None) -> None:
        import tensorflow as tf

        self.has_gpu = TensorFlowEngine.has_gpu()
        self.strategy = strategy or _default_strategy()
        self.replicas: int = self.strategy.num_replicas_in_sync
        own = self.strategy.experimental_local_results(
            self.strategy.experimental_distribute_values_from_function(lambda context: context.replica_id_in_sync_group)
        )
        self._own_replicas = range(int(own[0]), int(own[-1]) + 1)
        self.is_chief = self._own_replicas.start == 0
        # TensorFloat-32 has too few digits for the simulated JPEG's transforms.
        tf.config.experimental.enable_tensor_float_32_execution(False)

    def scope(self) -> AbstractContextManager[Any]:
        return self.strategy.scope()

    def slots(self, batch: int) -> range:
        """This process's part of the global batch."""
        share = batch // self.replicas
        return range(self._own_replicas.start * share, self._own_replicas.stop * share)

    def from_chief(self, values: np.ndarray) -> np.ndarray:
        """The chief's values, in every worker. All of them must call this at the same point."""
        if len(self._own_replicas) == self.replicas:
            return values
        import tensorflow as tf

        spread = self.strategy.experimental_distribute_values_from_function(
            lambda context: tf.constant(values if context.replica_id_in_sync_group == 0 else np.zeros_like(values))
        )
        return np.asarray(self.strategy.reduce("SUM", spread, axis=None))

    def attach(self, objective: Objective, optimizer: ScheduledOptimizer) -> None:
        import tensorflow as tf

        weights = [weight.value for weight in objective.trainable_weights]

        def gradients(batch: Batch) -> list[Any]:
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean(objective(batch, training=True)) / self.replicas
            return tf.distribute.get_replica_context().all_reduce("SUM", [loss, *tape.gradient(loss, weights)])

        def step(batch: Batch) -> Any:
            def share(context: Any) -> Batch:
                index = self._own_replicas.index(context.replica_id_in_sync_group)
                return {name: tf.split(value, len(self._own_replicas))[index] for name, value in batch.items()}

            sums = self.strategy.run(gradients, (self.strategy.experimental_distribute_values_from_function(share),))
            loss, *summed = self.strategy.experimental_local_results(sums)[0]
            optimizer.apply(summed)
            return loss

        self._step = tf.function(step, autograph=False)
        self._gains = tf.function(objective, autograph=False)

    def run(self, batches: Iterator[Batch], steps: int) -> float:
        """Trains for some steps, and returns their mean loss."""
        return float(np.mean([self._step(batch) for batch in itertools.islice(batches, steps)]))

    def gains(self, batch: Batch) -> np.ndarray:
        return np.asarray(self._gains(batch))


class JaxDriver:
    """One device."""

    has_native_bfloat16 = staticmethod(JaxEngine.has_native_bfloat16)
    replicas, is_chief = 1, True

    def __init__(self, strategy: Any = None) -> None:
        import jax

        if strategy is not None or os.environ.get("TF_CONFIG"):
            raise ArgumentError("Several devices or machines need TensorFlow. Received: KERAS_BACKEND=jax")
        self.has_gpu = JaxEngine.has_gpu()
        # TensorFloat-32 has too few digits for the simulated JPEG's transforms.
        self._exact = lambda: jax.default_matmul_precision("highest")

    def scope(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def slots(self, batch: int) -> range:
        return range(batch)

    def from_chief(self, values: np.ndarray) -> np.ndarray:
        return values

    def attach(self, objective: Objective, optimizer: ScheduledOptimizer) -> None:
        objective.compile(optimizer, loss=lambda _, losses: losses, auto_scale_loss=False)
        self._objective = objective

    def run(self, batches: Iterator[Batch], steps: int) -> float:
        unused_targets = (
            (batch, np.zeros(len(batch["clean"]), "float32")) for batch in itertools.islice(batches, steps)
        )
        with self._exact():
            history = self._objective.fit(unused_targets, steps_per_epoch=steps, shuffle=False, verbose=0)
        return float(history.history["loss"][0])

    def gains(self, batch: Batch) -> np.ndarray:
        with self._exact():
            return self._objective.predict_on_batch(batch)


Driver = TensorFlowDriver | JaxDriver


def start_driver(strategy: Any = None) -> Driver:
    if (backend := keras.backend.backend()) not in ("tensorflow", "jax"):
        raise ArgumentError(f"Training needs KERAS_BACKEND=tensorflow or jax. Received: {backend}")
    return (TensorFlowDriver if backend == "tensorflow" else JaxDriver)(strategy)


def _default_strategy() -> Any:
    import tensorflow as tf

    if not os.environ.get("TF_CONFIG"):
        return (
            tf.distribute.MirroredStrategy()
            if tf.config.get_visible_devices("GPU")[1:]
            else tf.distribute.get_strategy()
        )
    try:
        return tf.distribute.MultiWorkerMirroredStrategy()
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ArgumentError(f"TF_CONFIG does not describe a cluster and this worker's task in it: {error}") from None
