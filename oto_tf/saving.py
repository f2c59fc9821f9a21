"""Reading and writing .keras files."""

import io
import json
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import h5py
import keras

from .card import read_config
from .errors import OtoError
from .networks import Network
from .registration import registered_class
from .restorers import BlindRestorer, Restorer
from .weights import locate

_WEIGHTS = "model.weights.h5"


def load(model: str | PathLike[str], *, guards: bool = True) -> keras.Model:
    """Loads a pretrained model by name, or any .keras file. It works offline and runs no code from the file.

    Args:
        model: A name such as "jpeg-fast", or a path.
        guards: False turns a restorer's guards off, to study its network alone.

    Example:
        >>> load("jpeg-fast").halo
        32
    """
    path = locate(model)
    content = path.read_bytes()
    if "card" in _whole_config(content, str(path))["config"]:
        read_config(io.BytesIO(content), str(path))  # It refuses a newer format.
    with _as_file(content) as copy:
        loaded = keras.saving.load_model(copy)
    if not guards and isinstance(loaded, Restorer):
        loaded.guards = False
    return loaded


def as_restorer(model: Network | Restorer) -> Restorer:
    """The model itself, or the restorer that runs a bare network."""
    return model if isinstance(model, Restorer) else BlindRestorer(model, name=model.name)


def to_bytes(model: keras.Model) -> bytes:
    """The content of the model's .keras file."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.keras")
        model.save(path)
        return path.read_bytes()


def restorer_from_bytes(content: bytes, *, bfloat16: bool) -> Restorer:
    """Builds a saved model for inference, in bfloat16 if that is asked for and the model tolerates it."""
    saved = _whole_config(content, "The model")
    kind = registered_class(saved["registered_name"])
    network = saved["config"].get("network", saved)["config"]
    network["dtype"] = "mixed_bfloat16" if bfloat16 and getattr(kind, "tolerates_bfloat16", False) else "float32"
    model = kind.from_config(saved["config"])
    with _as_file(content) as path:
        model.load_weights(path)
    return as_restorer(model)


def save_compact(model: keras.Model, path: str | PathLike[str]) -> None:
    """Saves a .keras file with float16 weights, at half the size. It loads as any other, into float32."""
    with zipfile.ZipFile(io.BytesIO(to_bytes(model))) as full, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as out:
        for name in full.namelist():
            out.writestr(name, _halved(full.read(name)) if name == _WEIGHTS else full.read(name))


def _whole_config(content: bytes, label: str) -> dict[str, Any]:
    """The serialised model in a .keras file whose weights pass their checksum."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if archive.testzip() is None:
                return json.loads(archive.read("config.json"))
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError):
        pass
    raise OtoError(f"{label} is not a .keras model file, or is damaged.")


@contextmanager
def _as_file(content: bytes) -> Iterator[Path]:
    """Keras reads only files, and only those whose names end in .keras."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.keras")
        path.write_bytes(content)
        yield path


def _halved(weights: bytes) -> bytes:
    result = io.BytesIO()
    with h5py.File(io.BytesIO(weights)) as source, h5py.File(result, "w") as target:

        def copy(name: str, item: Any) -> None:
            if isinstance(item, h5py.Group):
                target.require_group(name).attrs.update(item.attrs)
            else:
                target[name] = item[()].astype("float16") if item.dtype.kind == "f" else item[()]

        source.visititems(copy)
    return result.getvalue()
