import json
import re
import threading
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from exports import batch, exported, meta_graph, run_in_c, tiny
from google.protobuf import text_format
from model_server import load, warm_up_requests
from scenes import gap, scene
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

import oto_tf
from oto_tf.codecs import JPEG, parse
from oto_tf.inference.engines.onnx import onnx_runtime
from oto_tf.inference.models import pretrained_names, resolve
from oto_tf.restorers import BlindRestorer
from oto_tf.serving import exporting
from oto_tf.serving.tiles import TiledRestorer, trace

pytestmark = pytest.mark.usefixtures("keras_engine")

SPECS = {"jpeg": "jpeg:30", "jpeg2000": "jpeg2000:30", "spiht": "spiht:16", None: "jpeg:30"}
MODELS = [*pretrained_names(), "tiny"]


def local(name):
    return resolve(tiny() if name == "tiny" else name)


def sample(name):
    """Degraded pixels of an awkward size, and their parameters."""
    codec = parse(SPECS[local(name).card.kind])
    degraded = codec.degrade(scene(131, 150))
    step = codec.measure([degraded]).passes(3, degraded.dtype)[0]
    return degraded[..., step.bands], step.parameters


@pytest.fixture(scope="module")
def in_c(tmp_path_factory):
    jobs = {exported(name) / "1": {name: ("serving_default", batch(*sample(name)))} for name in MODELS}
    for index, request in enumerate(warm_up_requests(exported("jpeg-fast") / "1")):
        inputs = {key: tf.make_ndarray(tensor) for key, tensor in request.inputs.items()}
        jobs[exported("jpeg-fast") / "1"][index] = request.model_spec.signature_name, inputs
    return run_in_c(jobs, tmp_path_factory.mktemp("c"))


@pytest.fixture
def quickly(monkeypatch):
    """Leaves out the graph, for tests of the folder."""

    def save(model, target, name, bfloat16):
        target.mkdir()
        (target / "saved_model.pb").write_text(model.digest)

    monkeypatch.setattr(exporting, "_save", save)
    return save


@pytest.mark.parametrize("name", MODELS)
def test_the_c_loader_gives_the_local_result(in_c, name):
    pixels, parameters = sample(name)
    expected = local(name).engine().run(pixels[None], parameters)[0]
    assert gap(expected, pixels) > 2
    assert gap(in_c[name]["restored"][0], expected) <= 1


def test_the_warm_up_requests_run_and_cover_the_float32_signatures(in_c):
    requests = warm_up_requests(exported("jpeg-fast") / "1")
    assert [in_c[index] for index in range(len(requests)) if isinstance(in_c[index], str)] == []
    names = {name for name in meta_graph(exported("jpeg-fast") / "1").signature_def if not re.search("^_|bfloat", name)}
    assert {request.model_spec.signature_name for request in requests} == names
    assert names == {"serving_default", "float", "packed", "jpeg", "manifest"}


@pytest.mark.parametrize("name", MODELS)
def test_the_graph_is_plain_and_can_be_batched(name):
    graph = meta_graph(exported(name) / "1")
    nodes = [*graph.graph_def.node, *(node for body in graph.graph_def.library.function for node in body.node_def)]
    assert not [node.op for node in nodes if re.search("Py|Xla", node.op) or node.attr["_XlaMustCompile"].b]
    assert not [node.device for node in nodes if "GPU" in node.device]
    assert ("jpeg" in graph.signature_def) == (local(name).card.kind in ("jpeg", None))
    for key, signature in graph.signature_def.items():
        tensors = [] if key.startswith("_") else [*signature.inputs.values(), *signature.outputs.values()]
        assert all(tensor.tensor_shape.dim[0].size == -1 for tensor in tensors), key


def test_each_image_of_a_batch_has_its_own_parameters():
    codecs = JPEG(20), JPEG(60, "444")
    images = [codec.degrade(scene(40, 51)) for codec in codecs]
    rows = [
        batch(image, codec.passes(3, image.dtype)[0].parameters) for image, codec in zip(images, codecs, strict=True)
    ]
    inputs = {key: np.concatenate([row[key] for row in rows]) for key in rows[0]}
    restored = load(exported("jpeg-fast") / "1").run("serving_default", inputs)["restored"]
    for result, image, codec in zip(restored, images, codecs, strict=True):
        assert gap(result, oto_tf.restore(image, codec)) <= 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pixels": np.zeros((1, 8, 8, 2), "uint8")}, "takes 1 or 3 bands. Received: 2"),
        ({"pixels": np.zeros((1, 0, 8, 3), "uint8")}, "Received: 8 x 0"),
        ({"pixels": np.zeros((1, 8001, 8000, 1), "uint8")}, "1 to 64,000,000 pixels.*Received: 8000 x 8001"),
        ({"pixels": np.zeros((1, 1, 70_000, 1), "uint8")}, "at most 65,500 a side"),
        ({"mode": np.zeros(2, "int32")}, "mode must have one row for each image"),
        ({"mode": np.array([5], "int32")}, "mode is an index from 0 to 4"),
        ({"mode": np.array([-1], "int32")}, "mode is an index from 0 to 4"),
        ({"tables": np.zeros((1, 2, 64), "float32")}, "above 0"),
        ({"tables": np.full((1, 2, 64), np.inf, "float32")}, "tables must be finite"),
    ],
)
def test_bad_pixel_requests_are_refused_in_words(change, message):
    inputs = batch(*sample("jpeg-fast")) | change
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        load(exported("jpeg-fast") / "1").run("serving_default", inputs)


