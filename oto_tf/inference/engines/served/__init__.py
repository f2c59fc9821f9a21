"""The TF Serving client. It imports no TensorFlow."""
