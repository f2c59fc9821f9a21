"""TF Serving: `oto_tf.export` writes a model for it, and `connect` reaches one. The client imports no TensorFlow."""

from .client import ServedModel, connect
from .connection import ServingError

__all__ = ["ServedModel", "ServingError", "connect"]
