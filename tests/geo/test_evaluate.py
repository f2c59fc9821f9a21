import json

import numpy as np
import pytest
from PIL import Image
from scenes import YCBCR, scene, write

import oto_tf
from oto_tf import metrics
from oto_tf.codecs import JPEG, SPIHT
from oto_tf.errors import OtoError
from oto_tf.geo.evaluate import evaluate


def by_hand(truth, codec, model="fast", **options):
    degraded = codec.degrade(truth)
    valid = options.get("mask")
    images = degraded, oto_tf.restore(degraded, codec, model, valid=valid)
    scores = ({name: getattr(metrics, name)(truth, image, **options) for name in metrics.METRICS} for image in images)
    return [pytest.approx(score, abs=1e-3) for score in scores]


@pytest.fixture
def folder(tmp_path):
    Image.fromarray(scene(64, 80)).save(tmp_path / "[red]colour.webp", lossless=True)
    write(tmp_path / "infrared.tif", scene(48, 48, 4), photometric="MINISBLACK")
    Image.fromarray(np.full((8, 8), 128, "uint8")).save(tmp_path / "flat.png")
    (tmp_path / "notes.txt").write_text("not an image")
    return tmp_path


def test_json_has_each_image_the_mean_and_the_worst(oto, folder):
    report = json.loads(oto("evaluate", folder, "--codec", "jpeg:30", "--json").out, parse_constant=pytest.fail)
    colour, flat, infrared = report["images"]
    assert [colour["before"], colour["after"]] == by_hand(scene(64, 80), JPEG(30))
    assert flat["before"] == {"psnr": None, "ssim": None, "psnr_b": None}
    assert report["worst"] == flat
    assert report["mean"]["gain"]["psnr"] == pytest.approx((colour["gain"]["psnr"] + infrared["gain"]["psnr"]) / 2)
    assert report["mean"]["gain"]["psnr"] > 0.5


def test_the_table_is_whole(oto, folder):
    lines = oto("evaluate", folder, "--codec", "jpeg:30", "--bands", "1").out.splitlines()
    colour = evaluate(folder / "[red]colour.webp", "jpeg:30", bands=[1]).mean
    assert lines[0].split() == ["PSNR", "SSIM", "PSNR-B"]
    assert lines[3].split() == ["[red]colour.webp", *(cell for name in metrics.METRICS for cell in colour.cells(name))]
    assert lines[-2].startswith("mean of 3")
    assert lines[-1].startswith("worst: flat.png")


def test_luma_follows_the_paper(tmp_path):
    path, grey = write(tmp_path / "a.tif", scene(64, 96)), metrics.luma(scene(64, 96))
    image = evaluate(path, "jpeg:10", luma=True).images[0]
    assert [image.before, image.after] == by_hand(grey, JPEG(10))
    before = evaluate(path, "spiht:16", oto_tf.OTO("C", width=2), luma=True).images[0].before
    degraded = SPIHT(16).degrade(grey)
    assert before["ssim"] == pytest.approx(metrics.ssim(grey, degraded, block=32))
    assert before["psnr_b"] == pytest.approx(metrics.psnr_b(grey, degraded, block=32))


@pytest.mark.parametrize("shape", [(24, 4200), (2300, 24)])
def test_a_large_image_scores_in_pieces_as_it_does_whole(tmp_path, shape):
    image = evaluate(write(tmp_path / "a.tif", scene(*shape)), "jpeg:30").images[0]
    assert [image.before, image.after] == by_hand(scene(*shape), JPEG(30))


def test_nodata_does_not_count(tmp_path):
    truth = scene(64, 64, 1)
    truth[:20] = 0
    image = evaluate(write(tmp_path / "a.tif", truth, nodata=0), "jpeg:30").images[0]
    assert [image.before, image.after] == by_hand(truth, JPEG(30), mask=truth > 0)


def test_an_image_left_as_it_is_gets_one_line(oto, tmp_path):
    result = oto("evaluate", write(tmp_path / "a.tif", scene(16, 2100)), "--codec", "jpeg:100,mode=444", "--json")
    (line,) = result.err.splitlines()
    assert line.startswith("a.tif: The image was left as it is, because")
    assert json.loads(result.out)["mean"]["gain"]["psnr"] == 0


@pytest.mark.parametrize(
    ("name", "pixels", "profile", "sign"),
    [
        ("a.tif", scene(), YCBCR, "stored as JPEG"),
        ("a.jpg", scene(), {"driver": "JPEG"}, "stored as JPEG"),
        ("a.gpkg", scene(256, 256), {"driver": "GPKG", "tile_format": "JPEG"}, "stored as JPEG"),
        ("a.tif", scene(), {"compress": "lerc", "max_z_error": 2}, "stored with loss"),
        ("a.jp2", scene(), {"driver": "JP2OpenJPEG", "quality": 10}, "stored with loss"),
        ("a.webp", scene(), {"driver": "WEBP"}, "stored with loss"),
        ("a.tif", JPEG(60).degrade(scene()), {}, "once JPEG of quality 60"),
    ],
)
def test_a_truth_that_is_not_clean_is_pointed_out(oto, tmp_path, name, pixels, profile, sign):
    path = write(tmp_path / name, pixels, **profile)
    assert f"{name} is no clean original ({sign})" in oto("evaluate", path, "--codec", "jpeg:75").err
    with pytest.warns(UserWarning, match=sign):
        oto("compare", path, path, tmp_path / "page.html", "--truth", path)


def test_lossless_jpeg2000_is_clean(oto, tmp_path):
    path = write(tmp_path / "a.jp2", scene(), driver="JP2OpenJPEG", quality=100, reversible=True)
    assert oto("evaluate", path, "--codec", "jpeg:75").err == ""


def test_an_image_that_the_codec_cannot_take_is_named(tmp_path):
    write(tmp_path / "deep.tif", scene(16, 16).astype("uint16"))
    with pytest.raises(OtoError, match=r"deep\.tif.*8-bit"):
        evaluate(tmp_path, "jpeg:30")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--codec", "jpeg"], "one JPEG quality"),
        (["--codec", "jpeg:30", "--bands", "red"], "1,2,3"),
        (["--codec", "jpeg:30", "--bands", "9"], "3 band"),
        (["--codec", "jpeg:30", "--model", "jpeg2000-fast"], "restores jpeg2000"),
    ],
)
def test_a_mistake_is_named(oto, folder, options, message):
    result = oto("evaluate", folder, *options)
    assert message in result.err
    assert (result.status, result.out) == (1, "")


def test_compare_from_the_command_line(oto, folder):
    before = write(folder / "before.tif", JPEG(30).degrade(scene(64, 80)))
    after, truth = write(folder / "after.tif", scene(64, 80) ^ 1), folder / "[red]colour.webp"
    assert "48.13 after, a gain of +" in oto("compare", before, after, folder / "page.html", "--truth", truth).err
    assert "PSNR-B" in (folder / "page.html").read_text()
