"""A served model as one more `Model` and `Engine`."""

import os
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import numpy as np

from oto_tf.backend import process_lock
from oto_tf.card import ModelCard
from oto_tf.errors import ArgumentError
from oto_tf.geometry import Box, round_up

from ..base import setting
from . import contract
from .address import Address, parse_address
from .connection import MAX_MESSAGE_BYTES, Connection, ServingError, TooLargeError
from .contract import MAX_PIXELS, MAX_SIDE, Manifest

# A wrong address should be reported soon; only a job under way is worth a long wait.
_FIRST_CONTACT_TIMEOUT, _FIRST_CONTACT_RETRIES = 10.0, 2
# How a server answers that has no kernel for bfloat16, or whose export refuses it.
_NO_BFLOAT16 = ("INVALID_ARGUMENT", "ABORTED", "INTERNAL", "UNIMPLEMENTED")
_ENGINES = process_lock()


@dataclass(frozen=True)
class ServedModel:
    """One version of a model on a server, from `connect`. It pickles, and connects once in each process."""

    address: Address
    digest: str
    manifest: Manifest = field(compare=False, repr=False)
    is_local = False

    @property
    def card(self) -> ModelCard:
        return self.manifest.card

    @property
    def revision(self) -> dict[str, str]:
        return {"weights": self.digest, "guards": self.digest, "engine": "TF Serving"}

    @property
    def in_flight(self) -> int:
        return self.address.in_flight

    def engine(self) -> "ServedEngine":
        with _ENGINES:
            return _start_engine(self, setting("OTO_PRECISION"), os.getpid())

    def interrupt(self) -> None:
        self.engine().close()
        _start_engine.cache_clear()


def connect(url: str, **options: Any) -> ServedModel:
    """Asks a TF Serving server about a model from `oto export`, and pins the version that it serves now.

    Any `model` argument takes the result, or just the URL, with the options as its query.

    Args:
        url: `grpc://HOST:PORT/NAME`, or `grpcs://` for TLS. The port is 8500 unless given.
        **options: `version` to use, in place of the newest; `timeout` of a request in seconds (60); `retries` of
            a request (7, over about 40 s); `in_flight`, the most requests at once from one process (4); and for TLS
            the PEM files `ca`, which replaces the public authorities, and the client's `cert` and `key`.

    Example:
        >>> model = connect("grpc://localhost:8500/oto", timeout=120)  # doctest: +SKIP
        >>> model.card.halo  # doctest: +SKIP
        32
    """
    address = parse_address(url, **options)
    timeout, retries = min(address.timeout, _FIRST_CONTACT_TIMEOUT), min(address.retries, _FIRST_CONTACT_RETRIES)
    with closing(Connection(replace(address, timeout=timeout, retries=retries), seen=False)) as connection:
        try:
            version, outputs = connection.predict(contract.MANIFEST, {"ask": np.ones(1, "int32")})
        except ServingError as error:
            if error.status not in ("FAILED_PRECONDITION", "INVALID_ARGUMENT"):
                raise
            raise ServingError(f"{address} was not written by oto export: it has no manifest.", error.status) from None
    manifest = Manifest.from_json(_text(outputs, "manifest"), str(address))
    return ServedModel(replace(address, version=version), manifest.digest, manifest)


class ServedEngine:
    """Restores pixels on a server. What is too large for one message goes in pieces, each with its halo.

    Args:
        model: What to run.
        precision: "float32", or anything else for bfloat16 if the server offers it.
    """

    def __init__(self, model: ServedModel, precision: str) -> None:
        self.model = model
        self.bfloat16 = model.manifest.bfloat16 and precision != "float32"
        self._connection = Connection(model.address, seen=True)
        self._max_bytes = MAX_MESSAGE_BYTES

    def close(self) -> None:
        self._connection.close()

    def run(self, pixels: np.ndarray, parameters: Mapping[str, np.ndarray], wanted: Box | None = None) -> np.ndarray:
        return np.stack([self._run_image(image, parameters) for image in pixels])

    def _run_image(self, pixels: np.ndarray, parameters: Mapping[str, np.ndarray]) -> np.ndarray:
        manifest, address = self.model.manifest, self.model.address
        if pixels.shape[-1] not in manifest.bands:
            taken = " or ".join(map(str, manifest.bands))
            raise ArgumentError(f"{address} takes {taken} bands. Received: {pixels.shape[-1]}")
        if missing := sorted(manifest.parameters.keys() - parameters.keys()):
            raise ServingError(f"{address} needs {missing[0]}, which this oto-tf does not give. Export it again.")
        batched = {name: parameters[name][None].astype(dtype) for name, dtype in manifest.parameters.items()}
        try:
            if self.bfloat16:
                return self._run_in_pieces(pixels, batched, contract.IN_BFLOAT16)
        except ServingError as error:
            # This can come late too, from a replica on other hardware.
            if error.status not in _NO_BFLOAT16:
                raise
            self.bfloat16 = False
        return self._run_in_pieces(pixels, batched, "")

    def _run_in_pieces(self, pixels: np.ndarray, parameters: Mapping[str, np.ndarray], suffix: str) -> np.ndarray:
        extent = Box.of_shape(pixels.shape)
        halves = self._halves(extent)
        fits = pixels.nbytes <= self._max_bytes and extent.area <= MAX_PIXELS and max(extent.shape) <= MAX_SIDE
        if fits or not halves:
            try:
                return self._request(pixels, parameters, suffix)
            except TooLargeError:
                if not halves:
                    raise
                self._max_bytes = min(self._max_bytes, pixels.nbytes * 3 // 4)
        result = np.empty_like(pixels)
        for half in halves:
            context = half.grown(self.model.card.halo) & extent
            restored = self._run_in_pieces(pixels[context.within(extent)], parameters, suffix)
            result[half.within(extent)] = restored[half.within(context)]
        return result

    def _halves(self, extent: Box) -> list[Box]:
        """The box cut across its longer side, on the model's grid; nothing if the halves would be mostly halo."""
        card, (height, width) = self.model.card, extent.shape
        if max(height, width) <= 3 * card.halo + 4 * card.alignment:
            return []
        middle = round_up((max(height, width) + 1) // 2, card.alignment)
        return list(extent.tiles(middle, width) if height > width else extent.tiles(height, middle))

    def _request(self, pixels: np.ndarray, parameters: Mapping[str, np.ndarray], suffix: str) -> np.ndarray:
        address = self.model.address
        signature = (contract.PACKED if pixels.dtype == np.uint8 else contract.FLOAT) + suffix
        _, outputs = self._connection.predict(signature, {"pixels": pixels[None], **parameters})
        # A version number alone proves nothing: a server may come back, or have a replica, with another folder.
        if _text(outputs, "digest") != self.model.digest.encode():
            raise ServingError(
                f"Version {address.version} of {address} is no longer the model that the job began with."
            )
        restored = outputs.get("restored")
        if restored is None or restored.shape != (1, *pixels.shape) or restored.dtype != pixels.dtype:
            raise ServingError(f"{address} answered with pixels of another shape. Is pad_variable_length_inputs on?")
        return restored[0]


def _text(outputs: Mapping[str, np.ndarray], name: str) -> bytes:
    return next(outputs[name].flat, b"") if name in outputs else b""


@lru_cache(maxsize=8)
def _start_engine(model: ServedModel, precision: str, process: int) -> ServedEngine:
    """A forked child starts its own. Its parent's channel can hang there, so it is neither used nor closed."""
    return ServedEngine(model, precision)
