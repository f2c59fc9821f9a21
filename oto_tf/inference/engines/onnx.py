"""Running a restorer's graphs with ONNX Runtime, the default on a CPU."""

import os
from collections.abc import Mapping
from functools import cache, lru_cache
from types import ModuleType
from typing import Any

import numpy as np

from ...geometry import Box, round_up
from ...graphs.archive import Graphs

_CONDITIONS_KEPT = 100  # Every JPEG quality. A session takes about 1 MB, and as long to start as 0.1 Mpx to restore.
_STRIP_PIXELS = 2**16  # As floats they stay in the cache, where a pass over them is several times faster.


class OnnxEngine:
    """Each call runs in the caller's thread alone. Chunks fill the cores, and no pool is lost in a fork."""

    def __init__(self, graphs: Graphs, alignment: int) -> None:
        self.graphs, self.alignment = graphs, alignment
        onnx_runtime()  # Here, and not in two threads at once, as its allocator is registered only once.
        self._stages = cache(self._session)
        self._networks = lru_cache(_CONDITIONS_KEPT)(self._session)

    def run(self, pixels: np.ndarray, parameters: Mapping[str, np.ndarray], wanted: Box | None = None) -> np.ndarray:
        form = f"{pixels.shape[-1]}-{pixels.dtype.name}"
        values = {name: value[None] for name, value in parameters.items()} | {"pixels": np.ascontiguousarray(pixels)}
        height, width = pixels.shape[1:3]
        top, left, bottom, right = wanted or (0, 0, height, width)
        values["halo"] = np.array([top, left, height - bottom, width - right], "int64")
        values |= self._in_strips(f"before-{form}", values, 0, height)
        for name in ("guards", "network"):
            values |= self.run_graph(name, values) if name in self.graphs else {}
        return self._in_strips(f"after-{form}", values, top, bottom)["restored"]

    def run_graph(self, name: str, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """One graph's outputs. It takes the inputs that it needs from `values`."""
        conditioned = name == "network" and "condition" in values
        session = self._networks(name, values["condition"].tobytes()) if conditioned else self._stages(name)
        results = session.run(None, {each.name: values[each.name] for each in session.get_inputs()})
        return {each.name: result for each, result in zip(session.get_outputs(), results, strict=True)}

    def _in_strips(self, name: str, values: Mapping[str, np.ndarray], top: int, bottom: int) -> dict[str, np.ndarray]:
        """As `run_graph`, for some rows of the images. The other rows of an output are zeros."""
        images, height, width, _ = values["pixels"].shape
        rows = round_up(_STRIP_PIXELS // width + 1, self.alignment)
        if images > 1 or height <= 2 * rows:
            return self.run_graph(name, values)

        def strip(value: np.ndarray, start: int) -> np.ndarray:
            scale = height // value.shape[1] if value.ndim == 4 else 0  # A map may have one value for each block.
            return value[:, start // scale : min(start + rows, bottom) // scale] if scale else value

        results: dict[str, np.ndarray] = {}
        for start in range(top, bottom, rows):
            for key, part in self.run_graph(name, {key: strip(value, start) for key, value in values.items()}).items():
                if key not in results:
                    results[key] = np.zeros((1, height, *part.shape[2:]) if part.ndim == 4 else part.shape, part.dtype)
                strip(results[key], start)[:] = part
        return results

    def _session(self, name: str, condition: bytes | None = None) -> Any:
        runtime = onnx_runtime()
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        # One arena serves all sessions, and a plan for each shape would hold a second copy of the feature maps.
        options.add_session_config_entry("session.use_env_allocators", "1")
        options.enable_mem_pattern = False
        if condition is not None:
            value = runtime.OrtValue.ortvalue_from_numpy(np.frombuffer(condition, "float32")[None].copy())
            options.add_external_initializers(["condition"], [value])
        return runtime.InferenceSession(self.graphs[name], options, providers=["CPUExecutionProvider"])


@cache
def onnx_runtime() -> ModuleType:
    # Its wheels send telemetry unless this is set before they are imported.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()  # In case the program imported it first.
    memory = onnxruntime.OrtMemoryInfo(
        "Cpu", onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
    )
    onnxruntime.create_and_register_allocator(memory, None)
    return onnxruntime
