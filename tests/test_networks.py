import itertools
from dataclasses import replace

import keras
import numpy as np
import pytest
from keras import ops

import oto_tf
from oto_tf.architecture import PRESETS, Architecture
from oto_tf.layers import ModulatedConv2D
from oto_tf.networks import Network

pytestmark = pytest.mark.any_backend

CODES = ["RR", "RD", "DR", "DD", "RC", "CR", "CC", "RRR", "R", "D", "C", "_R", "_DC", "CDRC", "ARCNN"]
DESIGNS = {code: Architecture(code, width=2) for code in CODES}
DESIGNS |= {f"RCR {fusion}": Architecture("RCR", width=2, fusion=fusion) for fusion in ("linear", "sum")}
DESIGNS |= {size: replace(design, width=2, bands=1) for size, design in PRESETS.items()}


def run(model, pixels):
    return ops.convert_to_numpy(model(pixels[None]))[0]


def noise(*shape):
    return np.random.default_rng(0).uniform(0, 1, shape).astype("float32")


def convolutions(model):
    return [layer for layer in model._flatten_layers() if isinstance(layer, ModulatedConv2D)]


@pytest.mark.parametrize("name", DESIGNS)
def test_the_halo_is_enough_and_no_more(name):
    keras.utils.set_random_seed(0)
    model = Network(DESIGNS[name])
    halo, step = model.halo, model.alignment
    assert halo % step == 0
    start = halo + step
    image, inner = noise(2 * start + step, 2 * start + step + 1, 1), slice(start, start + step)
    chunk = run(model, image[step:-step, step : -step - 1])[halo:-halo, halo:-halo]
    np.testing.assert_allclose(chunk, run(model, image)[inner, inner], atol=1e-5)

    # With positive weights, no biases and a zero image, every path that exists carries a bright line to the output.
    for layer in convolutions(model):
        layer.kernel.assign(np.full(layer.kernel.shape, 0.5, "float32"))

    def reaches(row):
        line = np.zeros_like(image)
        line[row] = 1e-20
        return run(model, line)[inner].any()

    assert not reaches(start - halo - 1)
    assert reaches(start - (halo - step) - 1)


@pytest.mark.parametrize("name", DESIGNS)
def test_the_cost_counts_every_kernel(name):
    design = DESIGNS[name]
    model, total = Network(design), 0
    for layer in model.layers:
        digits = [int(character) for character in layer.name.partition("_")[0] if character.isdigit()]
        scale = digits[0] + layer.name.startswith(("up", "widen")) if digits and design.scales else 0
        total += sum(np.prod(conv.kernel.shape) for conv in convolutions(layer)) / (design.cell * 2**scale) ** 2
    assert design.multiply_adds == round(total)


def test_published_costs_and_halos():
    assert [(round(d.multiply_adds, -3), d.halo) for d in PRESETS.values()] == [(7000, 28), (28_000, 32), (551_000, 64)]
    assert round(oto_tf.ARCNN().card.multiply_adds, -3) == 106_000


def test_every_code_of_up_to_four_letters_is_valid():
    codes = ["".join(letters) for n in range(1, 5) for letters in itertools.product("RDC", repeat=n)]
    assert [Architecture(code).alignment for code in codes] == [2 ** (len(code) - 1) for code in codes]


@pytest.mark.parametrize("code", ["", "RX", "RRRRR", "R_", "_", "rr", None])
def test_a_bad_code_names_the_valid_ones(code):
    with pytest.raises(ValueError, match=r"R, D and C.*RR, RD.*Received"):
        oto_tf.OTO(code)


@pytest.mark.parametrize("shape", [(1, 1, 5), (7, 3, 5), (10, 15, 5)])
def test_any_size_and_bands(shape):
    assert run(oto_tf.OTO("RDC", bands=np.int64(5), width=2), noise(*shape)).shape == shape


def test_builds_fits_and_survives_a_round_trip(tmp_path):
    keras.utils.set_random_seed(0)
    model, clean = oto_tf.OTO("RR", width=4), noise(8, 9, 11, 1)
    model.compile(keras.optimizers.Adam(0.003), "mse")
    losses = model.fit(clean + 0.2, clean, epochs=10, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2
    model.save(tmp_path / "rr.keras")
    for loaded in (keras.models.load_model(tmp_path / "rr.keras"), oto_tf.load(tmp_path / "rr.keras")):
        assert (loaded.halo, loaded.alignment, loaded.alpha) == (model.halo, 2, model.alpha)
        assert int(loaded.optimizer.iterations.numpy()) == 10
        np.testing.assert_array_equal(run(loaded, clean[0]), run(model, clean[0]))
    assert model.alpha != 1


def test_a_copy_from_the_configuration_keeps_the_card():
    model = oto_tf.OTO("RC", width=2)
    assert model.from_config(model.get_config()).card == model.card


def test_frozen_layers_stay_frozen_in_a_file(tmp_path):
    model = oto_tf.OTO("CC", width=2, learn_alpha=False)
    model.get_layer("stem").trainable = False
    model.save(tmp_path / "frozen.keras")
    loaded = oto_tf.load(tmp_path / "frozen.keras")
    assert [weight.trainable for weight in loaded.weights] == [weight.trainable for weight in model.weights]
    assert not loaded.get_layer("stem").trainable_weights and loaded.get_layer("head").trainable_weights


def test_alpha_reads_back():
    frozen = oto_tf.OTO("RCC", width=2, fusion="linear", alpha=0.125, learn_alpha=False)
    assert frozen.alphas == [0.125, 0.125]
    assert not any(weight.name == "alpha" for weight in frozen.trainable_weights)
    assert oto_tf.OTO("CC", width=2, fusion="sum").alpha is None


def test_mixed_precision_keeps_the_long_skip_exact():
    model, image = oto_tf.OTO("RC", width=2, dtype="mixed_bfloat16"), noise(6, 6, 1)
    head = model.get_layer("head")
    head.kernel.assign(np.zeros(head.kernel.shape, "float32"))
    assert head.compute_dtype == "bfloat16"
    np.testing.assert_array_equal(run(model, image), image)


def test_a_network_nests_in_a_users_model(tmp_path):
    model = keras.Sequential([keras.Input((9, 6, 1)), oto_tf.OTO("CC", width=2), keras.layers.Flatten()])
    model.save(tmp_path / "own.keras")
    assert run(keras.models.load_model(tmp_path / "own.keras"), noise(9, 6, 1)).shape == (54,)
