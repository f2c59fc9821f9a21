"""The int8 network as an ONNX graph, in ONNX Runtime's channels-last operators."""

from typing import Any

import numpy as np
import onnx
from keras import ops
from onnx import TensorProto, helper, numpy_helper

from ..geometry import round_up
from ..networks import Network
from .dataflow import Dataflow, Map, Steps, round_kernel

_RUNTIME = "com.microsoft"
# The runtime's kernels are fast for 32 outputs or more, in multiples of 16. So a narrow layer computes several
# neighbouring positions at once, as one wider kernel with a stride.
_FEWEST_OUTPUTS = 32
_HEAD_POSITIONS = 4
_SMALLEST_SCALE = 1e-3  # A modulation nearer to zero would take a bias past 32 bits.


def int8_graph(network: Network, steps: Steps) -> onnx.ModelProto:
    """It takes `planes` and their `halo`, and a `condition` if the network has one.

    The halo is the pixels at the top, left, bottom and right whose estimate is not wanted, in multiples of the
    network's alignment. The condition must be a constant when a session starts.
    """
    return _Writer(network, steps).model()


class _Writer(Dataflow):
    """A map's values are the name of a uint8 tensor. Signed ones have their zero at 128."""

    def __init__(self, network: Network, steps: Steps) -> None:
        super().__init__(network, steps)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self.modulations: str | None = None
        self.pooled = False

    def model(self) -> onnx.ModelProto:
        design = self.network.architecture
        shapes = {"planes": [None, None, None, design.bands + design.side_bands]}
        if design.conditions:
            shapes["condition"], film = [1, design.conditions], self.network.get_layer("film")
            hidden = self.node("Gemm", "condition", film.first.kernel, film.first.bias)
            hidden = self.node("Mul", hidden, self.node("Sigmoid", hidden))
            flat = self.node("Gemm", hidden, film.second.kernel, film.second.bias)
            self.modulations = self.node("Reshape", flat, np.array([film.count, 2, film.width]))
        estimate = self.to_pixels(self.run("planes"), design.bands)
        self.nodes.append(helper.make_node("Identity", [estimate], ["estimate"]))
        inputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()]
        inputs.append(helper.make_tensor_value_info("halo", TensorProto.INT64, [4]))
        output = helper.make_tensor_value_info("estimate", TensorProto.FLOAT, [None, None, None, design.bands])
        graph = helper.make_graph(self.nodes, "network", inputs, [output], self.constants)
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid(_RUNTIME, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8)

    def stem(self, planes: str, layer: Any, out: str) -> Map:
        # A 3x3 kernel over 2x2 cells is a 6x6 kernel over pixels. With their bands side by side in one channel,
        # the planes need no transposing.
        kernel = (np.asarray(layer.kernel) / self.step(out, layer.filters)).reshape(3, 3, 2, 2, -1, layer.filters)
        cell = 2 * kernel.shape[4]
        kernel = kernel.transpose(0, 2, 1, 3, 4, 5).reshape(1, 6, 3 * cell, layer.filters)
        factor, bias = self.modulated(layer, out, 0)
        kernel = self.node("Transpose", self.node("Mul", kernel, factor), perm=[3, 0, 1, 2])
        x = self.node("Unsqueeze", self.node("Reshape", planes, np.array([0, 0, -1])), np.array([1]))
        x = self.node("Conv", x, kernel, bias, strides=[2, cell], pads=[2, cell] * 2)
        x = self.node("Transpose", x, perm=[0, 2, 3, 1])
        return Map(self.node("QuantizeLinear", x, np.float32(1), np.uint8(128)), out)

    def conv(self, x: Map, layer: Any, out: str, rectified: bool = False, modulation: int | None = None) -> Map:
        kernel, scale = self.folded(x, layer, out)
        factor, bias = self.modulated(layer, out, modulation)
        scale, result = self.node("Mul", scale, factor), Map(None, out, rectified, x.margin)
        bias = self.node("Cast", self.node("Round", self.node("Div", bias, scale)), to=TensorProto.INT32)
        # Only a map that is not pooled is sure to have an even width.
        paired = out != "head" and layer.filters < _FEWEST_OUTPUTS and not self.pooled
        positions, rows = (_HEAD_POSITIONS, 2) if out == "head" else (1 + paired, 1)
        kernel, channels = _side_by_side(ops.convert_to_numpy(round_kernel(kernel)).astype("int8"), positions, rows)
        scale, bias = (self.node("Gather", each, channels) for each in (scale, bias))
        one, pad = np.float32(1), layer.kernel_size // 2
        inputs = x.values, one, self.zero(x), kernel, scale, np.int8(0), one, self.zero(result), bias
        layout = {"pads": [pad, pad, pad, pad + positions - 1], "strides": [1, positions], "channels_last": 1}
        y = self.node("QLinearConv", *inputs, **layout, domain=_RUNTIME)
        return result._replace(values=self.node("Reshape", y, np.array([0, 0, -1, layer.filters])) if paired else y)

    def add(self, a: Map, b: Map, out: str, factor: Any = 1.0) -> Map:
        first = a.values, np.float32(self.ratio(a, out)), self.zero(a)
        second = b.values, np.float32(self.ratio(b, out) * float(factor)), self.zero(b)
        total = self.node("QLinearAdd", *first, *second, np.float32(1), np.uint8(128), domain=_RUNTIME)
        return Map(total, out, margin=a.margin)

    def trim(self, x: Map, margin: int) -> Map:
        margin = round_up(margin, 2)  # Positions that are computed in pairs need an even width.
        if margin == x.margin:
            return x
        cut = self.node("Div", self.node("Sub", self.dropped(margin), self.dropped(x.margin)), np.array(2))
        starts, cut_at_ends = (self.node("Gather", cut, np.array(sides)) for sides in ([0, 1], [2, 3]))
        ends = self.node("Sub", self.node("Shape", x.values, start=1, end=3), cut_at_ends)
        return x._replace(values=self.node("Slice", x.values, starts, ends, np.array([1, 2])), margin=margin)

    def dropped(self, margin: int | None) -> Any:
        """The pixels that a map with this margin lacks on each side."""
        none = np.zeros(4, "int64")
        return none if margin is None else self.node("Max", self.node("Sub", "halo", np.array(2 * margin)), none)

    def pool(self, x: Map) -> Map:
        pooled = self.node("NhwcMaxPool", x.values, kernel_shape=[2, 2], strides=[2, 2], domain=_RUNTIME)
        self.pooled = True
        return x._replace(values=pooled)

    def spread(self, x: Map) -> Map:
        self.pooled = False
        return x._replace(values=self.two_rows(x.values, self.network.architecture.width))

    def to_pixels(self, head: Map, bands: int) -> str:
        """Zeros replace what was trimmed. The head's last group of positions may overhang the image."""
        sides = self.node("Concat", self.dropped(head.margin), np.array([0]), axis=0)
        pads = self.node("Gather", sides, np.array([4, 0, 1, 4, 4, 2, 3, 4]))
        pixels = self.node("Pad", self.two_rows(head.values, bands), pads, np.uint8(128))
        width = self.node("Shape", "planes", start=2, end=3)
        pixels = self.node("Slice", pixels, np.array([0]), width, np.array([2]))
        return self.node("DequantizeLinear", pixels, self.step("head", 1)[0], np.uint8(128))

    def two_rows(self, x: str, channels: int) -> str:
        """Depth to space, where the first half of each position's values is its upper row."""
        rows = self.node("Transpose", self.node("Reshape", x, np.array([0, 0, 0, 2, -1])), perm=[0, 1, 3, 2, 4])
        batch_and_height = self.node("Mul", self.node("Shape", x, end=2), np.array([1, 2]))
        return self.node("Reshape", rows, self.node("Concat", batch_and_height, np.array([-1, channels]), axis=0))

    def modulated(self, layer: Any, out: str, index: int | None) -> tuple[Any, Any]:
        """The factor of each output channel, and its bias in steps."""
        step = self.step(out, layer.filters)
        if index is None or self.modulations is None:
            return np.ones(layer.filters, "float32"), np.asarray(layer.bias) / step
        both = self.node("Gather", self.node("Gather", self.modulations, np.array(index)), np.arange(len(step)), axis=1)
        scale, shift = (self.node("Gather", both, np.array(part)) for part in (0, 1))
        factor, smallest = self.node("Add", scale, np.float32(1)), np.float32(_SMALLEST_SCALE)
        factor = self.node("Where", self.node("Less", self.node("Abs", factor), smallest), smallest, factor)
        return factor, self.node("Div", self.node("Add", self.node("Mul", layer.bias, factor), shift), step)

    def zero(self, x: Map) -> np.uint8:
        return np.uint8(0 if x.rectified else 128)

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Appends an operation, whose inputs are names or constants, and returns the name of its output."""
        names = []
        for value in inputs:
            if not isinstance(value, str):
                self.constants.append(numpy_helper.from_array(np.asarray(value), f"constant{len(self.constants)}"))
            names.append(value if isinstance(value, str) else self.constants[-1].name)
        self.nodes.append(helper.make_node(operator, names, [f"{operator}{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]


def _side_by_side(kernel: np.ndarray, positions: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """A Keras kernel as an ONNX one for several positions across, and the original channel of each of its outputs.

    The channels of a position are `rows` equal parts. The outputs go by row, then by position.
    """
    kernel = kernel.transpose(3, 2, 0, 1)
    shifted = np.array([np.pad(kernel, [(0, 0)] * 3 + [(left, positions - 1 - left)]) for left in range(positions)])
    position, channel = np.indices(shifted.shape[:2]).reshape(2, positions, rows, -1).swapaxes(1, 2).reshape(2, -1)
    return shifted[position, channel], channel
