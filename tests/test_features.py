import keras
import numpy as np
import pytest
from scenes import scene

import oto_tf
from oto_tf.codecs import JPEG
from oto_tf.errors import OtoError
from oto_tf.features import feature_maps, high_frequency_share


@pytest.mark.parametrize("scale", [0, 1])
def test_the_maps_add_up_to_the_fusion(scale):
    model, pixels = oto_tf.OTO("CCC", width=4, alpha=0.25), scene(24, 32)[..., :1]
    maps = feature_maps(model, pixels, scale=scale)
    fused = keras.Model(model.input, model.get_layer(f"fusion{scale}").output)(pixels[None] / 255)
    assert maps.difference.any()
    np.testing.assert_allclose(maps.sum + 0.25 * maps.difference, fused[0], atol=1e-5)


def test_a_pretrained_model_is_told_its_codec():
    model, pixels = oto_tf.load("jpeg-fast"), JPEG(20).degrade(scene(37, 50))
    maps = feature_maps(model, pixels, "jpeg:20")
    assert maps.sum.shape == maps.difference.shape == (19, 25, 32)
    assert not np.allclose(maps.sum, feature_maps(model, pixels, "jpeg:80").sum)
    for codec in (None, "spiht:8"):
        with pytest.raises(OtoError, match="jpeg codec"):
            feature_maps(model, pixels, codec)


@pytest.mark.parametrize("options", [{"code": "C"}, {"code": "CC", "fusion": "linear"}])
def test_a_network_without_the_maps_says_so(options):
    with pytest.raises(OtoError, match="no nonlinear fusion"):
        feature_maps(oto_tf.OTO(width=2, **options), np.zeros((8, 8), "uint8"))


def test_the_share_is_of_energy_and_ignores_the_mean():
    y, x = np.indices((64, 128))
    low, high = 2 * np.sin(2 * np.pi * y / 32), np.sin(2 * np.pi * x / 8)
    assert high_frequency_share(50 + low + high) == pytest.approx(1 / 5)
    assert high_frequency_share(np.dstack([low, high])) == pytest.approx(1 / 5)
    assert high_frequency_share(low + high, cutoff=0.2) == pytest.approx(0)
    assert np.isnan(high_frequency_share(np.ones((4, 4))))


@pytest.mark.parametrize(
    ("pixels", "message"),
    [
        (scene(24, 24) / 255, "not rescaled"),
        (scene(24, 24) * np.uint16(16), "from 0 to 255"),
        (scene(24, 24).transpose(2, 0, 1), "Bands come last"),
    ],
)
def test_pixels_that_would_give_meaningless_maps_are_refused(pixels, message):
    with pytest.raises(OtoError, match=message):
        feature_maps(oto_tf.OTO("CC", width=2), pixels)
