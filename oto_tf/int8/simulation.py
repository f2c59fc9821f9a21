"""int8 in `keras.ops`, with gradients that pass straight through the rounding."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from keras import ops

from ..blocks.base import Tensor
from ..blocks.reshaping import depth_to_space, space_to_depth
from ..networks import Network
from .dataflow import Dataflow, Map, Steps, round_kernel

_PATCHES_THAT_FIT = 0.9
_CHANNELS_THAT_FIT = 0.8


class Simulation(Dataflow):
    """Stands in for a network: call it with the network's inputs."""

    def __call__(self, inputs: Any, training: bool = False) -> Tensor:
        planes, *condition = inputs if isinstance(inputs, list) else [inputs]
        self.modulations = self.network.get_layer("film")(condition[0]) if condition else None
        self.dtype = self.network.get_layer("head").compute_dtype
        head = self.run(planes).values
        return depth_to_space(ops.cast(head, "float32") * self.step("head", head.shape[-1]), 2)

    def stem(self, planes: Tensor, layer: Any, out: str) -> Map:
        cells = ops.cast(space_to_depth(planes, 2), self.dtype)
        return self._convolved(cells, layer.kernel / self.step(out, layer.filters), layer, out, False, 0)

    def conv(self, x: Map, layer: Any, out: str, rectified: bool = False, modulation: int | None = None) -> Map:
        kernel, scale = self.folded(x, layer, out)
        return self._convolved(x.values, self.round(kernel, round_kernel) * scale, layer, out, rectified, modulation)

    def add(self, a: Map, b: Map, out: str, factor: Any = 1.0) -> Map:
        total = self.ratio(a, out) * a.values + ops.cast(self.ratio(b, out) * factor, self.dtype) * b.values
        return self.saturate(Map(self.round(total), out))

    def pool(self, x: Map) -> Map:
        return x._replace(values=ops.max_pool(x.values, 2, 2, data_format="channels_last"))

    def spread(self, x: Map) -> Map:
        return x._replace(values=depth_to_space(x.values, 2))

    def round(self, x: Tensor, how: Callable[[Tensor], Tensor] = ops.round) -> Tensor:
        return x + ops.stop_gradient(how(x) - x)

    def saturate(self, x: Map) -> Map:
        return x._replace(values=ops.clip(x.values, *((0, 255) if x.rectified else (-128, 127))))

    def _convolved(self, x: Tensor, kernel: Tensor, layer: Any, out: str, rectified: bool, index: int | None) -> Map:
        step = self.step(out, layer.filters)
        y, bias = ops.conv(x, ops.cast(kernel, self.dtype), padding="same", data_format="channels_last"), layer.bias
        if index is not None and self.modulations is not None:
            scale, shift = (self.modulations[:, None, None, index, part, : layer.filters] for part in (0, 1))
            y, bias = y * ops.cast(1 + scale, self.dtype), bias * (1 + scale) + shift
        return self.saturate(Map(self.round(y + ops.cast(bias / step, self.dtype)), out, rectified))


class _Calibration(Simulation):
    """Computes in float, and notes the step with which each channel of each patch would just fit."""

    def __init__(self, network: Network) -> None:
        super().__init__(network, {})
        self.needed: dict[str, list[np.ndarray]] = defaultdict(list)

    def round(self, x: Tensor, how: Callable[[Tensor], Tensor] = ops.round) -> Tensor:
        return x

    def saturate(self, x: Map) -> Map:
        values = ops.relu(x.values) if x.rectified else x.values
        peaks = ops.convert_to_numpy(ops.cast(ops.max(ops.abs(values), axis=(1, 2)), "float32"))
        if x.name == "fine/up":  # It holds four positions of each channel.
            peaks = peaks.reshape(len(peaks), 4, -1).max(axis=1)
        self.needed[x.name].append(peaks / (255 if x.rectified else 127))
        return x._replace(values=values)


def calibrate(network: Network, batches: Iterable[Any]) -> Steps:
    """Steps with which most patches fit whole. The few that are far busier would coarsen them for all."""
    calibration = _Calibration(network)
    for inputs in batches:
        calibration(inputs)
    steps = {name: np.quantile(np.vstack(rows), _PATCHES_THAT_FIT, axis=0) for name, rows in calibration.needed.items()}
    # A channel that calibration hardly saw must not saturate at once.
    steps = {name: np.maximum(each, each.max() / 8 + 1e-9) for name, each in steps.items()}
    steps["head"] = np.full(1, steps["head"].max())  # One step, as its channels become pixels.
    for stream in ("fine/", "coarse/"):
        if members := [name for name in steps if name.startswith(stream)]:
            shared = np.mean([steps[name] / steps[name].mean() for name in members], axis=0)
            steps |= {name: shared * np.quantile(steps[name] / shared, _CHANNELS_THAT_FIT) for name in members}
    return {name: [float(f"{step:.5g}") for step in each] for name, each in steps.items()}
