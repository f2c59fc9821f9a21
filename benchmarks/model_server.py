"""A stand-in for `tensorflow_model_server`, on loopback, and a way to run either as a process. The tests use it too.

The stand-in speaks the protocol through the generated classes of `tensorflow-serving-api`, runs each version in a
graph-mode session, and answers as the real server's source says that it does. As a script
it takes the real server's flags. It has no batching queue, and of the REST API only Predict for bytes.
"""

import argparse
import base64
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self

import grpc
import numpy as np
import tensorflow as tf
from google.protobuf.internal.encoder import _VarintBytes
from tensorflow_serving.apis import predict_pb2, prediction_log_pb2, prediction_service_pb2_grpc

# gRPC reads this once, and in this process the server starts before the client, which would set it.
os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
REAL_SERVER = shutil.which("tensorflow_model_server")
_TLS_FIELDS = "server_key", "server_cert", "custom_ca"
_STATUS = {status.value[0]: status for status in grpc.StatusCode}
Arrays = Mapping[str, np.ndarray]
Tls = Sequence[str | None] | None


class Servable:
    """One loaded version. Only the script warms it up, as that takes seconds."""

    def __init__(self, folder: Path) -> None:
        self.session = tf.compat.v1.Session(graph=tf.Graph())
        with self.session.graph.as_default():
            self.signatures = tf.compat.v1.saved_model.load(self.session, ["serve"], str(folder)).signature_def
        self.folder = folder

    def warm_up(self) -> None:
        for request in warm_up_requests(self.folder):
            self.predict(request)

    def run(self, name: str, inputs: Arrays) -> Arrays:
        if (name := name or "serving_default") not in self.signatures:
            raise tf.errors.FailedPreconditionError(None, None, f'Serving signature key "{name}" not found.')
        signature = self.signatures[name]
        if set(inputs) != set(signature.inputs):
            raise tf.errors.InvalidArgumentError(None, None, "input size does not match signature")
        for key, value in inputs.items():
            if tf.as_dtype(value.dtype).as_datatype_enum != signature.inputs[key].dtype:
                raise tf.errors.InvalidArgumentError(None, None, f"Expects another dtype for {key}")
        feeds = {signature.inputs[key].name: value for key, value in inputs.items()}
        return self.session.run({key: output.name for key, output in signature.outputs.items()}, feeds)

    def predict(self, request: predict_pb2.PredictRequest) -> Arrays:
        inputs = {key: tf.make_ndarray(tensor) for key, tensor in request.inputs.items()}
        return self.run(request.model_spec.signature_name, inputs)


@cache
def load(folder: Path) -> Servable:
    return Servable(folder)


def warm_up_requests(folder: Path) -> list[predict_pb2.PredictRequest]:
    path = Path(folder, "assets.extra/tf_serving_warmup_requests")
    records = tf.data.TFRecordDataset(str(path)).as_numpy_iterator() if path.exists() else []
    return [prediction_log_pb2.PredictionLog.FromString(record).predict_log.request for record in records]


def fill_typed_fields(tensor: Any, array: np.ndarray) -> None:
    """Writes a tensor as the real server does: into `int_val` and its like, not into `tensor_content`."""
    tensor.dtype = tf.as_dtype(array.dtype).as_datatype_enum
    tensor.tensor_shape.CopyFrom(tf.TensorShape(array.shape).as_proto())
    if array.dtype == object:
        tensor.string_val.extend(array.flat)
    elif array.dtype == np.float32:
        # Parsing the packed field fills it at the speed of the real server's C++, which `extend` does not.
        tensor.MergeFromString(b"\x2a" + _VarintBytes(array.nbytes) + array.tobytes())
    else:
        tensor.int_val.extend(array.ravel().tolist())


