"""Choosing a model, as a small value that pickles and starts its engine once in each process."""

import hashlib
import io
import json
import os
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np

from ..backend import start_quietly
from ..card import ModelCard, read_config
from ..codecs import Codec
from ..errors import ArgumentError, OtoError

SIZES = ("fast", "best")
PRECISIONS = ("auto", "float32", "bfloat16")
_WEIGHTS = Path(__file__).parents[1] / "weights"
_ENGINES = threading.Lock()


class Engine(Protocol):
    """Something that runs a restorer. It may be called from several threads at once."""

    def run(self, pixels: np.ndarray, parameters: Mapping[str, np.ndarray]) -> np.ndarray:
        """Restores (height, width, bands) of uint8 or float32 to the same, given one `Pass`'s parameters."""
        ...


@runtime_checkable
class Model(Protocol):
    """A chosen model: hashable, picklable, and cheap until its engine is asked for."""

    @property
    def card(self) -> ModelCard: ...

    @property
    def digest(self) -> str:
        """Differs between any two models that could give different pixels."""
        ...

    def engine(self) -> Engine:
        """The engine, started on the first call in each process."""
        ...


@dataclass(frozen=True)
class LocalModel:
    """A model that runs in this process. A user's own carries its file's content, so it can travel to workers."""

    card: ModelCard = field(compare=False)
    digest: str
    content: bytes | None = field(default=None, compare=False, repr=False)

    def engine(self) -> Engine:
        with _ENGINES:
            return _start_engine(self, chosen_precision())

    def read(self) -> bytes:
        """The content of its .keras file."""
        return self.content or locate(self.card.name).read_bytes()


def chosen_precision() -> str:
    if (precision := os.environ.get("OTO_PRECISION", "auto")) not in PRECISIONS:
        raise ArgumentError(f"OTO_PRECISION is one of {', '.join(PRECISIONS)}. Received: {precision!r}")
    return precision


@cache
def pretrained_names() -> tuple[str, ...]:
    return tuple(sorted(path.stem for path in _WEIGHTS.glob("*.keras")))


def locate(model: str | os.PathLike[str], *others: str) -> Path:
    """The file of a pretrained model's name, or the path itself if it exists. The caller also takes `others`."""
    if model in pretrained_names():
        return _WEIGHTS / f"{model}.keras"
    if not Path(model).is_file():
        choices = ", ".join([*others, *pretrained_names()])
        raise ArgumentError(f"A model is one of {choices}, or an existing .keras file. Received: {model}")
    return Path(model)


def resolve(model: Any) -> Model | str:
    """Reads a `model` argument once: a size stays as it is, and anything else becomes a `Model`."""
    if isinstance(model, str | os.PathLike):
        if model in SIZES:
            return str(model)
        if model in pretrained_names():
            return _pretrained(str(model))
        if str(model).lower().startswith(("grpc://", "grpcs://")):
            from ..serving import connect

            return connect(str(model))
        return _from_content(locate(model, *SIZES, "grpc://HOST:PORT/NAME").read_bytes(), str(model))
    if isinstance(model, Model):
        return model
    if not isinstance(getattr(model, "card", None), ModelCard):
        raise ArgumentError(
            'A model is "fast", "best", a .keras file, or a Keras model from oto_tf.OTO, oto_tf.ARCNN or oto_tf.load. '
            "clone_model drops its halo: copy one with model.from_config(model.get_config()). "
            f"Received: {type(model).__name__}"
        )
    return _snapshot(_Live(model))


def choose(model: Any, codec: Codec) -> Model:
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


class _Live:
    """A Keras model, equal to another with the same configuration and weights."""

    def __init__(self, model: Any) -> None:
        state = hashlib.sha256(json.dumps(model.get_config(), sort_keys=True, default=str).encode())
        for weight in model.get_weights():
            state.update(np.ascontiguousarray(weight).tobytes())
        self.model, self.digest = model, state.hexdigest()[:16]

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Live) and other.digest == self.digest


@lru_cache(maxsize=4)
def _snapshot(live: _Live) -> LocalModel:
    from ..saving import to_bytes

    return LocalModel(live.model.card, live.digest, to_bytes(live.model))


@lru_cache(maxsize=8)
def _start_engine(model: LocalModel, precision: str) -> Engine:
    start_quietly()
    from .engines.local import start

    return start(model.read(), precision)
