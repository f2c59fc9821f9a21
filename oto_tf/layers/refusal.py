"""Refusing a tensor for its values. `keras.ops` has no assertion, so this asks the backend."""

import keras
from keras import ops

from ..blocks.base import Tensor
from ..errors import ArgumentError


def refuse_if(wrong: Tensor, values: Tensor, message: str) -> Tensor:
    """The float `values`, unless `wrong` is true.

    Then an eager call raises `ArgumentError`, and a TensorFlow graph `InvalidArgumentError`. XLA and compiled JAX
    cannot raise, so there every value becomes NaN.
    """
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        if not tf.executing_eagerly():
            with tf.control_dependencies([tf.debugging.Assert(~wrong, [message])]):
                return tf.where(wrong, float("nan"), values)
    elif keras.backend.backend() == "jax":
        import jax

        if isinstance(wrong, jax.core.Tracer):
            return ops.where(wrong, float("nan"), values)
    if wrong:
        raise ArgumentError(message)
    return values
