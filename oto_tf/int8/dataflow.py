"""The order of a compact network's integer operations, which the simulation and the ONNX graph both follow.

Each channel of a feature map counts in a step of its own. The steps are folded into the kernels, so that at run time
they cost nothing. The stem stays in float, as its input may be deeper than 8 bits.
"""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from ..architecture import Architecture
from ..blocks.base import Tensor
from ..networks import Network

Steps = Mapping[str, Sequence[float]]
"""The value of one integer step in each channel, by feature map.

Maps that are added together are named STREAM/MAP, and the steps of one stream differ only by a factor.
"""

LARGEST_WEIGHT = 64
"""Without VNNI, two products are summed in 16 bits. 2 * 255 * 64 fits."""


class Map(NamedTuple):
    """A feature map.

    Attributes:
        values: Its integers.
        name: The key of its steps.
        rectified: Whether a ReLU has made it 0 to 255, not -128 to 127.
        margin: The most cells of the halo that it still has; None if it was never trimmed.
    """

    values: Any
    name: str
    rectified: bool = False
    margin: int | None = None


def has_int8_form(design: Architecture) -> bool:
    return design.compact and (design.code, design.fusion, design.long_skip) == ("RR", "nonlinear", False)


class Dataflow(ABC):
    """Runs a network's weights through the integer operations that a subclass supplies."""

    def __init__(self, network: Network, steps: Steps) -> None:
        self.network, self.steps = network, steps

    def run(self, planes: Any) -> Map:
        """The head's output, still in cells."""
        design, layer = self.network.architecture, self.network.get_layer
        modulations = itertools.count(1)

        def units(x: Map, prefix: str, depth: int, margin: int | None = None) -> Map:
            """With a `margin`, only so many cells of the halo are right afterwards. Each unit uses up two."""
            stream = x.name.partition("/")[0]
            for index in range(depth):
                unit = layer(f"{prefix}_unit{index}")
                x = x if margin is None else self.trim(x, margin + 2 * (depth - index))
                hidden = self.conv(x, unit.first, unit.name, rectified=True, modulation=next(modulations))
                x = self.add(x, self.conv(hidden, unit.second, f"{stream}/{unit.name}_branch"), f"{stream}/{unit.name}")
            return x

        x = self.stem(planes, layer("stem"), "fine/stem")
        fusion, for_tail = layer("fusion0"), 1 + 2 * design.tail
        fine, coarse = units(x, "scale0", design.depths[0], for_tail), self.pool(x)
        if design.width_at(1) != design.width:
            coarse = self.conv(coarse, layer("widen0"), "coarse/widened")
        coarse = self.spread(self.conv(units(coarse, "scale1", design.depths[1]), layer("up0"), "fine/up"))
        fine, coarse = self.trim(fine, for_tail), self.trim(coarse, for_tail)
        total, difference = self.add(fine, coarse, "fine/sum"), self.add(fine, coarse, "fine/difference", -1.0)
        low = self.conv(total, fusion.sum.conv, "fine/low", rectified=True)
        high = self.conv(difference, fusion.difference.conv, "fine/high", rectified=True)
        x = self.add(fine, self.add(low, high, "fine/terms", fusion.scale.factor), "fine/fused")
        return self.conv(self.trim(units(x, "tail", design.tail, 1), 1), layer("head"), "head")

    def trim(self, x: Map, margin: int) -> Map:
        """May drop all but `margin` cells of the halo, as the layers that follow reach no further."""
        return x

    def ratio(self, x: Map, out: str) -> float:
        """One step of a map in the steps of another of its stream."""
        return float(self.step(x.name, 1)[0] / self.step(out, 1)[0])

    def step(self, name: str, channels: int) -> np.ndarray:
        return np.resize(np.array(self.steps.get(name, 1.0), "float32"), channels)

    def folded(self, x: Map, layer: Any, out: str) -> tuple[Tensor, Tensor]:
        """A kernel from steps to steps that reaches `LARGEST_WEIGHT` in each output channel, and each one's scale."""
        _, _, inputs, outputs = layer.kernel.shape
        kernel = ops.cast(layer.kernel, "float32") * (self.step(x.name, inputs)[:, None] / self.step(out, outputs))
        scale = ops.stop_gradient(ops.max(ops.abs(kernel), axis=(0, 1, 2)) / LARGEST_WEIGHT + 1e-12)
        return kernel / scale, scale

    @abstractmethod
    def stem(self, planes: Any, layer: Any, out: str) -> Map:
        """The float convolution of the cells, with the first modulation, rounded to the steps named `out`."""

    @abstractmethod
    def conv(self, x: Map, layer: Any, out: str, rectified: bool = False, modulation: int | None = None) -> Map:
        """A convolution of `x`, with the modulation of this index."""

    @abstractmethod
    def add(self, a: Map, b: Map, out: str, factor: Any = 1.0) -> Map:
        """`a + factor * b`."""

    @abstractmethod
    def pool(self, x: Map) -> Map:
        """The maximum of each 2x2 block."""

    @abstractmethod
    def spread(self, x: Map) -> Map:
        """Depth to space."""


def round_kernel(kernel: Tensor) -> Tensor:
    """Rounds so that each sum over the taps is rounded too. Neighbours are alike, so that sum matters most."""
    taps = ops.reshape(kernel, (kernel.shape[0] * kernel.shape[1], -1))
    rounded = ops.round(taps)
    missing = ops.round(ops.sum(taps - rounded, axis=0))
    errors = (taps - rounded) * ops.sign(missing)
    ranks = ops.sum(ops.cast(errors[:, None] > errors[None], "float32"), axis=0)
    rounded += ops.sign(missing) * ops.cast(ranks < ops.abs(missing), "float32")
    return ops.reshape(ops.clip(rounded, -LARGEST_WEIGHT, LARGEST_WEIGHT), kernel.shape)
