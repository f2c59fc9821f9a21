"""One gRPC channel to a served model: time-outs, retries and one-line errors."""

import logging
import os
import random
import re
import threading
from collections.abc import Mapping
from pathlib import Path

import grpc
import numpy as np
from google.protobuf.message import DecodeError

from oto_tf.backend import after_fork
from oto_tf.errors import ArgumentError, OtoError

from .address import Address
from .messages import PREDICT, read_response, read_tensor, write_request

MAX_MESSAGE_BYTES = 64 * 2**20
"""The most pixel data in one request."""

_FIRST_WAIT, _LONGEST_WAIT = 0.5, 8.0
_Status = grpc.StatusCode
# Requests are idempotent, so these failures are retried.
_TRANSIENT = {_Status.UNAVAILABLE, _Status.CANCELLED, _Status.DEADLINE_EXCEEDED, _Status.RESOURCE_EXHAUSTED}
_TOO_LARGE = re.compile("larger than max|too large|OOM|[Oo]ut of memory")
_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|::1")
_log = logging.getLogger("oto_tf.serving")
_grpc_started, _grpc_lost = threading.Event(), threading.Event()
_requesting_threads: set[int] = set()


@after_fork
def _note_fork() -> None:
    """gRPC restarts in a child, unless that is turned off or another thread was calling it. Then it can hang."""
    is_off = os.environ.get("GRPC_ENABLE_FORK_SUPPORT", "").lower() in ("0", "f", "false", "n", "no")
    if _requesting_threads or (is_off and _grpc_started.is_set()):
        _grpc_lost.set()


class ServingError(OtoError):
    """A model server failed or refused. `status` is the name of its gRPC status, if it gave one."""

    def __init__(self, message: str, status: str | None = None) -> None:
        super().__init__(message)
        self.status = status


class TooLargeError(ServingError):
    """A message is larger than the server, or a proxy before it, takes or has memory for."""


class Connection:
    """Sends Predict requests, at most `address.in_flight` at a time, from any number of threads.

    Args:
        address: The model, with the version to ask for.
        seen: Whether the server has served it before. If so NOT_FOUND is retried, as the server may be restarting.
    """

    def __init__(self, address: Address, *, seen: bool) -> None:
        self.address, self.seen = address, seen
        self._channel = _open_channel(address)
        self._slots = threading.Semaphore(address.in_flight)
        self._calls: set[grpc.Future] = set()
        self._closed = threading.Event()
        self._last_failure: ServingError | None = None

    def close(self) -> None:
        """Closes the connection. Requests under way, or waiting for their next try, fail at once."""
        self._closed.set()
        for call in self._calls.copy():
            call.cancel()

    def predict(self, signature: str, inputs: Mapping[str, np.ndarray]) -> tuple[int, dict[str, np.ndarray]]:
        """The version that answered, and its outputs. Packed images come unpacked, as `restored`."""
        _requesting_threads.add(threading.get_ident())
        try:
            response = self._send(write_request(self.address.name, self.address.version, signature, inputs))
        finally:
            _requesting_threads.discard(threading.get_ident())
        try:
            version, outputs = read_response(response)
            if "restored_bytes" in outputs:
                outputs["restored"] = np.stack([read_tensor(image) for image in outputs.pop("restored_bytes")])
        except (DecodeError, KeyError, ValueError):
            raise ServingError(f"{self.address} gave an answer that cannot be read.") from None
        return version, outputs

    def _send(self, request: bytes) -> bytes:
        earlier_failure, retries, timeouts = self._last_failure, 0, 0
        while True:
            with self._slots:
                # Requests that were queued behind one that ran out of retries fail with it.
                if (failure := self._last_failure) and failure is not earlier_failure:
                    raise ServingError(str(failure), failure.status)
                try:
                    return self._call(request)
                except grpc.RpcError as error:
                    status, problem = error.code(), self._describe(error.code(), error.details() or "")
                if status == _Status.RESOURCE_EXHAUSTED and _TOO_LARGE.search(problem):
                    raise TooLargeError(problem, status.name)
                if status not in _TRANSIENT and not (self.seen and status == _Status.NOT_FOUND):
                    raise ServingError(problem, status.name)
                if status == _Status.DEADLINE_EXCEEDED:
                    # The connection may have been dropped silently, as by a firewall.
                    timeouts, self._channel = timeouts + 1, _open_channel(self.address)
                # A second time-out means a slow server, which more requests would only slow further.
                if retries == self.address.retries or timeouts == 2:
                    tries = f" Tried {retries + 1} times." if retries else ""
                    self._last_failure = ServingError(problem + tries, status.name)
                    raise self._last_failure
            if self.seen and not retries:
                _log.warning("%s Trying again.", problem)
            self._closed.wait(min(_FIRST_WAIT * 2**retries, _LONGEST_WAIT) * random.uniform(0.8, 1.2))
            retries += 1

    def _call(self, request: bytes) -> bytes:
        self._calls.add(call := self._channel.unary_unary(PREDICT).future(request, timeout=self.address.timeout))
        try:
            if self._closed.is_set():
                call.cancel()
            return call.result()
        except grpc.FutureCancelledError:
            raise ServingError(f"The request to {self.address} was interrupted.") from None
        finally:
            self._calls.discard(call)

    def _describe(self, status: grpc.StatusCode, details: str) -> str:
        address, reason = self.address, _plain_message(details)
        if status == _Status.DEADLINE_EXCEEDED:
            advice = " If it is only slow, add ?timeout=SECONDS to its URL." if self.seen else ""
            return f"{address} did not answer within {address.timeout:g} s.{advice}"
        if status == _Status.NOT_FOUND and address.version is not None:
            return f"The server at {address.target} does not serve version {address.version} of {address.name!r}."
        if status == _Status.NOT_FOUND:
            return f"The server at {address.target} has no model named {address.name!r}, or is still loading it."
        if status == _Status.UNIMPLEMENTED and "Method" in details:
            return f"The server at {address.target} is not TF Serving: it has no Predict method."
        if status in (_Status.UNAVAILABLE, _Status.CANCELLED):
            tls = "with a certificate that is trusted" if address.secure else "without TLS"
            advice = "" if self.seen else f" Is it running, and is that its gRPC port, {tls}?"
            return f"{address} is unavailable: {reason}.{advice}"
        return f"{address} refused the request: {reason} ({status.name})."


