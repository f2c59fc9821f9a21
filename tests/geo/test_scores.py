import tracemalloc

import numpy as np
import pytest
from PIL import Image
from rasterio import Affine
from scenes import TRANSFORM, scene, write

from oto_tf import metrics
from oto_tf.codecs import JPEG
from oto_tf.errors import OtoError
from oto_tf.geo.read.sources.folders import find_rasters
from oto_tf.geo.scores import score

TRUTH = scene(48, 1100)
IMAGE = JPEG(20).degrade(TRUTH)


def in_memory(truth, image, **options):
    return pytest.approx({name: getattr(metrics, name)(truth, image, **options) for name in metrics.METRICS})


def test_files_score_as_their_arrays_do(tmp_path):
    Image.fromarray(IMAGE).save(tmp_path / "image.png")
    assert score(write(tmp_path / "truth.tif", TRUTH), tmp_path / "image.png") == in_memory(TRUTH, IMAGE)


def test_alpha_masks_and_is_not_scored_but_near_infrared_is(tmp_path):
    fourth = np.where(np.arange(1100) < 500, 200, 0).astype("uint8") * np.ones((48, 1), "uint8")
    truth, image = np.dstack([TRUTH, fourth]), np.dstack([IMAGE, fourth])
    with_alpha = write(tmp_path / "alpha.tif", truth, photometric="RGB", alpha="YES")
    assert score(with_alpha, write(tmp_path / "rgb.tif", IMAGE)) == in_memory(TRUTH, IMAGE, mask=fourth > 0)
    files = (write(tmp_path / f"{i}.tif", pixels, photometric="MINISBLACK") for i, pixels in enumerate((truth, image)))
    assert score(*files) == in_memory(truth, image)


def test_chosen_bands_keep_their_order_and_the_alpha_mask(tmp_path):
    alpha = np.where(np.arange(1100) < 500, 255, 0).astype("uint8") * np.ones((48, 1), "uint8")
    truth = write(tmp_path / "alpha.tif", np.dstack([TRUTH, alpha]), photometric="RGB", alpha="YES")
    expected = in_memory(TRUTH[..., [2, 0]], IMAGE[..., [2, 0]], mask=alpha > 0)
    assert score(truth, write(tmp_path / "rgb.tif", IMAGE), bands=[3, 1]) == expected


def test_the_peak_follows_the_bit_depth(tmp_path):
    truth, image = TRUTH[..., :1] * np.uint16(16), IMAGE[..., :1] * np.uint16(16)
    files = write(tmp_path / "truth.tif", truth, nbits=12), write(tmp_path / "image.tif", image)
    assert score(*files) == in_memory(truth, image, peak=4095)


def test_floats_need_a_peak_and_nan_does_not_count(tmp_path):
    image = np.where(IMAGE > 200, np.nan, IMAGE).astype("float32")
    files = write(tmp_path / "truth.tif", TRUTH.astype("float32")), write(tmp_path / "image.tif", image)
    assert score(*files, peak=255) == in_memory(TRUTH, IMAGE, mask=IMAGE <= 200)
    with pytest.raises(OtoError, match="peak"):
        score(*files)


def test_a_palette_scores_as_its_colours(tmp_path):
    indexed = Image.fromarray(TRUTH).quantize(40)
    indexed.save(tmp_path / "palette.png")
    expected = in_memory(np.asarray(indexed.convert("RGB")), IMAGE)
    assert score(tmp_path / "palette.png", write(tmp_path / "image.tif", IMAGE)) == expected


def test_a_crop_lines_up_by_its_coordinates(tmp_path):
    inside = np.s_[3:43, 5:205]
    scores = score(
        write(tmp_path / "truth.tif", TRUTH),
        write(tmp_path / "crop.tif", IMAGE[inside], transform=TRANSFORM @ Affine.translation(5, 3)),
    )
    assert scores["psnr"] == pytest.approx(metrics.psnr(TRUTH[inside], IMAGE[inside]))
    assert scores["psnr_b"] < metrics.psnr_b(TRUTH[inside], IMAGE[inside]) - 0.3
    cropped_truth = write(tmp_path / "crop.tif", TRUTH[inside], transform=TRANSFORM @ Affine.translation(5, 3))
    assert score(cropped_truth, write(tmp_path / "image.tif", IMAGE)) == scores


def test_another_spelling_of_the_crs_lines_up(tmp_path):
    files = write(tmp_path / "truth.tif", TRUTH), write(tmp_path / "image.tif", IMAGE, crs="EPSG:26911")
    assert score(*files) == in_memory(TRUTH, IMAGE)


@pytest.mark.parametrize(
    ("pixels", "options", "message"),
    [
        (IMAGE, {"transform": TRANSFORM @ Affine.translation(0.5, 0)}, "same pixel grid"),
        (IMAGE, {"transform": TRANSFORM @ Affine.scale(2)}, "same pixel grid"),
        (IMAGE, {"transform": TRANSFORM @ Affine.translation(0, 48)}, "do not overlap"),
        (IMAGE, {"crs": "EPSG:32612", "transform": TRANSFORM @ Affine.translation(8, 0)}, "same pixel grid"),
        (IMAGE[..., :1], {}, "3 band"),
        (IMAGE * np.uint16(257), {}, "differ in depth"),
        (IMAGE.astype("complex64"), {}, "real numbers"),
    ],
)
def test_rasters_that_do_not_match_are_refused(tmp_path, pixels, options, message):
    with pytest.raises(OtoError, match=message):
        score(write(tmp_path / "truth.tif", TRUTH), write(tmp_path / "image.tif", pixels, **options))


def test_a_damaged_file_is_named(tmp_path):
    truth, cut = write(tmp_path / "truth.tif", TRUTH), tmp_path / "cut.tif"
    for length in (3, 50_000):
        cut.write_bytes(truth.read_bytes()[:length])
        with pytest.raises(OtoError, match=r"cut\.tif"):
            score(truth, cut)


def test_memory_does_not_grow_with_the_raster(tmp_path):
    peaks = []
    for width in (2200, 11000):
        path = write(tmp_path / f"{width}.tif", scene(256, width)[..., :1])
        tracemalloc.start()
        score(path, path)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_a_folder_gives_its_rasters_and_nothing_else(tmp_path):
    for name in ("a.TIF", "a.TIF.ovr", "a.TIF.msk", "sub/b.unusual", ".hidden.tif", ".cache/c.tif"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        write(tmp_path / name, TRUTH[:8, :8])
    for name in ("a.tfw", "a.TIF.aux.xml", "README.md", "damaged.jpg"):
        (tmp_path / name).write_text("text")
    assert find_rasters(tmp_path) == [tmp_path / name for name in ("a.TIF", "damaged.jpg", "sub/b.unusual")]
    assert find_rasters(tmp_path / ".cache") == find_rasters(tmp_path / ".cache/c.tif")
    (tmp_path / "empty").mkdir()
    for name, message in (("empty", "no image"), ("absent", "no such")):
        with pytest.raises(OtoError, match=message):
            find_rasters(tmp_path / name)
