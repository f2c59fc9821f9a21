"""A JPEG that no header vouches for is restored only where the pixels bear it out."""

import numpy as np
import pytest
import xarray
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from runs import restored
from scenes import area, gain, gap, read, scene, vrt, write

import oto_tf
from oto_tf import geo
from oto_tf.codecs import JPEG
from oto_tf.codecs.jpeg import MODES
from oto_tf.codecs.jpeg_forensics import find_earlier_jpeg

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
CLEAN = scene(160, 200)


def lazily(pixels, **options):
    return xarray.DataArray(pixels, dims=("y", "x", "band")).oto.restore(**options).values


@given(st.integers(5, 95), st.sampled_from(MODES), st.integers(0, 15), st.integers(0, 15))
def test_a_decoded_jpeg_bears_itself_out_and_clean_pixels_do_not(quality, mode, row, column):
    codec, origin, clean = JPEG(quality, mode), (-row % 8, -column % 8), CLEAN[:96, :96] // 2 + 64
    assert codec.borne_out(codec.degrade(clean)[row:, column:], None, origin) is None
    assert codec.borne_out(clean[row:, column:], None, origin).mean() < 0.02


def test_a_lossless_part_is_left_by_every_interface(tmp_path):
    whole, part = JPEG(40).degrade(CLEAN)[3:, 5:], np.s_[43:112, 61:150]
    pixels = whole.copy()
    pixels[part] = CLEAN[3:, 5:][part]
    result, source = oto_tf.restore(pixels, "jpeg:40"), write(tmp_path / "a.tif", pixels)
    assert gap(result[part], pixels[part]) == 0 < gap(result[:32], pixels[:32])
    assert gap(result[:8], oto_tf.restore(whole, "jpeg:40")[:8]) <= 1
    assert gap(lazily(pixels, codec="jpeg:40", chunk=48), result) <= 1
    assert gap(read(restored(source, codec="jpeg:40", chunk=48)), result) <= 1


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [
        (np.asarray(Image.fromarray(JPEG(75).degrade(CLEAN)).reduce(2)), "not resampled"),
        (CLEAN, "not resampled"),
        (JPEG(90, "444").degrade(CLEAN), "They fit jpeg:90,mode=444"),
    ],
    ids=["coarsened", "clean", "finer"],
)
def test_a_codec_that_the_pixels_contradict_is_refused(pixels, cause, tmp_path):
    source = write(tmp_path / "a.tif", pixels)
    for restore, image in ((oto_tf.restore, pixels), (lazily, pixels), (restored, source)):
        with pytest.raises(oto_tf.OtoError, match=cause):
            restore(image, codec="jpeg:75")


def test_in_a_mosaic_a_source_that_contradicts_the_codec_is_left_unless_all_do(tmp_path):
    files = [write(tmp_path / f"{i}.tif", each) for i, each in enumerate((JPEG(40).degrade(CLEAN[:64]), CLEAN[64:128]))]
    mosaic = vrt(tmp_path / "a.vrt", (128, 200), [(files[0], 0, 0), (files[1], 64, 0)])
    result = read(restored(mosaic, codec="jpeg:40"))
    assert gap(result[64:], CLEAN[64:128]) == 0 < gap(result[:64], read(files[0]))
    with pytest.raises(oto_tf.OtoError, match="contradict"):
        restored(mosaic, codec="jpeg:30")


PARTS = st.tuples(st.sampled_from([None, 20, 50, 75, 85]), st.sampled_from(["420", "444"]), st.integers(0, 7))


@settings(max_examples=5)
@given(parts=st.lists(PARTS, min_size=3, max_size=3))
def test_each_part_of_a_stitched_mosaic_gains_or_is_left(parts, tmp_path_factory):
    clean, stitched = scene(256, 776), []
    for index, (quality, mode, shift) in enumerate(parts):
        piece = clean[:, 256 * index + 8 - shift :][:, : 256 + shift]
        stitched.append((JPEG(quality, mode).degrade(piece) if quality else piece)[:, shift:])
    source = write(tmp_path_factory.mktemp("stitched") / "a.tif", np.hstack(stitched))
    after = read(restored(source))
    for (quality, _, _), *versions in zip(
        parts, np.hsplit(clean[:, 8:], 3), stitched, np.hsplit(after, 3), strict=True
    ):
        assert gain(*versions) > 0.2 if quality else gap(*versions[1:]) == 0
    window = area([(230, 20), (300, 20), (300, 90), (230, 90)])
    assert gap(read(restored(source, aoi=window, chunk=48)), after[20:90, 230:300]) <= 1


