"""The JPEG that training simulates on the device, against real encoders and decoders."""

import numpy as np
import pytest
from keras import ops
from libjpeg9 import libjpeg9
from scenes import scene

from oto_tf.codecs import JPEG
from oto_tf.codecs.transforms import TO_YCC
from oto_tf.training.jpeg_simulation import simulate_jpeg


def simulated(clean, codec, dct_resampling=(0, 0)):
    values = codec.passes(clean.shape[2], clean.dtype)[0].parameters
    inputs = clean.astype("float32"), values["tables"], values["mode"], np.array(dct_resampling, "int32")
    return ops.convert_to_numpy(simulate_jpeg(*(ops.convert_to_tensor(value[None]) for value in inputs)))[0]


def mse(first, second):
    return np.square(first.astype(float) - second).mean()


def assert_alike(clean, real, made):
    assert mse(made, clean) == pytest.approx(mse(real, clean), rel=0.03)
    # Integer transforms round a few coefficients the other way.
    assert mse(made, real) < 0.12 * mse(real, clean)


@pytest.mark.parametrize("quality", [10, 50, 75, 90])
@pytest.mark.parametrize("mode", ["420", "422", "444", "rgb", "grey"])
def test_it_matches_libjpeg_turbo(mode, quality):
    clean, codec = scene(96, 96, 1 if mode == "grey" else 3), JPEG(quality, mode)
    assert_alike(clean, codec.degrade(clean), simulated(clean, codec))


def test_three_equal_bands_in_grey_mode_are_one_band():
    grey, codec = scene(32, 32, 1), JPEG(40, "grey")
    assert mse(simulated(grey.repeat(3, axis=2), codec), simulated(grey, codec)) < 0.5


@pytest.mark.parametrize("quality", [30, 75, 90])
def test_it_matches_libjpeg_9_in_its_other_form(quality):
    # With a shifted blue band, the forms differ by much more than rounding does.
    clean = np.dstack([scene(96, 96)[..., :2], scene(96, 99)[:, 3:, 2]])
    codec, real = libjpeg9(clean, quality)
    fitting, other = (simulated(clean, codec, (form, form)) for form in (1, 0))
    assert_alike(clean, real, fitting)
    assert_alike(clean, codec.degrade(clean), other)
    # The two forms differ only in chroma.
    assert mse(fitting @ TO_YCC[:, 1:], real @ TO_YCC[:, 1:]) < mse(other @ TO_YCC[:, 1:], real @ TO_YCC[:, 1:]) / 2
