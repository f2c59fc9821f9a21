import importlib.util
import io
import pickle
import sys
import zipfile

import h5py
import keras
import numpy as np
import pytest
from libjpeg9 import libjpeg9
from scenes import YCBCR, gain, gap, read, scene, write
from sheets import sheet

import oto_tf
from oto_tf.codecs import JPEG, JPEG2000
from oto_tf.codecs.jpeg import MODES
from oto_tf.inference import models


def core(model, pixels, codec):
    (step,) = codec.passes(pixels.shape[2], pixels.dtype)
    return np.asarray(model({"pixels": pixels[None], **{k: v[None] for k, v in step.parameters.items()}}))[0]


def test_unguarded_best_agrees_with_the_reference(shared, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    spec = importlib.util.spec_from_file_location("reference", shared / "pretrained/reference.py")
    spec.loader.exec_module(reference := importlib.util.module_from_spec(spec))
    model, weights = oto_tf.load("jpeg-best", guards=False), dict(np.load(shared / "pretrained/jpeg-best.npz"))
    for mode, quality in zip(MODES, (75, 30, 95, 10, 50), strict=True):
        codec = JPEG(quality, mode)
        pixels = codec.degrade(scene(48, 64, 1 if mode == "grey" else 3))
        expected = reference.restore_jpeg(weights, np.broadcast_to(pixels, (48, 64, 3)), codec.tables, mode)
        assert gap(core(model, pixels, codec), expected[..., : pixels.shape[2]]) < 0.05


@pytest.mark.parametrize(("size", "least"), [("fast", 2.5), ("best", 3.2)])
def test_gain_on_the_aerial_test_set_through_libjpeg_9(size, least, shared):
    gains = []
    for path in sorted((shared / "data/test/aerial").glob("*.tif")):
        codec, decoded = libjpeg9(truth := read(path)[..., :3], 75)
        gains.append(gain(truth, decoded, oto_tf.restore(decoded, codec, size)))
    assert np.mean(gains) >= least


@pytest.mark.parametrize("quality", [90, 95, 98])
def test_no_tile_of_the_sensor_test_set_loses_under_fine_tables(quality, shared):
    for path in sorted((shared / "data/test/sensors").glob("*.webp")):
        for truth in sheet(path):
            decoded = JPEG(quality).degrade(truth)
            assert gain(truth, decoded, oto_tf.restore(decoded, JPEG(quality), "tiny")) > -0.1, path.name


def test_sharp_drone_imagery_does_not_lose_at_the_ratio_that_gdal_defaults_to(shared):
    for truth in sheet(shared / "data/train-wide/oam_banepa.webp")[::8]:
        decoded = JPEG2000(4).degrade(truth)
        assert gain(truth, decoded, oto_tf.restore(decoded, "jpeg2000")) > -0.1


def test_gain_on_the_aerial_test_set_as_files(shared, oto, tmp_path):
    """rasterio decodes with libjpeg-turbo, whose chroma leaves less to gain."""
    truths = [read(path)[..., :3] for path in sorted((shared / "data/test/aerial").glob("*.tif"))]
    sources = [write(tmp_path / f"{index}.tif", truth, **YCBCR) for index, truth in enumerate(truths)]
    assert oto("restore", *sources, tmp_path / "out").status == 0
    pairs = zip(truths, sources, strict=True)
    assert np.mean([gain(t, read(s), read(tmp_path / "out" / s.name)) for t, s in pairs]) >= 2.49


@pytest.mark.parametrize("name", models.pretrained_names())
def test_shipped_files_are_float16_and_hold_no_code(name):
    with zipfile.ZipFile(models.locate(name)) as archive:
        assert sorted(archive.namelist()) == ["config.json", "metadata.json", "model.weights.h5"]
        assert b"Lambda" not in archive.read("config.json")
        dtypes = set()
        with h5py.File(io.BytesIO(archive.read("model.weights.h5"))) as weights:
            weights.visititems(lambda _, item: dtypes.add(str(getattr(item, "dtype", "float16"))))
    assert dtypes == {"float16"}
    assert models.resolve(name).card.name == name


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_engine_equals_the_core_with_one_trace(precision, monkeypatch, keras_engine):
    monkeypatch.setenv("OTO_PRECISION", precision)
    model = oto_tf.load("jpeg-fast")
    for quality, mode, shape in [(20, "420", (37, 50)), (90, "444", (64, 24)), (60, "rgb", (8, 8))]:
        codec = JPEG(quality, mode)
        pixels = codec.degrade(scene(*shape))
        exact = core(model, pixels, codec).clip(0, 255)
        assert gap(oto_tf.restore(pixels, codec), exact) < (0.501 if precision == "float32" else 1.5)
    assert [key for key in models.resolve("jpeg-fast").engine().traces if key[0] == "uint8" and key[1] == 3] == [
        ("uint8", 3)
    ]


def test_samples_of_a_batch_have_their_own_tables():
    model, codecs = oto_tf.load("jpeg-fast"), [JPEG(20), JPEG(80, "rgb")]
    pixels = np.stack([codec.degrade(scene(21, 30)) for codec in codecs])
    steps = [codec.passes(3, pixels.dtype)[0].parameters for codec in codecs]
    batch = model.predict({"pixels": pixels, **{k: np.stack([s[k] for s in steps]) for k in steps[0]}}, verbose=0)
    assert gap(batch, np.stack([core(model, *pair) for pair in zip(pixels, codecs, strict=True)])) < 0.01


def test_a_live_model_travels_and_follows_its_weights():
    model, pixels = oto_tf.OTO("C", width=2), JPEG(50).degrade(scene(16, 16))
    head = model.get_layer("head")
    head.kernel.assign(keras.ops.zeros_like(head.kernel))
    for level in (10, 20):
        head.bias.assign([level / 255])
        chosen = pickle.loads(pickle.dumps(models.resolve(model)))
        # One band restores the luma: all three bands move alike.
        assert gap(oto_tf.restore(pixels, "jpeg:50", chosen), np.minimum(pixels.astype(int) + level, 255)) == 0


def test_models_that_cannot_be_used_say_why(tmp_path):
    (tmp_path / "text.keras").write_text("no")
    keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]).save(tmp_path / "other.keras")
    for model, message in [
        ("quick", "one of tiny, fast, best, .*jpeg-fast"),
        (keras.models.clone_model(oto_tf.ARCNN()), "clone_model drops its halo.*from_config"),
        (tmp_path / "text.keras", "not a .keras model"),
        (tmp_path / "other.keras", "does not report its halo"),
        ("jpeg2000-fast", "restores jpeg2000"),
        (3, "Received: int"),
    ]:
        with pytest.raises(oto_tf.OtoError, match=message):
            oto_tf.restore(scene(8, 8), "jpeg:50", model)
