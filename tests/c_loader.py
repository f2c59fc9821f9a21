"""Runs SavedModels through the C loader in TensorFlow's wheel, which is TF Serving's, with XLA off as it has it.

    python c_loader.py JOBS.pickle RESULTS.pickle

A job is (folder, [(feeds, fetches), ...]), with tensors named as in the graph. A result is a dict of arrays by
fetch, or the error's text. This imports neither oto_tf nor TensorFlow.
"""

import ctypes
import importlib.util
import pickle
import sys
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np

LIBRARY = Path(importlib.util.find_spec("tensorflow").origin).with_name("libtensorflow_cc.so.2")
DTYPES = {1: "float32", 3: "int32", 4: "uint8", 7: "object"}
STRING_BYTES = 24


class Output(ctypes.Structure):
    _fields_ = (("operation", c_void_p), ("index", c_int))


class Loader:
    def __init__(self):
        self.library = ctypes.CDLL(str(LIBRARY), ctypes.RTLD_GLOBAL)
        self.library._ZN10tensorflow21DisableXlaCompilationEv()
        self.status = self.pointer("NewStatus")

    def call(self, name, *arguments, gives=None):
        function = getattr(self.library, f"TF_{name}")
        function.restype = gives
        return function(*arguments)

    def pointer(self, name, *arguments):
        return c_void_p(self.call(name, *arguments, gives=c_void_p))

    def error(self):
        return self.call("Message", self.status, gives=c_char_p).decode(errors="replace")

    def load(self, folder):
        self.graph, options, tags = (
            self.pointer("NewGraph"),
            self.pointer("NewSessionOptions"),
            (c_char_p * 1)(b"serve"),
        )
        arguments = options, None, str(folder).encode(), tags, 1, self.graph, None, self.status
        self.session = self.pointer("LoadSessionFromSavedModel", *arguments)
        if self.error():
            sys.exit(f"{folder}: {self.error()}")

    def run(self, feeds, fetches):
        inputs, outputs = (c_void_p * len(feeds))(*map(self.to_tensor, feeds.values())), (c_void_p * len(fetches))()
        wiring = self.find(feeds), inputs, len(feeds), self.find(fetches), outputs, len(fetches)
        self.call("SessionRun", self.session, None, *wiring, None, 0, None, self.status)
        return self.error() or {name: self.to_array(c_void_p(out)) for name, out in zip(fetches, outputs, strict=True)}

    def find(self, names):
        parts = [name.encode().split(b":") for name in names]
        found = [Output(self.pointer("GraphOperationByName", self.graph, name), int(index)) for name, index in parts]
        return (Output * len(found))(*found)

    def to_tensor(self, array):
        number = next(number for number, name in DTYPES.items() if name == array.dtype.name)
        size = array.size * STRING_BYTES if array.dtype == object else array.nbytes
        tensor = self.pointer(
            "AllocateTensor", number, (c_int64 * array.ndim)(*array.shape), array.ndim, c_size_t(size)
        )
        data = self.pointer("TensorData", tensor).value
        if array.dtype != object:
            ctypes.memmove(data, array.tobytes(), size)
            return tensor
        for index, text in enumerate(array.flat):
            self.call("StringInit", slot := c_void_p(data + index * STRING_BYTES))
            self.call("StringCopy", slot, text, c_size_t(len(text)))
        return tensor

    def to_array(self, tensor):
        axes = range(self.call("NumDims", tensor, gives=c_int))
        shape = [self.call("Dim", tensor, axis, gives=c_int64) for axis in axes]
        data, size = self.pointer("TensorData", tensor).value, self.call("TensorByteSize", tensor, gives=c_size_t)
        if (dtype := DTYPES[self.call("TensorType", tensor, gives=c_int)]) != "object":
            return np.frombuffer(ctypes.string_at(data, size), dtype).reshape(shape)
        return np.array([self.to_bytes(c_void_p(data + at)) for at in range(0, size, STRING_BYTES)], object)

    def to_bytes(self, slot):
        size = self.call("StringGetSize", slot, gives=c_size_t)
        return ctypes.string_at(self.pointer("StringGetDataPointer", slot), size)


if __name__ == "__main__":
    loader, results = Loader(), []
    for folder, calls in pickle.loads(Path(sys.argv[1]).read_bytes()):
        loader.load(folder)
        results.append([loader.run(*call) for call in calls])
    assert not {"oto_tf", "tensorflow", "keras"} & set(sys.modules)
    Path(sys.argv[2]).write_bytes(pickle.dumps(results))
