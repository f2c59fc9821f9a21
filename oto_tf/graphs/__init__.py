"""A restorer as ONNX graphs.

The CPU engine runs them in turn: `before` makes the network's inputs, `guards` each block's share if the restorer has
any, `network` the estimate, and `after` the restored pixels. They are apart so that only the network needs a session
for each set of codec parameters, and so that the first and the last can run in strips.
"""
