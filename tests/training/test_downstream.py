"""The feature loss, int8 tuning, and what a run does when it does not beat its start."""

import keras
import numpy as np
import pytest
from safetensors.numpy import save_file
from scenes import gap, scene
from training_setups import TINY, backbone_file

import oto_tf
from oto_tf.inference import models
from oto_tf.networks import Network
from oto_tf.restorers.jpeg import JpegRestorer
from oto_tf.training.downstream import feature_loss, load_features
from oto_tf.training.synthetic import HARD_CASES

BRIEF = {"steps": 2, "batch": 2, "patch": 32, "precision": "float32", "workers": 1}
IMAGES = [scene(64, 64)]


def resnet18_file(path):
    """Random weights in timm's layout."""
    random, weights = np.random.default_rng(0), {}

    def conv(name, norm, inputs, outputs, side):
        kernel = random.normal(0, (inputs * side**2) ** -0.5, (outputs, inputs, side, side))
        weights[f"{name}.weight"] = kernel.astype("float32")
        for part, value in {"weight": 1, "bias": 0, "running_mean": 0, "running_var": 1}.items():
            weights[f"{norm}.{part}"] = np.full(outputs, value, "float32")

    conv("conv1", "bn1", 3, 64, 7)
    for stage, (inputs, width) in enumerate([(64, 64), (64, 128), (128, 256)], 1):
        conv(f"layer{stage}.0.downsample.0", f"layer{stage}.0.downsample.1", inputs, width, 1)
        for block, number in np.ndindex(2, 2):
            name = f"layer{stage}.{block}"
            conv(f"{name}.conv{number + 1}", f"{name}.bn{number + 1}", width if block + number else inputs, width, 3)
    save_file(weights, path)
    return path


def classifier_file(path, bands=3):
    """A backbone nested in a model of one fixed size, as transfer learning makes them."""
    x = inputs = keras.Input((128, 128, bands))
    for width in (4, 5, 6, 7, 8):
        x = keras.layers.Conv2D(width, 3, 2, "same", activation="relu")(x)
    head = [keras.layers.Flatten(), keras.layers.Dense(2)]
    keras.Sequential(
        [keras.Input((128, 128, bands)), keras.layers.Rescaling(1 / 255), keras.Model(inputs, x), *head]
    ).save(path)
    return path


@pytest.mark.any_backend
@pytest.mark.parametrize(
    ("make", "name", "widths"),
    [
        (resnet18_file, "a.safetensors", [64, 128, 256]),
        (classifier_file, "a.keras", [5, 6, 7]),
        (lambda path: classifier_file(path, 1), "grey.keras", [5, 6, 7]),
    ],
)
def test_the_loss_compares_three_stages_and_grows_with_the_damage(make, name, widths, tmp_path):
    features, clean = load_features(make(tmp_path / name), 64, "float32"), scene(64, 64)
    assert [tuple(maps.shape) for maps in features(clean[None] * np.float32(1))] == [
        (1, side, side, width) for side, width in zip((16, 8, 4), widths, strict=True)
    ]
    damaged = np.stack([clean, *(oto_tf.codecs.JPEG(quality).degrade(clean) for quality in (50, 5))]).astype("float32")
    losses = np.asarray(feature_loss(features, damaged[[0, 0, 0]], damaged))
    assert losses[0] == pytest.approx(np.log(1e-3)) and losses[0] < losses[1] < losses[2]


@pytest.mark.any_backend
@pytest.mark.parametrize("phase", [(0, 0), (1, 2), (3, 3)])
def test_no_pattern_can_hide_between_a_networks_strides(phase):
    clean = np.random.default_rng(0).integers(256, size=(400, 16, 16, 1)).astype("float32")
    painted = clean.copy()
    painted[:, phase[0] :: 4, phase[1] :: 4] += 50
    losses = np.asarray(feature_loss(lambda pixels: [pixels[:, ::4, ::4]], clean, painted))
    assert np.mean(losses > np.log(2e-3)) == pytest.approx(1 / 16, abs=0.03)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("packed", [lambda x: x, lambda x: [x], lambda x: {"images": x}], ids=["bare", "list", "dict"])
def test_any_form_of_one_input_sees_a_fraction_of_a_level(packed, dtype, tmp_path):
    images = keras.Input((64, 64, 3), dtype=dtype, name="images")
    maps = keras.layers.Conv2D(4, 3, 2, "same")(keras.layers.Rescaling(1 / 255)(images))
    keras.Model(packed(images), maps).save(tmp_path / "a.keras")
    features, pixels = load_features(tmp_path / "a.keras", 32, "float32"), np.full((1, 32, 32, 3), 100, "float32")
    (first,), (second,) = features(pixels), features(pixels + 0.25)
    assert first.shape == (1, 16, 16, 4) and gap(np.asarray(first), np.asarray(second)) > 1e-5


