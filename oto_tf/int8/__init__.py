"""A compact network in 8-bit integers: its dataflow, a simulation to tune it with, and its ONNX graph."""
