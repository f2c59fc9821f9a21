"""The graphs that ship are exports of the shipped Keras models as the code is now. If not, run `make graphs`."""

import numpy as np
import onnx
import pytest
from scenes import gap, scene

import oto_tf
from oto_tf.codecs import parse
from oto_tf.geometry import Box
from oto_tf.graphs.archive import unpack
from oto_tf.inference import models
from oto_tf.int8.graph import int8_graph
from oto_tf.int8.simulation import Simulation, calibrate
from oto_tf.metrics import psnr
from oto_tf.weights import graphs_of, pretrained_names

SPECS = {"jpeg": "jpeg:30", "jpeg2000": "jpeg2000:20", "spiht": "spiht:16"}
TUNED = [name for name in pretrained_names() if models.resolve(name).card.provenance.get("int8")]


def degraded(model, bands):
    """Clean pixels, and a restorer's inputs for them. One corner is flat, for the guards."""
    clean, codec = scene(96, 96, bands).copy(), parse(SPECS[model.kind])
    clean[:32, :32] = 3
    pixels = codec.degrade(clean)
    parameters = codec.measure([pixels]).passes(bands, pixels.dtype)[0].parameters
    return clean, pixels[None].astype("float32"), parameters


@pytest.mark.parametrize("name", pretrained_names())
def test_the_stages_around_the_network_equal_the_keras_restorer(name):
    model, engine = oto_tf.load(name), models.resolve(name).engine()
    for bands in model.band_counts:
        _, pixels, parameters = degraded(model, bands)
        batched = {key: value[None] for key, value in parameters.items()}
        planes, condition = model.network_inputs(pixels, batched)
        estimate = np.random.default_rng(0).normal(0, 1, (1, 96, 96, model.card.bands)).astype("float32")
        restored = np.asarray(model.run_with(lambda *_, given=estimate, **__: given, batched | {"pixels": pixels}))
        for dtype, expected in {"float32": restored, "uint8": restored.clip(0, 255)}.items():
            values = batched | {"pixels": pixels.astype(dtype), "estimate": estimate}
            values |= engine.run_graph(f"before-{bands}-{dtype}", values)
            assert gap(values["planes"], np.asarray(planes)) < 1e-4 > gap(values["condition"], np.asarray(condition))
            values |= engine.run_graph("guards", values) if model.guards_blocks else {}
            result = engine.run_graph(f"after-{bands}-{dtype}", values)["restored"]
            assert result.dtype == dtype and gap(result, expected) < (0.501 if dtype == "uint8" else 0.001)


@pytest.mark.parametrize("name", TUNED)
def test_the_network_has_the_shipped_weights_and_cannot_saturate_without_vnni(name):
    model = oto_tf.load(name)
    graphs = (
        onnx.load_from_string(unpack(graphs_of(name).read_bytes())["network"]),
        int8_graph(model.network, model.int8_steps),
    )
    shipped, fresh = (
        np.concatenate([onnx.numpy_helper.to_array(c).ravel() for c in g.graph.initializer if c.data_type == c.INT8])
        for g in graphs
    )
    assert np.mean(shipped != fresh) < 1e-3
    assert 2 * 255 * np.abs(shipped.astype(int)).max() < 2**15


@pytest.mark.parametrize("name", sorted(set(pretrained_names()) - set(TUNED)))
def test_a_model_in_float_equals_the_keras_restorer(name):
    model = oto_tf.load(name)
    _, pixels, parameters = degraded(model, model.card.bands)
    exact = model({"pixels": pixels} | {key: value[None] for key, value in parameters.items()})
    assert gap(models.resolve(name).engine().run(pixels, parameters), np.asarray(exact)) < 0.01


@pytest.mark.parametrize("name", TUNED)
def test_int8_is_what_training_simulated_and_gains_what_float_does(name):
    model = oto_tf.load(name)
    clean, pixels, parameters = degraded(model, model.card.bands)
    inputs = {"pixels": pixels} | {key: value[None] for key, value in parameters.items()}
    exact, simulated = (
        model.run_with(net, inputs) for net in (model.network, Simulation(model.network, model.int8_steps))
    )
    result = models.resolve(name).engine().run(pixels, parameters)
    scores = [psnr(clean, np.asarray(each)[0].clip(0, 255)) for each in (result, simulated, exact, pixels)]
    assert scores[0] > scores[3] + 0.1
    assert scores[1:3] == [pytest.approx(scores[0], abs=0.02), pytest.approx(scores[0], abs=0.05)]


@pytest.mark.parametrize("name", ["jpeg-tiny", "spiht-fast"])
@pytest.mark.parametrize("width", [4, 12, 16, 36])
def test_positions_that_are_computed_together_fit_any_aligned_width(name, width):
    model = oto_tf.load(name)
    design, random = model.network.architecture, np.random.default_rng(width)
    planes = random.normal(0, 0.5, (2, 8, width, design.bands + design.side_bands)).astype("float32")
    condition = np.zeros((1, design.conditions), "float32")
    inputs = {"planes": planes, "condition": condition, "halo": np.zeros(4, "int64")}
    result = models.resolve(name).engine().run_graph("network", inputs)
    simulated = np.asarray(Simulation(model.network, model.int8_steps)([planes, condition]))
    assert result["estimate"].shape == simulated.shape
    assert np.abs(result["estimate"] - simulated).mean() < min(model.int8_steps["head"][0], simulated.std() / 3)


@pytest.mark.parametrize("name", TUNED)
def test_a_wanted_box_is_the_same_although_the_halo_is_trimmed(name):
    model, rng = models.resolve(name), np.random.default_rng(0)
    _, pixels, parameters = degraded(model.card, model.card.bands)
    whole, corners = model.engine().run(pixels, parameters), np.arange(0, 97, model.card.alignment)
    for _ in range(12):
        (top, bottom), (left, right) = (sorted(rng.choice(corners, 2, replace=False).tolist()) for _ in range(2))
        part = model.engine().run(pixels, parameters, Box(top, left, bottom, right))
        np.testing.assert_array_equal(part[0, top:bottom, left:right], whole[0, top:bottom, left:right])


@pytest.mark.any_backend
@pytest.mark.parametrize("name", ["jpeg-tiny", "jpeg-fast"])
def test_the_integer_dataflow_is_the_keras_network_but_for_rounding(name):
    class Exact(Simulation):
        def round(self, x, how=None):
            return x

    model = oto_tf.load(name)
    _, pixels, parameters = degraded(model, 3)
    inputs = model.network_inputs(pixels, {key: value[None] for key, value in parameters.items()})
    roomy = {key: 3 * np.array(steps) for key, steps in calibrate(model.network, [inputs]).items()}
    assert gap(np.asarray(Exact(model.network, roomy)(inputs)), np.asarray(model.network(inputs))) < 0.005


@pytest.mark.parametrize("name", ["jpeg-tiny", "jpeg2000-tiny", "spiht-fast"])
@pytest.mark.parametrize("wanted", [Box(0, 0, 96, 96), Box(32, 32, 64, 96)])
def test_strips_give_the_pixels_of_one_pass(name, wanted, monkeypatch):
    model = models.resolve(name)
    _, pixels, parameters = degraded(model.card, model.card.bands)
    whole = model.engine().run(pixels, parameters)
    monkeypatch.setattr("oto_tf.inference.engines.onnx._STRIP_PIXELS", 20 * 96)
    inside = np.s_[:, *wanted.within(Box(0, 0, 96, 96))]
    assert gap(model.engine().run(pixels, parameters, wanted)[inside], whole[inside]) < 1e-3 < gap(whole, pixels)