@pytest.mark.parametrize("qualities", [(40, 85), (50, 90), (75, 90)], ids=str)
def test_a_coarse_part_that_also_fits_the_finer_steps_gains_as_it_would_alone(qualities, tmp_path):
    clean = np.hsplit(scene(256, 768), 2)
    parts = [JPEG(quality).degrade(half) for quality, half in zip(qualities, clean, strict=True)]
    report = geo.restore(source := write(tmp_path / "a.tif", np.hstack(parts)), tmp_path / "b.tif")
    after = read(report.destination)
    for quality, truth, stored, result in zip(qualities, clean, parts, np.hsplit(after, 2), strict=True):
        assert gain(truth, stored, result) > gain(truth, stored, oto_tf.restore(stored, JPEG(quality))) - 0.1
    assert "parts with other settings" in str(report)
    assert gap(read(restored(source, chunk=80)), after) <= 1


def test_a_jpeg_of_one_quality_is_not_reported_as_mixed(tmp_path):
    report = geo.restore(write(tmp_path / "a.tif", JPEG(80).degrade(scene(256, 768))), tmp_path / "b.tif")
    assert [(each.codec, each.mixed) for each in report.outcomes] == [("jpeg:80,mode=420", False)]


@pytest.mark.parametrize(("first", "second", "crop"), [(30, 95, (0, 0)), (30, 100, (3, 5)), (50, 90, (0, 2))])
def test_a_jpeg_that_was_saved_again_gains_nearly_as_the_first_would(first, second, crop, tmp_path):
    part = np.s_[crop[0] :, crop[1] :]
    once, clean = JPEG(first).degrade(CLEAN)[part], CLEAN[part]
    Image.fromarray(once).save(source := tmp_path / "again.jpg", quality=second, subsampling=0 if second == 100 else 2)
    report = geo.restore(source, tmp_path / "whole.tif")
    after = read(report.destination)
    assert "mode=420 (found in the pixels)" in str(report)
    assert gain(clean, read(source), after) > 0.7 * gain(clean, once, oto_tf.restore(once, JPEG(first)))
    assert gap(read(restored(source, chunk=48)), after) <= 1


def test_a_part_that_was_saved_only_once_keeps_the_headers_tables(tmp_path):
    Image.fromarray(np.hstack([JPEG(30).degrade(CLEAN[:, :192]), CLEAN[:, :64]])).save(tmp_path / "a.jpg", quality=90)
    before, after = read(tmp_path / "a.jpg"), read(restored(tmp_path / "a.jpg"))
    expected = oto_tf.restore(before, "jpeg:90")
    assert gap(after[:, 192:], expected[:, 192:]) <= 1 < gap(after[:, :192], expected[:, :192])


@pytest.mark.parametrize("quality", [50, 75, 90, 100])
def test_a_jpeg_that_was_saved_once_shows_no_earlier_one(quality):
    for clean in (CLEAN, CLEAN // 32 * 32 + 16, CLEAN[:40, :50].repeat(4, 0).repeat(4, 1)):
        assert find_earlier_jpeg([JPEG(quality).degrade(clean)], JPEG(quality)) is None


def test_a_jpeg_is_found_in_lossless_jpeg_2000(tmp_path):
    decoded = JPEG(40).degrade(clean := scene())
    source = write(tmp_path / "in.jp2", decoded, driver="JP2OpenJPEG", quality=100, reversible=True)
    result = geo.restore(source, tmp_path / "out.tif", model="tiny")
    assert "jpeg:40,mode=420 (found in the pixels)" in str(result)
    assert gain(clean, decoded, read(result.destination)) > 0.2


@pytest.mark.parametrize("coded", [False, True], ids=["cut afterwards", "coded with the scene"])
@pytest.mark.parametrize("quality", [30, 75])
def test_a_jpeg_is_found_between_scan_gaps(quality, coded, tmp_path):
    y, x = np.mgrid[:256, :256]
    kept = ((y + x / 7) % 32 > 6)[..., None]
    clean = scene(256, 256) * kept
    decoded = JPEG(quality).degrade(clean) if coded else JPEG(quality).degrade(scene(256, 256)) * kept
    result = geo.restore(write(tmp_path / "gaps.tif", decoded, nodata=0), tmp_path / "out.tif")
    assert f"jpeg:{quality},mode=420" in str(result) and gain(clean, decoded, read(result.destination)) > 0.5
