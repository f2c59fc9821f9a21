import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from oto_tf.codecs import JPEG
from oto_tf.errors import OtoError
from oto_tf.metrics import Scorer, luma, psnr, psnr_b, ssim

FUNCTIONS = (psnr, ssim, psnr_b)
PLAIN_JPEG = {
    ("live1", 10): (27.770, 0.7730, 25.333),
    ("live1", 20): (30.072, 0.8512, 27.566),
    ("live1", 30): (31.407, 0.8851, 28.923),
    ("live1", 40): (32.355, 0.9041, 29.957),
    ("classic5", 10): (27.821, 0.7595, 25.209),
    ("classic5", 20): (30.123, 0.8344, 27.501),
    ("classic5", 30): (31.484, 0.8666, 28.939),
    ("classic5", 40): (32.428, 0.8849, 29.921),
}


def pair(*shape, seed=0):
    """A smooth image and its blocky JPEG."""
    steps = np.random.default_rng(seed).normal(size=shape)
    truth = (128 + 100 * np.sin((steps.cumsum(0) + steps.cumsum(1)) / 20)).astype("uint8")
    return truth, JPEG(5, "grey").degrade(truth)


def plain_psnr_b(truth, image, block):
    image = image.astype(float)
    across, within = [], []
    for plane in (image, image.swapaxes(0, 1)):
        for line in range(1, len(plane)):
            (within if line % block else across).extend(((plane[line] - plane[line - 1]) ** 2).ravel())
    height, width, bands = image.shape
    count = bands * (height * max(width / block - 1, 0) + width * max(height / block - 1, 0))
    excess = max(0, np.sum(across) / count - np.sum(within) / (len(across) + len(within) - count)) if across else 0
    blocking = excess * np.log2(block) / np.log2(min(image.shape[:2]))
    return 10 * np.log10(255**2 / (np.mean((truth - image) ** 2) + blocking))


@pytest.mark.parametrize("shape", [(40, 50), (131, 140, 3), (30, 1030), (1040, 20)])
def test_psnr_and_ssim_agree_with_scikit_image(shape):
    truth, image = pair(*shape)
    bands = {"channel_axis": 2 if len(shape) == 3 else None, "use_sample_covariance": False}
    assert psnr(truth, image) == pytest.approx(peak_signal_noise_ratio(truth, image))
    assert ssim(truth, image) == pytest.approx(structural_similarity(truth, image, gaussian_weights=True, **bands))
    assert ssim(truth, image, 7) == pytest.approx(structural_similarity(truth, image, win_size=7, **bands))


@settings(max_examples=25)
@given(st.integers(4, 40), st.integers(4, 1100), st.sampled_from([2, 3, 8, 24, 32]), st.booleans())
def test_psnr_b_follows_its_definition(height, width, block, tall):
    truth, image = pair(*((width, height) if tall else (height, width)), 2)
    assert psnr_b(truth, image, block) == pytest.approx(plain_psnr_b(truth, image, block))


def test_psnr_b_looks_for_blocks_in_the_second_image():
    truth, image = pair(64, 64)
    assert psnr_b(truth, image) < psnr_b(image, truth) - 1


@pytest.mark.parametrize("metric", FUNCTIONS)
def test_a_score_does_not_depend_on_the_bit_depth(metric):
    truth, image = pair(40, 48, 2)
    expected = pytest.approx(metric(truth, image))
    assert metric(truth * np.uint16(257), image * np.uint16(257)) == expected
    assert metric(truth * np.uint16(16), image * np.uint16(16), peak=255 * 16) == expected
    assert metric(truth / 255, image / 255) == expected
    assert metric(truth, image.astype("float16")) == expected


@pytest.mark.parametrize("metric", FUNCTIONS)
def test_masked_samples_do_not_count(metric):
    truth, image = pair(48, 200, 2)
    expected = pytest.approx(metric(truth[:, :136], image[:, :136]))
    mask = np.broadcast_to(np.arange(200)[:, None] < 136, truth.shape)
    spoiled = np.where(mask, image, np.nan)
    assert metric(truth, spoiled, mask=mask) == expected
    assert metric(truth, spoiled, mask=mask[..., 0] * np.uint8(255)) == expected
    assert metric(truth, np.ma.masked_invalid(spoiled)) == expected
    assert metric(np.where(mask, truth, np.nan), image, peak=255) == expected
    assert np.isnan(metric(truth, spoiled))
    assert np.isnan(metric(truth, image, mask=np.zeros((48, 200), bool)))


def test_a_crop_keeps_the_block_grid_of_its_origin():
    truth, image = (array[3:67, 5:69] for array in pair(80, 80))
    scorer = Scorer(truth.shape, 255, origin=(3, 5))
    scorer.update(next(scorer.windows()), truth, image)
    assert scorer.result()["psnr_b"] < psnr_b(truth, image) - 1


def test_equal_images_and_images_smaller_than_the_window():
    truth, image = pair(9, 30)
    assert psnr(truth, truth) == np.inf
    assert np.isnan(ssim(truth, image))
    assert np.isfinite(psnr_b(truth[:1], image[:1]))


def test_windows_may_come_in_any_order():
    truth, image = pair(20, 2100)
    scorer = Scorer(truth.shape, 255)
    for window in reversed(list(scorer.windows())):
        scorer.update(window, truth[window], image[window])
    assert scorer.result() == pytest.approx({metric.__name__: metric(truth, image) for metric in FUNCTIONS})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a: psnr(a, a[:1]), "one shape"),
        (lambda a: psnr(a[0], a[0]), "one shape"),
        (lambda a: psnr(a, a, mask=a[0]), "mask"),
        (lambda a: psnr(a * 1.0, a), "peak"),
        (lambda a: psnr(a.astype(int), a), "peak"),
        (lambda a: psnr(a, a, peak=0), "peak"),
        (lambda a: psnr(a * np.uint16(257), a), "differ in depth"),
        (lambda a: psnr(a / 255, a), "differ in depth"),
        (lambda a: psnr_b(*[np.tile(a, (3, 2, 2))] * 2), "Bands come last"),
        (lambda a: ssim(*[np.tile(a, (1, 2, 2))] * 2), "Bands come last"),
        (lambda a: psnr_b(a, a, block=1), "block"),
        (lambda a: ssim(a, a, block=2.5), "block"),
        (lambda a: luma(a), "three 8-bit"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(OtoError, match=message):
        call(pair(16, 16)[0])


def test_functions_and_codecs_import_neither_keras_nor_numba():
    code = "import sys, oto_tf.metrics, oto_tf.codecs; assert not {'keras', 'numba'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(("name", "quality"), PLAIN_JPEG)
def test_plain_jpeg_gives_the_reference_values(shared, name, quality):
    images = [np.asarray(Image.open(path)) for path in (shared / "data/test" / name).iterdir()]
    greys = [luma(image) if image.ndim == 3 else image for image in images]
    scores = [[metric(grey, JPEG(quality).degrade(grey)) for metric in FUNCTIONS] for grey in greys]
    assert np.all(np.abs(np.mean(scores, axis=0) - PLAIN_JPEG[name, quality]) < (0.01, 0.0005, 0.01))
