"""The CPU engine in a process of its own: what it imports, forks, and users' own models."""

import os
import subprocess
import sys
from ctypes.util import find_library

import numpy as np
import pytest
from scenes import YCBCR, gap, scene, write

import oto_tf
from oto_tf.graphs import store
from oto_tf.inference import models
from oto_tf.inference.engines import choice

FORKING = """
import multiprocessing, sys, numpy as np, oto_tf
clean = np.random.default_rng(0).integers(64, 192, (300, 64, 3), "uint8")
def restore(spec):
    try:
        pixels = oto_tf.codecs.parse(spec).degrade(clean)
        return np.abs(oto_tf.restore(pixels, spec).astype(int) - pixels).sum()
    except oto_tf.OtoError as error:
        return str(error)
first = restore("jpeg:30")
with multiprocessing.get_context("fork").Pool(1) as pool:
    same, other = pool.map_async(restore, ["jpeg:30", "jpeg:31"]).get(60)
print(same == first and other == restore("jpeg:31") != 0, same)
"""


def python(code, *arguments, **settings):
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"} | settings
    result = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True, env=environment)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_restoring_imports_no_tensorflow_and_turns_telemetry_off_before_the_runtime_loads(tmp_path):
    code = """
import os, sys
def audit(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime") and os.environ.get("ORT_DISABLE_TELEMETRY") != "1":
        os._exit(3)
sys.addaudithook(audit)
from oto_tf import geo
geo.restore(*sys.argv[1:]), geo.open(sys.argv[1]).oto.restore().compute(), geo.chips(sys.argv[1], 16)[0]
print(sorted({"keras", "onnx", "onnxruntime", "tensorflow"} & set(sys.modules)))
"""
    assert python(code, write(tmp_path / "a.tif", scene(32, 32), **YCBCR), tmp_path / "b.tif") == "['onnxruntime']\n"


@pytest.mark.skipif(find_library("cudnn") is not None, reason="this system has cuDNN")
def test_a_gpu_without_cuda_libraries_costs_no_import_of_tensorflow(tmp_path):
    code = "import oto_tf.backend as b, sys; sys.modules['nvidia'] = None"  # PyTorch brings cuDNN with it.
    code += "; print(b.keras_may_have_gpu(), 'tensorflow' in sys.modules)"
    assert python(code, CUDA_VISIBLE_DEVICES="0") == "False False\n"
    (tmp_path / "libcudnn.so.9").touch()
    assert python(code, CUDA_VISIBLE_DEVICES="0", LD_LIBRARY_PATH=str(tmp_path)) == "True False\n"


def test_weights_that_were_changed_after_their_int8_tuning_run_in_float(tmp_path, monkeypatch):
    monkeypatch.setenv("OTO_ENGINE", "onnx")
    model = oto_tf.load("jpeg-tiny", guards=False)
    model.compile("adam", "mse")
    for precision in ("int8", "float32"):
        model.save(tmp_path / "own.keras")
        assert all(precision in models.resolve(each).revision["engine"] for each in (model, tmp_path / "own.keras"))
        model.set_weights([weight * 1.1 for weight in model.get_weights()])


def test_a_forked_worker_restores_after_its_parent_has():
    assert python(FORKING).startswith("True")


DATA_LOADER = """
import multiprocessing, sys, numpy as np
from oto_tf import geo
from oto_tf.geo.read import access, handles, random_access
from oto_tf.inference import models
random_access._SMALLEST_BYTES = 0
sources = sys.argv[1:]
chips = [geo.chips(source, 64, model="tiny") for source in sources]
def work(number):
    if number == 0:
        geo.restore(sources[0], sources[0] + ".out.tif", model="tiny")
    return [each[number].pixels.tobytes() for each in chips]
geo.restore(sources[0], sources[0] + ".first.tif", model="tiny"), work(1)
assert handles._handles and random_access._decoded
def inherited(_):
    return len(handles._handles) + len(random_access._decoded)
with models._ENGINES, handles._lock, access._CATCHING_WARNINGS, random_access._OPENING:  # As another thread might.
    pool = multiprocessing.get_context("fork").Pool(2)
with pool:
    assert pool.map_async(inherited, [0]).get(60) == [0]
    results = pool.map_async(work, range(len(chips[0])), 1).get(60)
print(results[:0:-1] == [work(number) for number in range(len(chips[0]) - 1, 0, -1)])
"""


