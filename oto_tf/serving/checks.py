"""Refusing a request from inside the graph. The server answers INVALID_ARGUMENT, or HTTP 400, with the message."""

import tensorflow as tf

from ..blocks.base import Tensor
from ..inference.engines.served.contract import MAX_PIXELS, MAX_SIDE


def after(value: Tensor, condition: Tensor, message: str, received: Tensor = None) -> Tensor:
    """`value`, once `condition` is known to hold. Nothing that uses the result runs before that."""
    if received is not None:
        text = received if received.dtype == tf.string else tf.as_string(received)
        message = tf.strings.join([message, " Received: ", text])
    with tf.control_dependencies([value]):
        checked = tf.raw_ops.Assert(condition=condition, data=[tf.convert_to_tensor(message)])
    with tf.control_dependencies([checked]):
        return tf.identity(value)


def check_size(value: Tensor, height: Tensor, width: Tensor) -> Tensor:
    """`value`, once an image of this size is known to be within the limits."""
    area = tf.cast(height, "int64") * tf.cast(width, "int64")
    fits = (area > 0) & (area <= MAX_PIXELS) & (tf.maximum(height, width) <= MAX_SIDE)
    size = tf.strings.join([tf.as_string(width), " x ", tf.as_string(height)])
    return after(value, fits, f"An image has 1 to {MAX_PIXELS:,} pixels, and at most {MAX_SIDE:,} a side.", size)
