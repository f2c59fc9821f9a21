"""What the serving tests share: exports made once, JPEG files, and calls through the C loader."""

import io
import pickle
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import c_loader
import numpy as np
import pytest
from PIL import Image
from scenes import scene
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import oto_tf
from oto_tf.codecs import JPEG

_FOLDER = tempfile.TemporaryDirectory(prefix="oto-exports-")


@cache
def exported(name, bfloat16=False):
    """The folder of versions of a pretrained model, or of `tiny()`. Tests leave it as it is."""
    return oto_tf.export(
        tiny() if name == "tiny" else name, Path(_FOLDER.name, str(bfloat16), name), bfloat16=bfloat16
    ).parent


@cache
def tiny(seed=0, bands=1):
    """An untrained network that exports quickly, and changes pixels by several levels."""
    network = oto_tf.ARCNN(bands=bands)
    random = np.random.default_rng(seed)
    network.set_weights([random.normal(0, 0.03, weight.shape) for weight in network.get_weights()])
    return network


def meta_graph(version):
    return SavedModel.FromString(Path(version, "saved_model.pb").read_bytes()).meta_graphs[0]


def jpeg_file(pixels=None, **options):
    file = io.BytesIO()
    Image.fromarray(scene(67, 93) if pixels is None else pixels).save(file, "JPEG", **{"quality": 40} | options)
    return file.getvalue()


def decoded(content):
    return np.asarray(Image.open(io.BytesIO(content)))


def restored_locally(content, mode):
    """What `oto_tf.restore` makes of Pillow's pixels and tables."""
    tables = [table for _, table in sorted(Image.open(io.BytesIO(content)).quantization.items())]
    return oto_tf.restore(decoded(content), JPEG(mode=mode, tables=tables[:2]), "jpeg-fast")


def batch(pixels, parameters):
    return {name: value[None] for name, value in {"pixels": pixels, **parameters}.items()}


def run_in_c(jobs, scratch):
    """Runs {version folder: {label: (signature, inputs)}} in one bare process, to {label: outputs or error text}."""
    if not c_loader.LIBRARY.exists():
        pytest.skip("this TensorFlow wheel has no libtensorflow_cc.so.2")
    wired, outputs = [], {}
    for version, calls in jobs.items():
        signatures = meta_graph(version).signature_def
        wired.append((str(version), []))
        for label, (name, inputs) in calls.items():
            outputs[label] = {tensor.name: key for key, tensor in signatures[name].outputs.items()}
            feeds = {tensor.name: inputs[key] for key, tensor in signatures[name].inputs.items()}
            wired[-1][1].append((feeds, list(outputs[label])))
    (scratch / "jobs").write_bytes(pickle.dumps(wired))
    command = [sys.executable, c_loader.__file__, scratch / "jobs", scratch / "results"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr[-2000:]
    results = [result for job in pickle.loads((scratch / "results").read_bytes()) for result in job]
    return {
        label: result if isinstance(result, str) else {keys[name]: value for name, value in result.items()}
        for (label, keys), result in zip(outputs.items(), results, strict=True)
    }
