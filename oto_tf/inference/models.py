"""Choosing a model, as a small value that pickles and starts its engine once in each process."""

import hashlib
import io
import json
import os
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from typing import TYPE_CHECKING

import numpy as np

from ..backend import process_lock
from ..card import ModelCard, read_config
from ..codecs import Codec
from ..errors import ArgumentError, OtoError
from ..graphs.archive import unpack
from ..graphs.store import code_revision, converted
from ..int8.tuned import weights_digest
from ..weights import graphs_of, locate, pretrained_names
from .engines.base import Engine, Model
from .engines.choice import ONNX, Runtime, choose_runtime, keras_engine
from .engines.onnx import OnnxEngine

if TYPE_CHECKING:
    import keras

type ModelLike = str | os.PathLike[str] | Model | keras.Model
"""A `model` argument: a size, a pretrained model's name, a .keras file, a server's address, or a model."""

SIZES = ("tiny", "fast", "best")
_ENGINES = process_lock()


@dataclass(frozen=True)
class LocalModel:
    """A model that runs in this process. A user's own carries its file's content, so it can travel to workers."""

    card: ModelCard = field(compare=False)
    digest: str
    content: bytes | None = field(default=None, compare=False, repr=False)
    is_local = True
    in_flight = 2  # One chunk is in the network while the next is copied.

    @property
    def revision(self) -> dict[str, str]:
        return {"weights": self.digest, "guards": code_revision(), "engine": str(choose_runtime(self.card))}

    def interrupt(self) -> None:
        pass

    def engine(self) -> Engine:
        with _ENGINES:
            return _start_engine(self, choose_runtime(self.card))

    def read(self) -> bytes:
        """The content of its .keras file."""
        return self.content or locate(self.card.name).read_bytes()


def resolve(model: ModelLike) -> Model | str:
    """Reads a `model` argument once: a size stays as it is, and anything else becomes a `Model`."""
    if isinstance(model, str | os.PathLike):
        if model in SIZES:
            return str(model)
        if model in pretrained_names():
            return _pretrained(str(model))
        if str(model).lower().startswith(("grpc://", "grpcs://")):
            from .engines.served.client import connect

            return connect(str(model))
        content = locate(model, *SIZES, "grpc://HOST:PORT/NAME").read_bytes()
        return _int8_only_as_tuned(_from_content(content, str(model)))
    if isinstance(model, Model):
        return model
    if not isinstance(getattr(model, "card", None), ModelCard):
        raise ArgumentError(
            'A model is a size such as "fast", a .keras file, or a Keras model from oto_tf.OTO, ARCNN or load. '
            "clone_model drops its halo: copy one with model.from_config(model.get_config()). "
            f"Received: {type(model).__name__}"
        )
    return _snapshot(_KerasModel(model))


def choose(model: ModelLike, codec: Codec) -> Model:
    """The model that restores `codec`: the pretrained one of a size, or the one given if it fits."""
    chosen = resolve(model)
    if isinstance(chosen, str):
        if (name := f"{codec.kind}-{chosen}") not in pretrained_names():
            raise OtoError(f"There is no pretrained {name}; there are {', '.join(pretrained_names())}.")
        return _pretrained(name)
    if chosen.card.kind not in (None, codec.kind):
        raise ArgumentError(f"The model {chosen.card.name} restores {chosen.card.kind}. Received: codec {codec}")
    return chosen


def _from_content(content: bytes, label: str) -> LocalModel:
    card = ModelCard(**read_config(io.BytesIO(content), label)["config"]["card"])
    return LocalModel(card, hashlib.sha256(content).hexdigest()[:16], content)


@cache
def _pretrained(name: str) -> LocalModel:
    model = _from_content(locate(name).read_bytes(), name)
    return LocalModel(model.card, model.digest)


def _int8_only_as_tuned(model: LocalModel) -> LocalModel:
    """A user's model, which runs in float32 if its weights were changed after their tuning for int8."""
    card = model.card
    if not card.provenance.get("int8"):
        return model
    digest = weights_digest(model.read())
    if digest == card.provenance.get("int8_weights"):
        return model
    if card.name in pretrained_names() and digest == weights_digest(locate(card.name).read_bytes()):
        return model
    return replace(model, card=replace(card, provenance=card.provenance | {"int8": False}))


class _KerasModel:
    """A Keras model, equal to another with the same configuration and weights."""

    def __init__(self, model: "keras.Model") -> None:
        state = hashlib.sha256(json.dumps(model.get_config(), sort_keys=True, default=str).encode())
        for weight in model.get_weights():
            state.update(np.ascontiguousarray(weight).tobytes())
        self.model, self.digest = model, state.hexdigest()[:16]

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _KerasModel) and other.digest == self.digest


@lru_cache(maxsize=4)
def _snapshot(wrapped: _KerasModel) -> LocalModel:
    from ..saving import to_bytes

    return _int8_only_as_tuned(LocalModel(wrapped.model.card, wrapped.digest, to_bytes(wrapped.model)))


@lru_cache(maxsize=8)
def _start_engine(model: LocalModel, runtime: Runtime) -> Engine:
    if runtime.name != ONNX:
        engine = keras_engine()
        from ..saving import restorer_from_bytes

        return engine(restorer_from_bytes(model.read(), bfloat16=runtime.precision == "bfloat16"))
    if model.content is None and (runtime.precision == "int8" or not model.card.provenance.get("int8")):
        return OnnxEngine(unpack(graphs_of(model.card.name).read_bytes()), model.card.alignment)
    return OnnxEngine(converted(model.read(), model.digest, runtime.precision), model.card.alignment)
