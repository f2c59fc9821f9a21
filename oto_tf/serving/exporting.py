"""Writing a model as the next version in a folder that TF Serving watches."""

import hashlib
import io
import itertools
import json
import os
import re
import tempfile
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from ..backend import can_run_tensorflow, start_keras
from ..errors import ArgumentError, OtoError
from ..files import write_atomically
from ..graphs.store import code_revision
from ..inference.engines.served import contract
from ..inference.engines.served.contract import Manifest
from ..inference.engines.served.messages import write_log, write_request
from ..inference.models import LocalModel, ModelLike, pretrained_names, resolve
from ..inference.restoration import chunk_side

if TYPE_CHECKING:
    from ..restorers import Restorer

WARM_UP_FILE = "assets.extra/tf_serving_warmup_requests"

_WARM_UP_SIDE = 64
_MODELS_CONFIG = """\
model_config_list {{
  config {{
    name: "{name}"
    # Where this folder is mounted in the container.
    base_path: "/models/{name}"
    model_platform: "tensorflow"
    # A job keeps to the version that it began with, so the one before the newest stays loaded.
    model_version_policy {{ latest {{ num_versions: 2 }} }}
  }}
}}
"""
_BATCHING_CONFIG = """\
# A queue that bounds the server's memory. Images run one at a time: merging requests fails when their sizes
# differ, and lets one bad file fail the others. Never set pad_variable_length_inputs, which changes the pixels.
max_batch_size { value: 64 }
enable_large_batch_splitting { value: true }
max_execution_batch_size { value: 1 }
batch_timeout_micros { value: 0 }
# How many images are restored at once, and how many may wait.
num_batch_threads { value: 4 }
max_enqueued_batches { value: 256 }
"""


def export(model: ModelLike, folder: str | os.PathLike[str], *, bfloat16: bool = False) -> Path:
    """Writes a model for TF Serving, as the next numbered version in a folder, or as an .onnx file.

    The folder also gets `models.config` and `batching.config`, unless it has them. It gives the model its name.

    Args:
        model: A pretrained name such as "jpeg-fast", a .keras file, or a model from `oto_tf.load` or `oto_tf.OTO`.
        folder: The model's base path. It is made if it does not exist. A name that ends in .onnx is one ONNX file.
        bfloat16: Whether to add signatures in bfloat16, which the client then uses. They are nearly twice as fast on
            a server that has it natively, and tens of times slower on any other.

    Returns:
        The new version's folder, which a server never sees half of, or the file.

    Example:
        >>> export("jpeg-fast", Path(tempfile.mkdtemp(), "oto")).name  # doctest: +SKIP
        '1'
    """
    local = _local_model(model)
    if Path(folder).suffix.lower() == ".onnx":
        if bfloat16:
            raise ArgumentError("bfloat16 is for TF Serving. An ONNX file is in float32.")
        return _write_onnx(local, Path(folder))
    base = _base_path(folder)
    try:
        base.mkdir(parents=True, exist_ok=True)
        # The server ignores a folder whose name is not a number.
        with tempfile.TemporaryDirectory(prefix=".export-", dir=base) as staging:
            _save(local, Path(staging, "version"), served_name(base), bfloat16)
            configs = {"models.config": _MODELS_CONFIG.format(name=served_name(base))}
            for name, text in (configs | {"batching.config": _BATCHING_CONFIG}).items():
                if not (base / name).exists():
                    Path(staging, name).write_text(text)
                    Path(staging, name).replace(base / name)
            return _publish(Path(staging, "version"), base)
    except OSError as error:
        raise OtoError(f"Cannot export to {base}: {error.strerror or error}.") from None


