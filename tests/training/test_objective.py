"""What the loss charges for, beside the error's size."""

import numpy as np
import pytest
from keras import ops
from scenes import scene

import oto_tf
from oto_tf.codecs import JPEG
from oto_tf.training.objective import Objective, pattern_power, pixel_loss


def loss(errors, before):
    return float(pixel_loss(ops.array(errors[None], "float32"), ops.array([before], "float32"), 0.3)[0])


@pytest.mark.parametrize("period", [2, 4])
def test_a_regular_pattern_counts_in_full_and_an_offset_not_at_all(period):
    cell = np.random.default_rng(period).normal(size=(period, period, 3))
    pattern = np.tile(cell, (32 // period, 32 // period, 1))
    power = pattern_power(ops.array([pattern + 5, 0 * pattern + 5], "float32"))
    assert np.asarray(power) == pytest.approx([cell.var(axis=(0, 1)).mean(), 0], abs=1e-4)


def test_a_pattern_costs_more_than_noise_of_the_same_power():
    rng = np.random.default_rng(0)
    pattern = np.tile(rng.normal(size=(4, 4, 3)), (24, 24, 1))
    noise = rng.permutation(pattern.ravel()).reshape(pattern.shape)
    assert loss(pattern, before=10) > loss(noise, before=10) + 2


def test_an_error_costs_extra_only_where_it_exceeds_the_codecs():
    errors = np.full((8, 8, 1), 2.0)
    assert loss(errors, before=4) == pytest.approx(loss(errors, before=40)) == pytest.approx(np.log(4.3))
    assert loss(errors, before=3) > loss(errors, before=4) + 0.5


def test_fine_jpeg_has_a_feature_weight_of_its_own():
    passes = [JPEG(quality).passes(3, np.dtype("uint8"))[0].parameters for quality in (20, 50, 65, 75, 90)]
    batch = {name: np.array([each[name] for each in passes]) for name in passes[0]}
    batch |= {"clean": np.array([scene(32, 32)] * 5), "dct_resampling": np.zeros((5, 2), "int32")}
    model = oto_tf.load("jpeg-tiny")
    none, whole, varied = (
        np.asarray(Objective(model, True, lambda pixels: [pixels], weights)(batch, training=True))
        for weights in ((0, 0), (1, 1), (1, 0.2))
    )
    assert (varied - none) / (whole - none) == pytest.approx([1, 1, 0.58, 0.2, 0.2], abs=0.02)
