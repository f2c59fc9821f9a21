"""The part of TF Serving's Predict protocol that we speak.

The generated classes of `tensorflow-serving-api` import all of TensorFlow, which a client has no other use for.
These have the same field numbers, and so the same bytes.
"""

import io
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

PREDICT = "/tensorflow.serving.PredictionService/Predict"

# Each field is (number, type); a type in a list is repeated. A map is a repeated pair, and packed numbers are bytes.
_SCHEMA: dict[str, dict[str, tuple[int, Any]]] = {
    "Int64Value": {"value": (1, "int64")},
    "ModelSpec": {"name": (1, "string"), "version": (2, "Int64Value"), "signature_name": (3, "string")},
    "Dim": {"size": (1, "int64")},
    "Shape": {"dim": (2, ["Dim"])},
    "Tensor": {
        "dtype": (1, "int32"),
        "tensor_shape": (2, "Shape"),
        "tensor_content": (4, "bytes"),
        "float_val": (5, "bytes"),
        "string_val": (8, ["bytes"]),
    },
    "NamedTensor": {"key": (1, "string"), "value": (2, "Tensor")},
    "PredictRequest": {"model_spec": (1, "ModelSpec"), "inputs": (2, ["NamedTensor"])},
    "PredictResponse": {"outputs": (1, ["NamedTensor"]), "model_spec": (2, "ModelSpec")},
    "PredictLog": {"request": (1, "PredictRequest")},
    "PredictionLog": {"predict_log": (6, "PredictLog")},
}
_DTYPE_NUMBERS = {"float32": 1, "int32": 3, "uint8": 4, "object": 7, "int64": 9, "bool": 10}
_DTYPE_NAMES = {number: name for name, number in _DTYPE_NUMBERS.items()}


def _message_classes() -> dict[str, Any]:
    file, kinds = descriptor_pb2.FileDescriptorProto(name="oto_tf.proto"), descriptor_pb2.FieldDescriptorProto
    for message, fields in _SCHEMA.items():
        declared = file.message_type.add(name=message)
        for name, (number, kind) in fields.items():
            label, kind = ("LABEL_REPEATED", kind[0]) if isinstance(kind, list) else ("LABEL_OPTIONAL", kind)
            field = declared.field.add(name=name, number=number, label=label)
            if kind in _SCHEMA:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = kinds.Type.Value(f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


_CLASSES = _message_classes()


def write_request(name: str, version: int | None, signature: str, inputs: Mapping[str, np.ndarray]) -> bytes:
    """A `PredictRequest`. Strings are arrays of `bytes` objects."""
    request = _CLASSES["PredictRequest"](model_spec={"name": name, "signature_name": signature})
    if version is not None:
        request.model_spec.version.value = version
    for key, array in inputs.items():
        tensor = request.inputs.add(key=key).value
        tensor.dtype = _DTYPE_NUMBERS[array.dtype.name]
        for size in array.shape:
            tensor.tensor_shape.dim.add(size=size)
        if array.dtype == object:
            tensor.string_val.extend(array.flat)
        else:
            tensor.tensor_content = array.tobytes()
    return request.SerializeToString()


def write_log(request: bytes) -> bytes:
    """The `PredictionLog` of a request, which is what a warm-up record holds."""
    log = _CLASSES["PredictionLog"]()
    log.predict_log.request.MergeFromString(request)
    return log.SerializeToString()


def read_response(content: bytes) -> tuple[int, dict[str, np.ndarray]]:
    """The model version and the float32 or string outputs of a `PredictResponse`."""
    response = _CLASSES["PredictResponse"].FromString(content)
    return response.model_spec.version.value, {output.key: _as_array(output.value) for output in response.outputs}


def read_tensor(content: bytes) -> np.ndarray:
    """The array in a serialised `TensorProto`."""
    return _as_array(_CLASSES["Tensor"].FromString(content))


def _as_array(tensor: Any) -> np.ndarray:
    dtype, shape = _DTYPE_NAMES[tensor.dtype], [dim.size for dim in tensor.tensor_shape.dim]
    if dtype == "object":
        strings = list(tensor.string_val) or _split_strings(tensor.tensor_content, math.prod(shape))
        return np.array(strings, object).reshape(shape)
    return np.frombuffer(tensor.tensor_content or tensor.float_val, dtype).reshape(shape)


def _split_strings(content: bytes, count: int) -> list[bytes]:
    """Reads strings from `tensor_content`, which holds all their lengths as varints, and then all their bytes."""
    stream = io.BytesIO(content)
    lengths = [_read_varint(stream) for _ in range(count)]
    if stream.tell() + sum(lengths) != len(content):
        raise ValueError("The strings' lengths do not add up to the content's.")
    return [stream.read(length) for length in lengths]


def _read_varint(stream: io.BytesIO) -> int:
    value = 0
    for shift in range(0, 32, 7):
        (byte,) = stream.read(1)
        value |= (byte & 127) << shift
        if byte < 128:
            return value
    raise ValueError("A length has more than 32 bits.")