def test_forked_workers_use_no_thread_lock_or_open_file_of_their_parent(tmp_path):
    tiled = write(tmp_path / "a.tif", scene(192, 576), blockxsize=32, blockysize=32, **YCBCR)
    top_down = write(tmp_path / "a.jpg", scene(192, 576), driver="JPEG")
    assert python(DATA_LOADER, tiled, top_down, GDAL_NUM_THREADS="2") == "True\n"


def test_a_forked_worker_refuses_at_once_where_tensorflow_has_run():
    assert "forked after they started" in python(FORKING, OTO_ENGINE="keras")


def test_a_users_model_is_converted_once_in_another_process(tmp_path, monkeypatch):
    network, pixels = oto_tf.OTO("RD", width=4), oto_tf.codecs.JPEG(30).degrade(scene(21, 30))
    network.set_weights([weight + 0.01 for weight in network.get_weights()])
    network.save(tmp_path / "own.keras")
    monkeypatch.setattr(store, "can_run_tensorflow", lambda: False)
    restored = oto_tf.restore(pixels, "jpeg:30", tmp_path / "own.keras")
    monkeypatch.delattr(store, "_convert")
    models._start_engine.cache_clear()
    assert np.array_equal(oto_tf.restore(pixels, "jpeg:30", tmp_path / "own.keras"), restored)
    for dtype in ("uint8", "float32"):  # tf2onnx's reshape optimiser sometimes left an extra axis on one band.
        grey = np.zeros((1, 16, 32, 1), dtype)
        assert models.resolve(tmp_path / "own.keras").engine().run(grey, {}).shape == grey.shape
    monkeypatch.setenv("OTO_ENGINE", "keras")
    assert gap(oto_tf.restore(pixels, "jpeg:30", network), restored) <= 1 < gap(restored, pixels)


@pytest.mark.parametrize("damage", [lambda zipped: b"", lambda zipped: zipped[:50] + b"\xff" * 8 + zipped[58:]])
def test_a_damaged_cache_file_is_made_again(damage, tmp_path, monkeypatch):
    graphs = {"network": bytes(range(256))}
    monkeypatch.setattr(store.platformdirs, "user_cache_path", lambda _: tmp_path)
    monkeypatch.setattr(store, "_convert", lambda *_: store.pack(graphs))
    store.converted(b"", "a", "int8")
    (file,) = tmp_path.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert store.converted(b"", "a", "int8") == graphs == store.unpack(file.read_bytes())


@pytest.mark.parametrize(
    ("settings", "gpu", "expected"),
    [
        ({}, False, "ONNX Runtime in int8 on the CPU"),
        ({"CUDA_VISIBLE_DEVICES": "0"}, False, "ONNX Runtime in int8 on the CPU"),
        ({"CUDA_VISIBLE_DEVICES": "0", "OTO_ENGINE": "onnx"}, True, "ONNX Runtime in int8 on the CPU"),
        ({"CUDA_VISIBLE_DEVICES": "0", "OTO_PRECISION": "float32"}, True, "TensorFlow in float32 on the GPU"),
        ({"OTO_PRECISION": "float32"}, False, "ONNX Runtime in float32 on the CPU"),
        ({"OTO_PRECISION": "bfloat16"}, False, "TensorFlow in bfloat16 on the CPU"),
    ],
)
def test_the_engine_follows_the_hardware_and_the_settings(settings, gpu, expected, monkeypatch):
    monkeypatch.setattr(choice.keras_engine(), "has_gpu", lambda: gpu)
    for name, value in ({"CUDA_VISIBLE_DEVICES": ""} | settings).items():
        monkeypatch.setenv(name, value)
    assert models.resolve("jpeg-fast").revision["engine"] == expected
