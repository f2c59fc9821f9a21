"""Our messages against the generated classes of tensorflow-serving-api, and the URL and manifest parsers."""

import json

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from model_server import fill_typed_fields
from tensorflow.core.framework import tensor_pb2
from tensorflow_serving.apis import predict_pb2

from oto_tf.errors import ArgumentError, OtoError
from oto_tf.inference.engines.served.address import Address, parse_address
from oto_tf.inference.engines.served.contract import Manifest
from oto_tf.inference.engines.served.messages import read_response, read_tensor, write_request
from oto_tf.inference.models import resolve


def tensors(*dtypes):
    return arrays(st.sampled_from(dtypes), array_shapes(max_dims=4, max_side=4))


@given(st.text(), st.none() | st.integers(0, 2**63 - 1), tensors("uint8", "int32", "float32", "int64", "bool"))
def test_the_real_classes_read_our_requests(name, version, array):
    inputs = {"numbers": array, "files": np.array([b"\0\xff\0", b""], object)}
    request = predict_pb2.PredictRequest.FromString(write_request(name, version, "float", inputs))
    spec = request.model_spec
    assert (spec.name, spec.signature_name) == (name, "float")
    assert (spec.version.value if spec.HasField("version") else None) == version
    for key, expected in inputs.items():
        np.testing.assert_array_equal(tf.make_ndarray(request.inputs[key]), expected, strict=True)


@given(tensors("float32"), tensors("uint8"))
def test_we_read_the_real_classes_answers_in_either_encoding(floats, image):
    response = predict_pb2.PredictResponse(model_spec={"version": {"value": 12}})
    fill_typed_fields(response.outputs["fields"], floats)
    fill_typed_fields(response.outputs["packed"], np.array([tf.io.serialize_tensor(image).numpy()], object))
    tensor = response.outputs["content"]
    tensor.MergeFromString(tf.io.serialize_tensor(floats).numpy())
    version, outputs = read_response(response.SerializeToString())
    assert version == 12 and len(response.outputs["fields"].float_val) == floats.size and tensor.tensor_content
    np.testing.assert_array_equal(outputs["fields"], floats, strict=True)
    np.testing.assert_array_equal(outputs["content"], floats, strict=True)
    np.testing.assert_array_equal(read_tensor(outputs["packed"][0]), image, strict=True)


def as_tensor_content(strings):
    """TensorFlow's own encoding. `serialize_tensor` would use `string_val`, but a sparse tensor's values do not."""
    sparse = tf.SparseTensor(np.arange(len(strings))[:, None], tf.constant(strings, tf.string), [len(strings)])
    return tensor_pb2.TensorProto.FromString(tf.io.serialize_sparse(sparse)[1].numpy())


@given(st.lists(st.binary(), max_size=5))
@example([b"\xff" * length for length in (0, 127, 128, 2**14, 2**21)])
def test_strings_are_read_from_tensor_content(strings):
    tensor = as_tensor_content(strings)
    assert not tensor.string_val
    response = predict_pb2.PredictResponse(outputs={"strings": tensor})
    assert read_response(response.SerializeToString())[1]["strings"].tolist() == strings


def test_strings_that_do_not_fill_tensor_content_exactly_are_refused():
    tensor = as_tensor_content([b"a" * 200, b"bc"])
    whole = tensor.tensor_content
    for content in *(whole[:length] for length in range(len(whole))), whole + b"d", b"\xff" * len(whole):
        tensor.tensor_content = content
        with pytest.raises(ValueError):
            read_tensor(tensor.SerializeToString())


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("grpc://host/oto", Address("host", 8500, "oto", False)),
        ("GRPCS://Host:443/Oto/", Address("host", 443, "Oto", True)),
        ("grpc://[::1]:9/a?version=3&timeout=2.5&retries=0&in_flight=9", Address("::1", 9, "a", False, 3, 2.5, 0, 9)),
    ],
)
def test_urls_are_read(url, address):
    assert parse_address(url) == address
    assert parse_address(str(address)).target == address.target


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("grpc://host:8500", "HOST:PORT/NAME"),
        ("grpc://host:port/oto", "HOST:PORT/NAME"),
        ("grpc://host/v1/models/oto", "HOST:PORT/NAME"),
        ("grpc://me:secret@host/oto?token=secret", "no user name"),
        ("grpc://host/oto?token=secret", "options of a served model"),
        ("grpc://host/oto?timeout=nan", "number of seconds"),
        ("grpc://host/oto?in_flight=0", "whole number from 1"),
        ("grpc://host/oto?ca=ca.pem", "not encrypted"),
        ("grpcs://host/oto?cert=me.pem", "both cert and key"),
    ],
)
def test_bad_urls_are_refused_without_their_secrets(url, message):
    with pytest.raises(ArgumentError, match=message) as caught:
        parse_address(url)
    assert "secret" not in str(caught.value)


@given(st.lists(st.sampled_from([*"/:?&=[]@%#~. \n\0-9é", "host", "80", "timeout", "ca", "version"])))
def test_any_url_is_read_or_refused_in_one_line(parts):
    for start in "grpcs://", "grpcs://host/oto?", "grpcs://host/oto?ca=":
        try:
            assert parse_address(start + "".join(parts)).name
        except ArgumentError as error:
            assert "\n" not in str(error)


def test_a_manifest_is_read_back_unless_it_is_newer_or_foreign():
    manifest = Manifest(resolve("jpeg-fast").card, "digest", True, [1, 3], {"mode": "int32"})
    assert Manifest.from_json(manifest.to_json(), "it") == manifest
    with pytest.raises(OtoError, match="newer oto-tf"):
        Manifest.from_json(json.dumps({"format": 99}), "it")
    for text in b"", b"[]", b'{"format": 1}':
        with pytest.raises(OtoError, match="not written by oto export"):
            Manifest.from_json(text, "it")