class StandIn(prediction_service_pb2_grpc.PredictionServiceServicer):
    """Serves the newest two versions in a folder, inside this process.

    `tls` is the PEM text of (key, certificate, the authority of clients or None). `before` is called with each pixel
    request and its context, so that a test can watch, delay or fail it.
    """

    def __init__(
        self,
        name: str,
        folder: Path,
        *,
        port: int = 0,
        rest_port: int = 0,
        max_message: int = 2**31 - 1,
        tls: Tls = None,
    ) -> None:
        self.name, self.folder, self.port, self.rest_port = name, Path(folder), port, rest_port
        self.max_message, self.tls = max_message, tls
        self.before = lambda request, context: None
        self._server = self._rest = None
        self._awake = threading.Event()

    def start(self) -> Self:
        options = [("grpc.max_receive_message_length", self.max_message), ("grpc.so_reuseport", 0)]
        self._server = grpc.server(ThreadPoolExecutor(16), options=options)
        prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(self, self._server)
        address = f"127.0.0.1:{self.port}"
        if self.tls:
            key, certificate, clients = (text and text.encode() for text in self.tls)
            credentials = grpc.ssl_server_credentials([(key, certificate)], clients, bool(clients))
            self.port = self._server.add_secure_port(address, credentials)
        else:
            self.port = self._server.add_insecure_port(address)
        self._awake.set()
        self._server.start()
        self._rest = ThreadingHTTPServer(("127.0.0.1", self.rest_port), _RestHandler)
        self._rest.stand_in, self.rest_port = self, self._rest.server_port
        threading.Thread(target=self._rest.serve_forever, args=(0.05,), daemon=True).start()
        return self

    def freeze(self) -> None:
        self._awake.clear()

    def stop(self) -> None:
        if self._server:
            stopped = self._server.stop(None)
            self._awake.set()
            stopped.wait()
            self._rest.shutdown()
            self._rest.server_close()
        self._server = self._rest = None

    def servable(self, name: str, version: int | None) -> tuple[int, Servable]:
        folders = self.folder.iterdir() if name == self.name else []
        loaded = dict(sorted((int(folder.name), folder) for folder in folders if folder.name.isdigit())[-2:])
        chosen = max(loaded, default=None) if version is None else version
        if chosen not in loaded:
            wanted = f"Latest({name})" if version is None else f"Specific({name}, {version})"
            raise tf.errors.NotFoundError(None, None, f"Servable not found for request: {wanted}")
        return chosen, load(loaded[chosen].resolve())

    def Predict(
        self, request: predict_pb2.PredictRequest, context: grpc.ServicerContext
    ) -> predict_pb2.PredictResponse:
        spec = request.model_spec
        self._awake.wait()
        if "pixels" in request.inputs:
            self.before(request, context)
        try:
            version, servable = self.servable(spec.name, spec.version.value if spec.HasField("version") else None)
            outputs = servable.predict(request)
        except tf.errors.OpError as error:
            context.abort(_STATUS[error.error_code], _as_the_runtime_said(error))
        response = predict_pb2.PredictResponse()
        response.model_spec.CopyFrom(spec)
        response.model_spec.version.value = version
        for key, array in outputs.items():
            fill_typed_fields(response.outputs[key], array)
        return response

    def predict_json(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        _, servable = self.servable(path.removeprefix("/v1/models/").removesuffix(":predict"), None)
        files = np.array([base64.b64decode(row["b64"], validate=True) for row in body["instances"]], object)
        (key,) = servable.signatures[body["signature_name"]].inputs
        ((name, values),) = servable.run(body["signature_name"], {key: files}).items()
        assert name.endswith("_bytes"), "only such an output comes back as base64"
        return {"predictions": [{"b64": base64.b64encode(value).decode()} for value in values]}


class _RestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            status, answer = 200, self.server.stand_in.predict_json(self.path, body)
        except tf.errors.OpError as error:
            status, answer = 400, {"error": _as_the_runtime_said(error)}
        content = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *arguments: Any) -> None:
        pass


def _as_the_runtime_said(error: tf.errors.OpError) -> str:
    """Python adds stack traces to the runtime's message, and the real server cuts it at 1024 characters."""
    return (error.__context__ or error).message[:1024]


class Process:
    """The real server, if `program` is its path, or else the stand-in, in a process of its own.

    The real server listens on every interface, and has no flag that says otherwise.
    """

    def __init__(
        self,
        name: str,
        folder: Path,
        *,
        program: str | None = REAL_SERVER,
        max_message: int | None = None,
        tls: Tls = None,
    ) -> None:
        self.name, self.port, self.rest_port = name, free_port(), free_port()
        self._files, folder = tempfile.TemporaryDirectory(), Path(folder).resolve()
        flags = {"port": self.port, "rest_api_port": self.rest_port, "model_name": name, "model_base_path": folder}
        if (folder / "batching.config").exists():
            flags |= {"enable_batching": "true", "batching_parameters_file": folder / "batching.config"}
        if max_message:
            flags["grpc_channel_arguments"] = f"grpc.max_receive_message_length={max_message}"
        if tls:
            fields = dict(zip(_TLS_FIELDS, tls, strict=True)) | {"client_verify": bool(tls[2])}
            flags["ssl_config_file"] = path = Path(self._files.name, "ssl.config")
            path.write_text("".join(f"{key}: {json.dumps(value)}\n" for key, value in fields.items() if value))
        self.command = [program] if program else [sys.executable, __file__]
        self.command += [f"--{flag}={value}" for flag, value in flags.items()]
        self._process = None

    def start(self) -> Self:
        self._process = subprocess.Popen(self.command, stderr=subprocess.DEVNULL)
        deadline = time.monotonic() + 180
        # Both open their ports, REST last, once the model has loaded.
        while self._process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.rest_port)) == 0:
                    return self
            time.sleep(0.1)
        self.stop()
        raise RuntimeError(f"The server did not start: {' '.join(self.command)}")

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()

    def freeze(self) -> None:
        self._process.send_signal(signal.SIGSTOP)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8500)
    parser.add_argument("--rest_api_port", type=int, default=8501)
    parser.add_argument("--model_name", required=True)
    parser.add_argument("--model_base_path", required=True)
    parser.add_argument("--grpc_channel_arguments", default=f"grpc.max_receive_message_length={2**31 - 1}")
    parser.add_argument("--ssl_config_file", type=Path)
    flags, _ = parser.parse_known_args()
    server = StandIn(flags.model_name, flags.model_base_path, port=flags.port, rest_port=flags.rest_api_port)
    server.max_message = int(flags.grpc_channel_arguments.removeprefix("grpc.max_receive_message_length="))
    if flags.ssl_config_file:
        fields = dict(line.split(": ", 1) for line in flags.ssl_config_file.read_text().splitlines())
        server.tls = [json.loads(fields.get(key, "null")) for key in _TLS_FIELDS]
    server.servable(flags.model_name, None)[1].warm_up()
    server.start()
    threading.Event().wait()


if __name__ == "__main__":
    main()
