"""Exporting a Keras restorer to ONNX. Run as a module, it converts the .keras file on standard input."""

import copy
import logging
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any
from unittest import mock

import keras
import numpy as np
import onnx
import tensorflow as tf
import tf2onnx.convert
import tf2onnx.optimizer
from onnx import TensorProto, helper, numpy_helper

from ..blocks.base import Tensor
from ..int8.graph import int8_graph
from ..restorers.base import Given, Restorer
from ..restorers.guards import weigh_blocks
from ..saving import restorer_from_bytes
from .archive import Graphs, pack

_OPSET = 17


def convert(content: bytes, precision: str) -> Graphs:
    """The engine's graphs for a .keras file, for every band count and data type that its restorer takes."""
    restorer = restorer_from_bytes(content, bfloat16=False)
    network, design = restorer.network, restorer.network.architecture
    planes = _image("planes", design.bands + design.side_bands)
    inputs = [planes, tf.TensorSpec((1, design.conditions), name="condition")] if design.conditions else planes
    if precision == "int8" and restorer.int8_steps:
        graphs = {"network": int8_graph(network, restorer.int8_steps)}
    else:
        graphs = {"network": _traced(network, [inputs], ["estimate"])}
    _make_external(graphs["network"], "condition")
    parameters, shares = _parameters(restorer), []
    if restorer.guards_blocks and restorer.guards:
        graphs["guards"] = _traced(restorer.block_shares, [planes, parameters], ["shares"])
        shares = [_image("shares", design.bands)]
    for bands in restorer.band_counts:
        pixels = _image("pixels", bands)
        outputs = [spec.name for spec in keras.tree.flatten(inputs)]
        before = _traced(restorer.network_inputs, [pixels, parameters], outputs)
        specs = [_image("estimate", design.bands), Given(pixels, parameters, planes), *shares]
        after = _traced(partial(_restored, restorer), specs, ["restored"])
        for name, graph in (("before", before), ("after", after)):
            graphs |= {f"{name}-{bands}-float32": graph, f"{name}-{bands}-uint8": _on_bytes(graph)}
    return {name: graph.SerializeToString() for name, graph in graphs.items()}


def whole_graph(restorer: Restorer) -> onnx.ModelProto:
    """The whole restorer in standard float operators, for other programs."""

    def restore(pixels: Tensor, parameters: dict[str, Tensor]) -> Tensor:
        return restorer({"pixels": pixels, **parameters})

    return _traced(restore, [_image("pixels", restorer.card.bands), _parameters(restorer)], ["restored"])


def _restored(restorer: Restorer, estimate: Tensor, given: Given, shares: Tensor = None) -> Tensor:
    estimate = estimate if shares is None else weigh_blocks(estimate, shares)
    return given.pixels + restorer.correction(estimate, given, False)


def _image(name: str, bands: int) -> tf.TensorSpec:
    return tf.TensorSpec((None, None, None, bands), name=name)


def _parameters(restorer: Restorer) -> dict[str, tf.TensorSpec]:
    return {name: tf.TensorSpec((1, *shape), dtype, name) for name, (shape, dtype) in restorer.parameters.items()}


def _traced(function: Callable[..., Any], specs: list[Any], outputs: Iterable[str]) -> onnx.ModelProto:
    logging.getLogger("tf2onnx").setLevel(logging.ERROR)
    traced = tf.function(lambda *arguments: function(*arguments), autograph=False)
    with mock.patch.dict(tf2onnx.optimizer._get_optimizers()) as optimizers:
        # In some runs this one leaves an extra axis on a result of one band. No argument turns it off.
        del optimizers["reshape_optimizer"]
        model, _ = tf2onnx.convert.from_function(traced, specs, opset=_OPSET)
    for output, name in zip(model.graph.output, outputs, strict=True):
        model.graph.node.append(helper.make_node("Identity", [output.name], [name]))
        output.name = name
    return model


def _make_external(model: onnx.ModelProto, name: str) -> None:
    """Turns an input into a constant that is given when a session starts, so that the runtime folds it into kernels."""
    for value in [value for value in model.graph.input if value.name == name]:
        model.graph.input.remove(value)
        shape = [side.dim_value for side in value.type.tensor_type.shape.dim]
        constant = model.graph.initializer.add(name=name, data_type=TensorProto.FLOAT, dims=shape)
        constant.data_location = TensorProto.EXTERNAL
        constant.external_data.add(key="location", value=name)


def _on_bytes(original: onnx.ModelProto) -> onnx.ModelProto:
    """The same graph with uint8 pixels in and out. One operator rounds, clips and casts."""
    model = copy.deepcopy(original)
    graph = model.graph
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [f"float_{name}" if name in ("pixels", "restored") else name for name in names]
    for value in (*graph.input, *graph.output):
        if value.name == "pixels":
            graph.node.insert(0, helper.make_node("Cast", ["pixels"], ["float_pixels"], to=TensorProto.FLOAT))
            value.type.tensor_type.elem_type = TensorProto.UINT8
        elif value.name == "restored":
            graph.initializer.append(numpy_helper.from_array(np.array(1, "float32"), "one"))
            graph.node.append(helper.make_node("QuantizeLinear", ["float_restored", "one"], ["restored"]))
            value.type.tensor_type.elem_type = TensorProto.UINT8
    return model


if __name__ == "__main__":
    sys.stdout.buffer.write(pack(convert(sys.stdin.buffer.read(), sys.argv[1])))