class Unregistered(keras.layers.Identity):
    pass


def test_networks_that_cannot_be_used_say_why(tmp_path):
    keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)]).save(tmp_path / "dense.keras")
    save_file({"a": np.ones(1)}, tmp_path / "other.safetensors")
    (tmp_path / "text.safetensors").write_text("no")
    (tmp_path / "cut.keras").write_bytes((tmp_path / "dense.keras").read_bytes()[:500])
    keras.Sequential([keras.Input((8, 8, 3)), keras.layers.Lambda(lambda x: x / 255)]).save(tmp_path / "lambda.keras")
    keras.Sequential([keras.Input((8, 8, 3)), Unregistered()]).save(tmp_path / "own.keras")
    for network, message in {
        tmp_path / "cut.keras": "truncated or damaged",
        tmp_path / "lambda.keras": r"cannot be loaded \(.*Lambda.*\)",
        tmp_path / "own.keras": r"cannot be loaded \(.*Unregistered.*\)",
        "resnet19": "is resnet18, its .safetensors file, or a .keras file",
        tmp_path / "dense.keras": "one input of images",
        classifier_file(tmp_path / "four.keras", 4): "1 or 3 bands",
        tmp_path / "other.safetensors": "ResNet-18 in timm's layout",
        tmp_path / "text.safetensors": "not a .safetensors file",
    }.items():
        with pytest.raises(oto_tf.OtoError, match=message):
            load_features(network, 32, "float32")


def test_a_run_that_does_not_beat_its_start_keeps_the_starting_weights(tmp_path):
    said, downstream = [], classifier_file(tmp_path / "own.keras")
    options = {"init": "tiny", "downstream": downstream, "rate": 3, "log": said.append}
    model = oto_tf.train(IMAGES, tmp_path / "a.keras", "jpeg:30", **options, **BRIEF)
    assert "with the features" in said[-2] and said[-2].endswith("the starting weights are kept.")
    assert all(map(np.array_equal, model.get_weights(), oto_tf.load("jpeg-tiny").get_weights(), strict=True))
    assert model.card.provenance["gain"] > 0.2 and model.card.provenance["recipe"]["downstream"] == "own.keras"
    # It is still an int8 model, and its graphs are the shipped ones.
    degraded = oto_tf.codecs.JPEG(30).degrade(IMAGES[0])
    assert gap(*(oto_tf.restore(degraded, "jpeg:30", each) for each in (tmp_path / "a.keras", "tiny"))) == 0


def test_an_int8_run_resumes_to_the_same_model_and_only_with_all_its_options(tmp_path, monkeypatch):
    # With no score, the trained weights are saved whether or not they beat the start.
    monkeypatch.setattr("oto_tf.training.run.Run._validate", lambda run: None)

    def stop(progress):
        raise KeyboardInterrupt

    def tune(name, **options):
        options = {"init": start, "int8": True, "downstream": backbone, "checkpoint_seconds": 1e-6} | options
        return oto_tf.train(IMAGES, tmp_path / name, "jpeg:30", **BRIEF | options)

    start, backbone = tmp_path / "start.keras", backbone_file(tmp_path / "backbone.keras")
    design = TINY.with_inputs(3, conditions=JpegRestorer.conditions)
    JpegRestorer(Network(design)).save(start)
    with pytest.raises(KeyboardInterrupt):
        tune("a.keras", progress=stop)
    for name in ("int8", "downstream"):
        with pytest.raises(oto_tf.OtoError, match=f"was made with {name}="):
            tune("a.keras", resume=True, **{name: None})
    resumed, whole = tune("a.keras", resume=True), tune("b.keras")
    assert resumed.int8_steps == whole.int8_steps and resumed.card.provenance["int8"]
    assert max(map(gap, resumed.get_weights(), whole.get_weights(), strict=True)) < 1e-6
    assert gap(whole.get_weights()[-2], oto_tf.load(start).get_weights()[-2]) > 1e-5
    assert "int8" in models.resolve(tmp_path / "a.keras").revision["engine"]


def test_int8_needs_a_model_to_tune(tmp_path):
    with pytest.raises(oto_tf.OtoError, match="Give it as init"):
        oto_tf.train(IMAGES, tmp_path / "a.keras", "jpeg", int8=True, **BRIEF)


@pytest.mark.parametrize("bands", [1, 3])
@pytest.mark.parametrize("case", dict.fromkeys(HARD_CASES))
def test_a_hard_case_is_another_8_bit_scene_of_the_same_shape(case, bands):
    pixels = scene(48, 48, bands)
    made = np.array([case(pixels, np.random.default_rng(seed)) for seed in range(20)])
    assert made.shape == (20, *pixels.shape) and made.min() >= 0 and made.max() <= 255
    assert (made != pixels).any()
