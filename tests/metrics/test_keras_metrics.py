import keras
import numpy as np
import pytest

from oto_tf import metrics
from oto_tf.codecs import JPEG

pytestmark = pytest.mark.any_backend

CASES = [
    (metrics.PSNR, metrics.psnr, {}),
    (metrics.SSIM, metrics.ssim, {}),
    (metrics.SSIM, metrics.ssim, {"block": 8}),
    (metrics.PSNRB, metrics.psnr_b, {"block": 8, "peak": 1023}),
]
TRUTHS = (128 + np.random.default_rng(0).normal(0, 3, (3, 24, 33, 2)).cumsum(2)).astype("uint8")
IMAGES = np.stack([JPEG(10).degrade(truth) for truth in TRUTHS])


@pytest.mark.parametrize(("kind", "function", "options"), CASES)
def test_a_metric_is_the_weighted_mean_of_its_function(kind, function, options):
    masks = np.ones((3, 24, 33), bool)
    masks[0, :5], masks[2] = False, False
    metric = keras.metrics.deserialize(keras.metrics.serialize(kind(**options)))
    metric.update_state(TRUTHS[:1], IMAGES[:1], mask=masks[:1])
    metric.update_state(TRUTHS[1:], IMAGES[1:], sample_weight=[3, 1], mask=masks[1:])
    scores = [function(TRUTHS[i], IMAGES[i], mask=masks[i], **options) for i in (0, 1)]
    assert float(metric.result()) == pytest.approx(np.average(scores, weights=[1, 3]), rel=2e-4)


def test_metrics_compile_take_any_size_and_survive_saving(tmp_path):
    model = keras.Sequential([keras.Input((None, None, 2)), keras.layers.Identity()])
    model.compile(loss="mse", metrics=[metrics.PSNR(), metrics.SSIM(), metrics.PSNRB()])
    model.save(tmp_path / "model.keras")
    pairs = [(IMAGES[:1, :size, :size], TRUTHS[:1, :size, :size]) for size in (24, 17)]
    batches = ((image.astype("float32"), truth.astype("float32")) for image, truth in pairs)
    logs = keras.models.load_model(tmp_path / "model.keras").evaluate(batches, steps=2, verbose=0, return_dict=True)
    for name in metrics.METRICS:
        expected = np.mean([getattr(metrics, name)(truth[0], image[0]) for image, truth in pairs])
        assert logs[name] == pytest.approx(expected, rel=2e-4)


@pytest.mark.parametrize(("factor", "dtype"), [(1 / 255, "float32"), (1, "float32"), (257, "uint16")])
def test_the_default_peak_follows_the_scale(factor, dtype):
    model = keras.Sequential([keras.Input((None, None, 2)), keras.layers.Identity()])
    model.compile(loss="mse", metrics=[metrics.PSNR()])
    images, truths = ((array * float(factor)).astype(dtype) for array in (IMAGES, TRUTHS))
    logs = model.evaluate(images, truths, verbose=0, return_dict=True)
    assert logs["psnr"] == pytest.approx(np.mean(list(map(metrics.psnr, TRUTHS, IMAGES, strict=True))), rel=2e-4)
