"""TF Serving: `oto_tf.export` writes a model for it, and `connect` reaches one. The client imports no TensorFlow."""

from ..inference.engines.served.client import ServedModel, connect
from ..inference.engines.served.connection import ServingError

__all__ = ["ServedModel", "ServingError", "connect"]