def served_name(folder: Path) -> str:
    """The name that `models.config` gives the model: the folder's, made fit for a URL."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", Path(os.path.abspath(folder)).name).strip("-.") or "oto"  # noqa: PTH100


def _local_model(model: ModelLike) -> LocalModel:
    served = isinstance(model, str) and "://" in model
    if served or not isinstance(local := resolve(model), LocalModel):
        raise ArgumentError(
            f"The model to export is one of {', '.join(pretrained_names())}, or your own. "
            f"Received: {'a URL' if served else model}"
        )
    return local


def _base_path(folder: str | os.PathLike[str]) -> Path:
    if "://" in os.fspath(folder):
        raise ArgumentError("Export to a local folder, then copy it: an object store cannot rename a folder at once.")
    base = Path(folder)
    if base.exists() and not base.is_dir():
        raise ArgumentError(f"A model is exported to a folder, and {base} is a file.")
    if (base / "saved_model.pb").exists():
        raise ArgumentError(f"{base} is one version of a model. Give the folder that holds the versions.")
    return base


def _start_tensorflow() -> None:
    start_keras()
    if not can_run_tensorflow():
        raise OtoError("Exporting needs KERAS_BACKEND=tensorflow.")


def _write_onnx(model: LocalModel, path: Path) -> Path:
    if os.path.lexists(path) or not path.parent.is_dir():
        raise ArgumentError(f"An ONNX file needs a new name, in a folder that exists. Received: {path}")
    _start_tensorflow()
    from ..graphs.convert import whole_graph
    from ..saving import restorer_from_bytes

    graph = whole_graph(restorer_from_bytes(model.read(), bfloat16=False))
    graph.metadata_props.add(key="card", value=json.dumps(asdict(model.card)))
    write_atomically(path, graph.SerializeToString())
    return path


def _save(model: LocalModel, target: Path, name: str, bfloat16: bool) -> None:
    _start_tensorflow()
    import tensorflow as tf

    from ..saving import restorer_from_bytes
    from .signatures import signatures
    from .tiles import TiledRestorer

    def tiled(*, bfloat16: bool) -> TiledRestorer:
        return TiledRestorer(restorer_from_bytes(model.read(), bfloat16=bfloat16), chunk_side(model))

    exact = tiled(bfloat16=False)
    restorer = exact.restorer
    faster = tiled(bfloat16=True) if bfloat16 and restorer.tolerates_bfloat16 else None
    digest = hashlib.sha256(f"{model.digest} {code_revision()} {bfloat16}".encode()).hexdigest()[:16]
    dtypes = {name: dtype for name, (_, dtype) in restorer.parameters.items()}
    manifest = Manifest(model.card, digest, faster is not None, exact.bands, dtypes)
    # Saving the Keras model itself would trace all its layers, and write a model that the server cannot run.
    holder = tf.Module()
    holder.weights = [weight.value for each in (exact, faster) if each for weight in each.restorer.variables]
    traced = signatures(manifest, exact, faster)
    try:
        tf.saved_model.save(holder, target, traced)
        (target / WARM_UP_FILE).parent.mkdir()
        with tf.io.TFRecordWriter(str(target / WARM_UP_FILE)) as records:
            for signature, inputs in _warm_up_requests(restorer, manifest, contract.JPEG in traced):
                records.write(write_log(write_request(name, None, signature, inputs)))
    except (tf.errors.ResourceExhaustedError, tf.errors.PermissionDeniedError, tf.errors.UnknownError) as error:
        raise OSError(error.message.splitlines()[0]) from None
    (target / "assets.extra/manifest.json").write_text(manifest.to_json())


def _warm_up_requests(
    restorer: "Restorer", manifest: Manifest, jpeg: bool
) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
    """The server optimises a signature when it is first called. None is in bfloat16, as a failure stops the load."""
    yield contract.MANIFEST, {"ask": np.ones(1, "int32")}
    parameters = {name: np.ones((1, *shape), dtype) for name, (shape, dtype) in restorer.parameters.items()}
    dtypes = {contract.PIXELS: "uint8", contract.PACKED: "uint8", contract.FLOAT: "float32"}
    for (signature, dtype), bands in itertools.product(dtypes.items(), manifest.bands):
        yield signature, {"pixels": np.full((1, _WARM_UP_SIDE, _WARM_UP_SIDE, bands), 128, dtype), **parameters}
    if jpeg:
        file = io.BytesIO()
        Image.new("RGB", (_WARM_UP_SIDE, _WARM_UP_SIDE), "grey").save(file, "JPEG")
        yield contract.JPEG, {"jpeg_bytes": np.array([file.getvalue()], object)}


def _publish(staged: Path, base: Path) -> Path:
    """Renames a whole version to the next number. Of two exports at once, the second takes the number after."""
    while True:
        numbers = [int(entry.name) for entry in base.iterdir() if re.fullmatch("[0-9]+", entry.name)]
        version = base / str(max(numbers, default=0) + 1)
        try:
            return staged.rename(version)
        except OSError:
            if not version.exists():
                raise
