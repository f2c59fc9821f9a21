import keras
import numpy as np
import pytest
from keras import ops
from scipy.fft import dctn

from oto_tf import layers

pytestmark = pytest.mark.any_backend

MAP = (2, 8, 16, 4)
CASES = {
    "Scale": (lambda **k: layers.Scale(0.3, **k), [MAP], MAP),
    "frozen Scale": (lambda **k: layers.Scale(0.3, learn_alpha=False, **k), [MAP], MAP),
    "ResUnit": (layers.ResUnit, [MAP], MAP),
    "plain ResUnit": (lambda **k: layers.ResUnit(batch_norm=False, **k), [MAP], MAP),
    "DenseUnit": (lambda **k: layers.DenseUnit(3, **k), [MAP], (2, 8, 16, 7)),
    "CnnUnit": (lambda **k: layers.CnnUnit(5, 1, **k), [MAP], (2, 8, 16, 5)),
    "Fusion": (lambda **k: layers.Fusion(alpha=0.5, skip=True, **k), [[MAP, MAP]], MAP),
    "linear Fusion": (lambda **k: layers.Fusion("linear", 0.1, False, **k), [[MAP, MAP]], MAP),
    "sum Fusion": (lambda **k: layers.Fusion("sum", **k), [[MAP, MAP]], MAP),
    "ModulatedConv2D": (lambda **k: layers.ModulatedConv2D(3, **k), [MAP, (2, 2, 3)], (2, 8, 16, 3)),
    "Conditioning": (lambda **k: layers.Conditioning(3, 4, 5, **k), [(2, 6)], (2, 3, 2, 4)),
    "ClipToInterval": (layers.ClipToInterval, [MAP, (2, 4, 64)], MAP),
    "SpaceToDepth": (layers.SpaceToDepth, [MAP], (2, 4, 8, 16)),
    "DepthToSpace": (layers.DepthToSpace, [MAP], (2, 16, 32, 1)),
    "PadToMultiple": (lambda **k: layers.PadToMultiple(5, **k), [MAP], (2, 10, 20, 4)),
    "CropLike": (layers.CropLike, [[MAP, (2, 3, 5, 1)]], (2, 3, 5, 4)),
}


def each(function, shapes):
    return [each(function, shape) if isinstance(shape, list) else function(shape) for shape in shapes]


def values(shape):
    return np.random.default_rng(len(shape)).uniform(0.1, 1, shape).astype("float32")


@pytest.mark.parametrize("name", CASES)
def test_layer_behaves_as_keras_own(name, tmp_path):
    make, shapes, expected = CASES[name]
    free = each(lambda s: keras.Input((None, None, s[3]) if len(s) == 4 else s[1:]), shapes)
    output = make()(*free)
    assert output.shape[-1] == expected[-1]
    assert make()(*each(lambda s: keras.Input(batch_shape=s), shapes)).shape == expected

    model, data = keras.Model(keras.tree.flatten(free), output), keras.tree.flatten(each(values, shapes))
    result = ops.convert_to_numpy(model(data))
    assert result.shape == expected
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    assert loaded.layers[-1].get_config() == model.layers[-1].get_config()
    np.testing.assert_allclose(loaded.predict_on_batch(data), result, atol=1e-5)

    mixed = make(dtype="mixed_bfloat16")
    assert keras.backend.standardize_dtype(mixed(*each(values, shapes)).dtype) == "bfloat16"
    assert all(weight.dtype == "float32" for weight in mixed.weights)


def test_layers_train_inside_sequential_and_subclassed_models():
    class Own(keras.Model):
        def __init__(self):
            super().__init__()
            self.units = keras.Sequential([layers.CnnUnit(4), layers.ResUnit(), layers.DenseUnit(2), layers.CnnUnit(4)])
            self.fusion = layers.Fusion()

        def call(self, x):
            return self.fusion([x, self.units(x)])

    model = Own()
    model.compile("adam", "mse")
    losses = model.fit(values(MAP), values(MAP), epochs=8, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    assert model.fusion.alpha != 1


def test_frozen_alpha_stays_frozen_when_the_model_is_unfrozen():
    model = keras.Sequential([keras.Input((1,)), layers.Scale(0.25, learn_alpha=False), keras.layers.Dense(1)])
    model.trainable = False
    model.trainable = True
    model.compile(keras.optimizers.SGD(0.1, weight_decay=0.1), "mse")
    model.fit(np.ones((4, 1)), np.full((4, 1), 5.0), verbose=0)
    assert model.layers[0].alpha == 0.25


def test_fusions_follow_their_formulas():
    n1, n2 = values(MAP), values(MAP)[::-1].copy()
    np.testing.assert_allclose(layers.Fusion("sum")([n1, n2]), n1 + n2)
    np.testing.assert_allclose(layers.Fusion("linear", 0.1)([n1, n2]), n1 + 0.1 * n2, rtol=1e-6)
    fusion = layers.Fusion(alpha=0.3)
    fused = fusion([n1, n2])
    np.testing.assert_allclose(fused, fusion.sum(n1 + n2) + 0.3 * fusion.difference(n1 - n2), atol=1e-6)
    with pytest.raises(ValueError, match="nonlinear, linear, sum"):
        layers.Fusion("mean")


def test_folded_modulation_equals_the_per_sample_one():
    layer, x, modulation = layers.ModulatedConv2D(3), values(MAP), values((2, 2, 3))
    layer.build(MAP)
    layer.bias.assign(values((3,)))
    one_by_one = np.concatenate([layer(x[i : i + 1], modulation[i : i + 1]) for i in range(2)])
    np.testing.assert_allclose(layer(x, modulation), one_by_one, atol=1e-5)


def test_clipping_agrees_with_an_independent_dct():
    random = np.random.default_rng(0)
    correction, steps = random.normal(0, 5, (1, 8, 16, 2)).astype("float32"), random.uniform(1, 30, (1, 2, 64))
    clipped = ops.convert_to_numpy(layers.ClipToInterval()(correction, steps))
    for plane in range(2):
        for block in (np.s_[0, :, :8, plane], np.s_[0, :, 8:, plane]):
            limit = steps[0, plane].reshape(8, 8) / 2
            expected = dctn(correction[block], norm="ortho").clip(-limit, limit)
            np.testing.assert_allclose(dctn(clipped[block], norm="ortho"), expected, atol=1e-4)
