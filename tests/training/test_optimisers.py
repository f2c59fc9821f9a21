"""The optimisers against their formulas in NumPy."""

import keras
import numpy as np
import pytest

from oto_tf.training.optimisers import Muon, PaperSGD


def one_step(optimizer, weights, gradients, progress):
    variables = [keras.Variable(weight, dtype="float32") for weight in weights]
    optimizer.build(variables)
    optimizer.set_schedule(progress, 0)
    optimizer.apply([keras.ops.convert_to_tensor(gradient, "float32") for gradient in gradients])
    return [variable.numpy() for variable in variables]


def test_muon_moves_each_kernel_along_its_orthogonalised_gradient_and_adam_the_rest():
    rng = np.random.default_rng(0)
    shapes = [(3, 3, 8, 8), (8,), (3, 3, 8, 8), (1, 1, 4, 16), (5, 3), ()]
    weights, gradients = ([rng.normal(size=shape) for shape in shapes] for _ in range(2))
    for old, gradient, new in zip(weights, gradients, one_step(Muon(0.1), weights, gradients, 0.15), strict=True):
        if old.ndim < 4:
            np.testing.assert_allclose(old - new, 0.1 * np.sign(gradient), atol=1e-4)
            continue
        change, matrix = (a.reshape(-1, a.shape[3]) for a in (old * (1 - 0.1 * 0.05) - new, gradient))
        left, _, right = np.linalg.svd(matrix, full_matrices=False)
        along = left.T @ change @ right.T / (0.1 * 0.2 * np.sqrt(max(matrix.shape)))
        np.testing.assert_allclose(along, np.diag(np.diag(along)), atol=1e-3)
        assert 0.65 < np.diag(along).min() < np.diag(along).max() < 1.2


@pytest.mark.parametrize("progress, rate", [(0, 1e-2), (0.24, 1e-2), (0.26, 1e-3), (0.6, 1e-4), (1, 1e-5)])
def test_the_papers_sgd_clips_the_whole_gradient_and_steps_its_rate_down(progress, rate):
    new = one_step(PaperSGD(0.01), [np.zeros(1), np.full(1, 0.001)], [np.full(1, 30), np.full(1, 40)], progress)
    np.testing.assert_allclose(np.concatenate(new), [-rate * 0.6, 0.001 - rate * (0.8 + 1e-6)], rtol=1e-5)


@pytest.mark.parametrize("step, progress, share", [(74, 0.001, 0.5), (500, 0.2, 1), (500, 0.6, 0.5), (500, 1, 0)])
def test_muons_rate_warms_up_holds_and_falls_to_zero(step, progress, share):
    assert float(Muon(2.0).rate(np.float32(step), np.float32(progress))) == pytest.approx(2 * share)