def _plain_message(details: str) -> str:
    """A status message without TensorFlow's and gRPC's wrapping, on one line."""
    if assertion := re.search(r"assertion failed: \[(.*)\]", details):
        details = assertion[1]
    details = re.sub(r"UNKNOWN: |ipv[46]:\S+: |SSL_ERROR_SSL: \S+ routines:OPENSSL_internal:|: OK$", "", details)
    details = re.sub(r"\[*\{\{.*?\}\}\]*", "", details.rpartition("last error: ")[2])
    return " ".join("".join(c if c.isprintable() else " " for c in details).split())[:300].rstrip(".")


def _open_channel(address: Address) -> grpc.Channel:
    if _grpc_lost.is_set():
        raise ServingError(
            "gRPC can hang in a process that was forked during a request, or with GRPC_ENABLE_FORK_SUPPORT=0. "
            'Start workers with the "spawn" method.'
        )
    _grpc_started.set()
    # gRPC would print a log line for each error that we already raise.
    os.environ.setdefault("GRPC_VERBOSITY", "ERROR")
    options = {
        "grpc.max_receive_message_length": MAX_MESSAGE_BYTES + 2**20,
        # gRPC's own pause before it reconnects grows to two minutes, and is shared between channels.
        "grpc.initial_reconnect_backoff_ms": 200,
        "grpc.max_reconnect_backoff_ms": 1000,
        "grpc.use_local_subchannel_pool": 1,
        # With http_proxy set, gRPC would send imagery that is meant for this machine to the proxy.
        "grpc.enable_http_proxy": int(not _LOOPBACK.fullmatch(address.host)),
    }
    target = f"dns:///{address.target}"
    if not address.secure:
        return grpc.insecure_channel(target, list(options.items()))
    credentials = grpc.ssl_channel_credentials(*map(_read_pem, (address.ca, address.key, address.cert)))
    return grpc.secure_channel(target, credentials, list(options.items()))


def _read_pem(path: Path | None) -> bytes | None:
    if path is None:
        return None
    try:
        content = path.read_bytes()
    except OSError as error:
        raise ArgumentError(f"Cannot read {path}: {error.strerror}.") from None
    if b"-----BEGIN " not in content:
        raise ArgumentError(f"ca, cert and key are PEM files. Received: {path}")
    return content
