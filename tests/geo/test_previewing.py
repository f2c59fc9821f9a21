import json

import numpy as np
import pytest
import rasterio
from affine import Affine
from scenes import CRS, TRANSFORM, YCBCR, gain, read, scene, vrt, write

from oto_tf import geo
from oto_tf.errors import OtoError
from oto_tf.geo.run import sampling


def soft(height, width, bands=3):
    return scene(height, width, bands) // 2 + 60


@pytest.mark.parametrize(
    ("name", "options"), [("a.tif", YCBCR | {"jpeg_quality": 40}), ("a.jp2", {"driver": "JP2OpenJPEG", "quality": 5})]
)
def test_the_estimates_are_near_what_restoring_gives(name, options, tmp_path):
    source = write(tmp_path / name, clean := soft(256, 520), **options)
    result = geo.preview(source)
    geo.restore(source, tmp_path / "out.tif")
    low, high = result.gain_range
    assert low < gain(clean, read(source), read(tmp_path / "out.tif")) < high < low + 1.5
    assert low < result.estimated_gain < high and result.estimated_gain > 0.1
    assert result.output_bytes == pytest.approx((tmp_path / "out.tif").stat().st_size, rel=0.3)
    assert (result.pixels, result.windows) == (256 * 520, 2)
    assert {"fast", "best"} <= result.seconds.keys()


def test_the_command_prints_json_and_writes_a_page(oto, tmp_path):
    source, page = write(tmp_path / "<a>.tif", soft(70, 90), **YCBCR), tmp_path / "page.html"
    facts = json.loads(oto("preview", source, page, "--json").out)
    assert facts["estimated_gain"] == geo.preview(source).estimated_gain > 0
    assert "&lt;a&gt;.tif" in page.read_text() and "Crop 1, difference" in page.read_text()
    assert "exists" in oto("preview", source, page).err
    assert "dB of PSNR" in oto("preview", source, page, "--overwrite").out
    with pytest.raises(OtoError, match=r"end in \.html"):
        geo.preview(source, source, overwrite=True)


@pytest.mark.parametrize(("nodata", "reason"), [(None, "not lossy"), (7, "empty")])
def test_nothing_to_restore_gains_nothing(nodata, reason, tmp_path):
    source = write(tmp_path / "a.tif", np.full((40, 50, 2), 7, "uint16"), nodata=nodata)
    result = geo.preview(source, tmp_path / "page.html")
    assert (result.estimated_gain, result.gain_range, list(result.seconds)) == (0, (0, 0), ["copy"])
    assert reason in result.summary and reason in (tmp_path / "page.html").read_text()


def test_too_small_an_image_has_no_estimate(oto, tmp_path):
    source = write(tmp_path / "a.tif", soft(9, 16), **YCBCR)
    assert json.loads(oto("preview", source, tmp_path / "page.html", "--json").out)["estimated_gain"] is None


def test_masked_pixels_do_not_count(tmp_path):
    clean, mask = soft(128, 256), np.arange(256) < np.full((128, 1), 128)
    half = geo.preview(write(tmp_path / "half.tif", clean[:, :128], **YCBCR))
    masked = geo.preview(write(tmp_path / "masked.tif", clean, mask, **YCBCR))
    assert masked.estimated_gain == pytest.approx(half.estimated_gain, abs=0.1)


def test_a_folder_and_a_mosaic_are_sampled(tmp_path):
    (folder := tmp_path / "tiles").mkdir()
    places = [TRANSFORM @ Affine.translation(64 * index, 0) for index in range(40)]
    files = [write(folder / f"{i}.tif", soft(64, 64), transform=place, **YCBCR) for i, place in enumerate(places)]
    mosaic = vrt(folder / ".all.vrt", (64, 10**6), [(file, 0, 20_003 * i) for i, file in enumerate(files)])
    alone = geo.preview(files[0])
    for source, overviews in ((folder, 1), (mosaic, 4 / 3), (files, 4 / 3)):
        result = geo.preview(source)
        assert (result.pixels, result.windows) == (pytest.approx(40 * 64 * 64, rel=0.01), sampling.WINDOWS)
        assert result.estimated_gain == pytest.approx(alone.estimated_gain, abs=0.02)
        assert result.output_bytes == pytest.approx(40 * alone.output_bytes * overviews, rel=0.02)
    geo.restore(files[0], tmp_path / "out.tif")
    assert alone.output_bytes == pytest.approx((tmp_path / "out.tif").stat().st_size, rel=0.2)


def test_a_vast_raster_costs_no_more(tmp_path):
    side = 200_000
    options = {"tiled": True, "blockxsize": 1024, "blockysize": 1024, "sparse_ok": True, "bigtiff": "yes"}
    rasterio.open(tmp_path / "a.tif", "w", "GTiff", side, side, 1, CRS, TRANSFORM, "uint8", **options).close()
    result = geo.preview(tmp_path / "a.tif")
    assert (result.pixels, result.windows) == (side**2, sampling.WINDOWS)


@pytest.mark.parametrize("nodata", [None, 0])
def test_the_few_tiles_of_a_sparse_raster_are_found(nodata, tmp_path):
    options = YCBCR | {"tiled": True, "blockxsize": 256, "blockysize": 256, "sparse_ok": True, "nodata": nodata}
    with rasterio.open(tmp_path / "a.tif", "w", "GTiff", 40_000, 40_000, 3, CRS, TRANSFORM, "uint8", **options) as file:
        for at in (512, 25_600):
            file.write(soft(256, 256).transpose(2, 0, 1), window=((at, at + 256), (at, at + 256)))
    alone = geo.preview(write(tmp_path / "alone.tif", soft(256, 256), **YCBCR))
    # The empty tiles are their context, which shifts the estimate a little.
    for source in (tmp_path / "a.tif", vrt(tmp_path / "a.vrt", (40_008, 40_016), [(tmp_path / "a.tif", 8, 16)])):
        result = geo.preview(source)
        assert result.estimated_gain == pytest.approx(alone.estimated_gain, abs=0.2)
        assert result.format_bytes["png"] < 0.05 * result.pixels


def test_neither_a_large_lossless_file_nor_a_damaged_one_hides_the_gain_of_a_folder(tmp_path):
    photos = [write(tmp_path / f"{index}.tif", soft(64, 64), **YCBCR) for index in range(20)]
    write(tmp_path / "heights.tif", np.random.default_rng(0).random((700, 700, 1), "float32"))
    for index in range(5):
        (tmp_path / f"cut{index}.tif").write_bytes(photos[0].read_bytes()[:100])
    result = geo.preview(tmp_path)
    assert result.estimated_gain == pytest.approx(geo.preview(photos[0]).estimated_gain, abs=0.02)
    assert "could not be read" in result.summary and result.pixels == pytest.approx(700**2 + 20 * 64**2, rel=0.15)


@pytest.mark.parametrize(("side", "bands"), [(128, 3), (512, 1), (1024, 3)])
def test_a_vrt_costs_the_pixels_of_its_file_and_has_a_size_of_its_own(side, bands, tmp_path):
    file = write(tmp_path / "a.tif", soft(512, 512), **YCBCR)
    mosaic = vrt(tmp_path / "a.vrt", (side, side), [(file, 0, 0, (1, 2, 3), (side, side))], bands)
    found = sampling.sample(mosaic, "tiny", None)
    assert np.dot(found.weights, [window.box.area for window in found.windows]) == pytest.approx(512**2)
    size = geo.restore(mosaic, tmp_path / "out.tif").destination.stat().st_size
    assert 0.5 < geo.preview(mosaic).output_bytes / size < 3
