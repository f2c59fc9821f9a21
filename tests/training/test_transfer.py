import keras
import numpy as np
import pytest

from oto_tf.architecture import Architecture
from oto_tf.networks import Network
from oto_tf.training.transfer import carry_over

pytestmark = pytest.mark.any_backend
SMALL = Architecture("RR", width=8, depths=(1, 1), tail=1, compact=True)


def random_network(design):
    network, random = Network(design), np.random.default_rng(0)
    network.set_weights([random.normal(0, 0.1, weight.shape) for weight in network.get_weights()])
    return network


def test_a_one_band_network_starts_as_the_luma_of_a_colour_one_and_ignores_its_new_inputs():
    source = random_network(SMALL.with_inputs(3, conditions=2))
    target = Network(SMALL.with_inputs(1, conditions=5, side_bands=4))
    assert carry_over(source, target) == 1

    random = np.random.default_rng(1)
    bands, condition = random.normal(size=(1, 16, 16, 5)), random.normal(size=(1, 5))
    luma_alone = np.pad(bands[..., :1], [(0, 0)] * 3 + [(0, 2)])
    expected = keras.ops.convert_to_numpy(source([luma_alone, np.zeros((1, 2))]))[..., :1]
    assert np.abs(expected).max() > 0.1
    np.testing.assert_allclose(keras.ops.convert_to_numpy(target([bands, condition])), expected, atol=1e-5)


def test_a_network_of_another_width_takes_next_to_nothing():
    assert carry_over(random_network(Architecture(width=8)), Network(Architecture(width=4))) < 0.01
