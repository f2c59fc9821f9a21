import keras
import numpy as np
import pytest
from scenes import gap, scene

import oto_tf
from oto_tf.codecs import JPEG, JPEG2000, SPIHT
from oto_tf.layers import Restore

pytestmark = pytest.mark.any_backend


@pytest.fixture(autouse=True)
def float32(monkeypatch):
    monkeypatch.setenv("OTO_PRECISION", "float32")


@pytest.fixture(scope="module")
def saved_and_loaded(tmp_path_factory):
    path = tmp_path_factory.mktemp("layer") / "model.keras"
    keras.Sequential([keras.Input((16, 16, 3)), Restore("jpeg:20")]).save(path)
    return keras.saving.load_model(path)


def run(model, images):
    return keras.ops.convert_to_numpy(model(images))


@pytest.mark.parametrize(("codec", "shape"), [(JPEG(30), (43, 50, 4)), (JPEG2000(20), (128, 128, 3))], ids=str)
def test_it_gives_what_restore_gives_before_rounding(codec, shape):
    image = codec.degrade(scene(*shape))
    wanted = oto_tf.restore(image, codec)
    restored = run(Restore(codec, samples=[image]), np.stack([image, image]))
    assert gap(restored[1], wanted) < 0.51 < 2 < gap(image, wanted)


def test_a_classifier_trains_behind_it_and_reloads_with_it(tmp_path):
    layer = Restore("jpeg:20")
    head = [keras.layers.Rescaling(1 / 255), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(2)]
    model = keras.Sequential([keras.Input((None, None, 3)), layer, *head])
    images = JPEG(20).degrade(scene(64, 32)).reshape(2, 32, 32, 3)
    restored, untrained = run(layer, images), run(model, images)
    model.compile("sgd", "mse")
    model.train_on_batch(images, np.eye(2))
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras", compile=False)
    assert len(loaded.trainable_weights) == 2
    np.testing.assert_allclose(run(loaded.layers[0], images), restored, atol=1e-3)
    assert gap(run(loaded, images), run(model, images)) < 1e-5 < gap(run(model, images), untrained)


def test_mistakes_are_named():
    with pytest.raises(oto_tf.OtoError, match="samples="):
        Restore("jpeg2000:20")
    with pytest.raises(oto_tf.OtoError, match="batch, height, width, bands"):
        Restore("jpeg:20").build((8, 8, 3))
    with pytest.raises(oto_tf.OtoError, match="Bands come last"):
        Restore("jpeg:20").build((None, 3, 64, 64))
    with pytest.raises(oto_tf.OtoError, match="not rescaled"):
        Restore("jpeg2000:20", samples=[scene(64, 64) / 255])


@pytest.mark.parametrize("rescale", [lambda x: x / 255, lambda x: x / 127.5 - 1, lambda x: x - 110, lambda x: x * 257])
def test_rescaled_values_never_pass(rescale, saved_and_loaded):
    images = rescale(scene(16, 16)[None].astype("float32"))
    with pytest.raises(oto_tf.OtoError, match="not rescaled"):
        saved_and_loaded(images)
    if keras.backend.backend() == "jax":
        assert np.isnan(saved_and_loaded.predict_on_batch(images)).all()
    else:
        with pytest.raises(Exception, match="not rescaled"):
            saved_and_loaded.predict_on_batch(images)


def test_a_nearly_black_image_is_not_taken_for_a_rescaled_one(saved_and_loaded):
    images = (scene(16, 16)[None] % 2).astype("float32")
    assert gap(saved_and_loaded.predict_on_batch(images), images) == gap(run(saved_and_loaded, images), images) == 0


def test_samples_are_one_image_a_batch_or_any_iterable():
    image = JPEG2000(20).degrade(scene(128, 128))
    plans = []
    for samples in [image], image, image[None], iter([keras.ops.convert_to_tensor(image)]):
        layer = Restore("jpeg2000:20", samples=samples)
        layer.build((None, *image.shape))
        plans.append(layer.get_config()["plan"])
    assert plans[0]["passes"]
    assert plans == plans[:1] * 4


def test_without_samples_fine_spiht_is_taken_for_8_bits_and_restored():
    decoded = SPIHT(4).degrade(scene(64, 64, 1))
    restored = keras.ops.convert_to_numpy(Restore("spiht:4")(decoded[None]))[0]
    assert np.abs(restored - decoded).max() > 0.5
    assert np.abs(restored - oto_tf.restore(decoded, "spiht:4")).max() <= 0.51