def test_tiles_inside_the_graph_leave_no_seam():
    network = oto_tf.OTO("RR", width=4)
    random = np.random.default_rng(0)
    network.set_weights(
        [np.abs(random.normal(0.5 if w.ndim == 1 else 0, 0.04, w.shape)) for w in network.get_weights()]
    )
    restorer = BlindRestorer(network)
    in_tiles = TiledRestorer(restorer, 32)
    tiled = trace(lambda image: in_tiles(image, {}), tf.TensorSpec([None] * 3))
    for shape in (1, 1), (47, 48), (130, 7), (101, 163):
        pixels = scene(*shape, bands=1).astype("float32")
        np.testing.assert_allclose(tiled(pixels), restorer.predict_pixels(pixels[None], {})[0], rtol=1e-5, atol=1e-2)


def test_bfloat16_signatures_are_there_only_on_request(tmp_path):
    assert not [name for name in meta_graph(exported("jpeg-fast") / "1").signature_def if "bfloat16" in name]
    model, inputs = load(exported("jpeg-fast", bfloat16=True) / "1"), batch(*sample("jpeg-fast"))
    inputs["pixels"] = inputs["pixels"][:, :16, :16].astype("float32")
    assert 0 < gap(*(model.run(name, inputs)["restored"] for name in ("float", "float_bfloat16"))) < 1


def test_an_onnx_file_gives_the_keras_result_at_any_size(oto, tmp_path):
    assert oto("export", "jpeg-fast", tmp_path / "oto.onnx").status == 0
    session = onnx_runtime().InferenceSession(tmp_path / "oto.onnx")
    inputs = batch(*sample("jpeg-fast"))
    inputs["pixels"] = inputs["pixels"].astype("float32")
    assert gap(session.run(["restored"], inputs)[0], np.asarray(oto_tf.load("jpeg-fast")(inputs))) < 0.01
    assert json.loads(session.get_modelmeta().custom_metadata_map["card"])["halo"] == 32
    assert "needs a new name" in oto("export", "jpeg-fast", tmp_path / "oto.onnx").err


def test_a_users_file_of_four_bands_exports_from_the_command_line(oto, tmp_path):
    tiny(bands=4).save(tmp_path / "mine.keras")
    outcome = oto("export", tmp_path / "mine.keras", tmp_path / "my model")
    version = Path(outcome.out.strip())
    assert (outcome.status, version) == (0, tmp_path / "my model/1")
    assert outcome.err.endswith("as version 1 of my-model.\n") and outcome.err.count("\n") == 1
    assert json.loads((version / "assets.extra/manifest.json").read_text())["bands"] == [1, 4]
    assert "jpeg" not in load(version).signatures
    pixels = JPEG(30).degrade(scene(20, 30, 4))
    restored = load(version).run("", batch(pixels, {}))["restored"][0]
    assert gap(restored, oto_tf.restore(pixels, "jpeg:30", tiny(bands=4))) <= 1
    # The server is often another user.
    readable = {path.stat().st_mode & 0o044 for path in (tmp_path / "mine.keras", *version.parent.rglob("*"))}
    assert len(readable) == 1


def test_versions_count_up_and_edited_configurations_stay(quickly, tmp_path):
    base = tmp_path / "models/oto"
    assert oto_tf.export("jpeg-fast", base) == base / "1"
    (config,) = text_format.Parse((base / "models.config").read_text(), ModelServerConfig()).model_config_list.config
    assert (config.name, config.base_path, config.model_version_policy.latest.num_versions) == ("oto", "/models/oto", 2)
    (base / "batching.config").write_text("mine")
    (base / "009").mkdir()
    assert oto_tf.export("jpeg-best", base) == base / "10"
    assert (base / "batching.config").read_text() == "mine"
    assert sorted(path.name for path in base.iterdir()) == ["009", "1", "10", "batching.config", "models.config"]


def test_exports_at_once_get_a_version_each_and_show_nothing_before(quickly, monkeypatch, tmp_path):
    seen, together = [], threading.Barrier(4)

    def save(*arguments):
        quickly(*arguments)
        seen.extend(path.name for path in tmp_path.iterdir() if path.name.isdigit())
        together.wait()

    monkeypatch.setattr(exporting, "_save", save)
    threads = [threading.Thread(target=oto_tf.export, args=("jpeg-fast", tmp_path)) for _ in range(4)]
    for action in threading.Thread.start, threading.Thread.join:
        list(map(action, threads))
    assert seen == []
    assert sorted(path.parent.name for path in tmp_path.glob("*/saved_model.pb")) == ["1", "2", "3", "4"]


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_a_failed_export_leaves_nothing(quickly, monkeypatch, oto, tmp_path, fault):
    def save(*arguments):
        quickly(*arguments)
        raise fault

    monkeypatch.setattr(exporting, "_save", save)
    outcome = oto("export", "jpeg-fast", tmp_path)
    assert outcome.status and re.search("Interrupted|No space left", outcome.err)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("model", "folder", "message"),
    [
        ("fast", "new", "one of jpeg-best, jpeg-fast"),
        ("missing.keras", "new", "existing .keras file"),
        ("grpc://127.0.0.1:1/oto", "new", "Received: a URL"),
        ("file", "new", "not a .keras model file"),
        ("jpeg-fast", "file", "is a file"),
        ("jpeg-fast", "file/below", "Cannot export to"),
        ("jpeg-fast", "version", "is one version of a model"),
        ("jpeg-fast", "s3://bucket/oto", "local folder"),
    ],
)
def test_mistakes_get_one_line_and_write_nothing(oto, tmp_path, monkeypatch, model, folder, message):
    monkeypatch.chdir(tmp_path)
    Path("file").write_text("text")
    Path("version").mkdir()
    Path("version/saved_model.pb").touch()
    outcome = oto("export", model, folder)
    assert outcome.status == 1 and message in outcome.err and outcome.err.count("\n") == 1
    assert len(list(tmp_path.rglob("*"))) == 3
