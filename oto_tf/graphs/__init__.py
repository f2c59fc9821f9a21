"""A restorer as ONNX graphs.

The CPU engine runs three in turn: `before` makes the network's inputs, `network` its estimate, and `after` the
restored pixels. They are apart so that only the network needs a session for each set of codec parameters.
"""
