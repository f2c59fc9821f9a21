import numpy as np
import pytest
import rasterio
import xarray
from rasterio.enums import ColorInterp, MaskFlags
from runs import restored
from scenes import YCBCR, gain, gap, read, scene, vrt, write

import oto_tf
from oto_tf import geo
from oto_tf.codecs import JPEG
from oto_tf.metrics import psnr

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


DISC = np.hypot(*np.ogrid[-60:68, -70:90]) < 55


@pytest.mark.parametrize("internal", [True, False])
def test_a_mask_is_kept_and_what_it_hides_does_not_bleed(internal, tmp_path):
    decoded, results = JPEG(50).degrade(scene()), []
    for hidden, chunk in ((0, None), (255, None), (255, 32)):
        with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=internal):
            source = write(tmp_path / "in.tif", np.where(DISC[..., None], decoded, np.uint8(hidden)), mask=DISC)
        with rasterio.open(restored(source, codec="jpeg:50", chunk=chunk)) as result:
            assert result.mask_flag_enums[0] == [MaskFlags.per_dataset] and len(result.files) == 1
            np.testing.assert_array_equal(result.dataset_mask() > 0, DISC)
            assert (result.read()[:, ~DISC] == hidden).all()
            results.append(result.read()[:, DISC])
    assert gap(results[0], results[1]) == 0 and gap(results[1], results[2]) <= 1


def test_lossy_alpha_is_kept_and_near_infrared_is_not_alpha(tmp_path):
    clean = scene(bands=4)
    source = write(tmp_path / "nir.tif", clean, compress="jpeg", photometric="rgb", alpha="unspecified")
    with rasterio.open(restored(source)) as result:
        assert result.colorinterp[3] == ColorInterp.undefined and result.dataset_mask().all()
        assert psnr(clean[..., 3], result.read(4)) > psnr(clean[..., 3], read(source)[..., 3])
    clean[..., 3] = DISC * 255
    source = write(tmp_path / "alpha.tif", clean, compress="jpeg", photometric="rgb", alpha="yes")
    before, after = read(source), read(restored(source))
    assert len(np.unique(before[..., 3])) > 2
    assert gap(before[..., 3], after[..., 3]) == gap(*(x[before[..., 3] == 0] for x in (before, after))) == 0
    assert gap(before[DISC], after[DISC]) > 0


@pytest.mark.parametrize("nodata", [0, 100, 255])
def test_nodata_neither_grows_nor_shrinks_nor_darkens_the_edge(nodata, tmp_path):
    clean = np.where(DISC[..., None], scene(), np.uint8(nodata))
    source = write(tmp_path / "in.tif", clean, nodata=nodata, **YCBCR)
    before, after = read(source), read(restored(source))
    np.testing.assert_array_equal(before == nodata, after == nodata)
    rim = DISC & (np.hypot(*np.ogrid[-60:68, -70:90]) > 51)
    assert abs(after[rim].mean() - before[rim].mean()) < 1
    assert psnr(clean, after) > psnr(clean, before)


@pytest.mark.parametrize("nodata", [0, 255])
@pytest.mark.parametrize("kind", ["JPEG", "decoded", "mosaic", "array"])
def test_gaps_of_nodata_that_went_through_the_codec_gain_as_if_it_were_not_declared(kind, nodata, tmp_path):
    rows, columns = np.indices((128, 160))
    clean = np.where(((rows + columns // 7) % 33 < 8)[..., None], np.uint8(nodata), scene().clip(1, 254))
    before = read(plain := write(tmp_path / "plain.tif", clean, **YCBCR))
    pixels, options = (clean, YCBCR) if kind in ("JPEG", "mosaic") else (before, {})
    source = write(tmp_path / "in.tif", pixels, nodata=nodata, **options)
    if kind == "mosaic":
        places, marked = [(source, 0, 0), (source, 0, 160)], f"<NoDataValue>{nodata}</NoDataValue>"
        source = vrt(tmp_path / "in.vrt", (128, 320), places, band_extra=marked)
    if kind == "array":
        array = xarray.DataArray(before.transpose(2, 0, 1), dims=("band", "y", "x"), attrs={"_FillValue": nodata})
        after = array.oto.restore(codec="jpeg:75").values.transpose(1, 2, 0)
    else:
        after = read(restored(source, codec="jpeg:75" if kind == "decoded" else None))[:, :160]
    np.testing.assert_array_equal(before == nodata, after == nodata)
    undeclared = read(geo.restore(plain, tmp_path / "undeclared.tif").destination)
    assert gain(clean, before, after) > 0.9 * gain(clean, before, undeclared) > 0.5


def test_a_cut_through_dark_water_that_was_made_after_decoding_is_not_taken_for_a_fringe(tmp_path):
    decoded = JPEG(75).degrade((scene() * [0.05, 0.15, 0.25] + [-3, 10, 15]).clip(0).astype("uint8"))
    assert (decoded == 0).any()
    cut = np.where(DISC[..., None], decoded, np.uint8(0))
    by_nodata = read(restored(write(tmp_path / "in.tif", cut, nodata=0), codec="jpeg:75"))
    assert gap(by_nodata, oto_tf.restore(cut, JPEG(75), valid=cut != 0)) <= 1 < gap(by_nodata, cut)


def test_nan_is_kept(tmp_path):
    pixels = JPEG(50).degrade(scene()).astype("float32")
    pixels[~DISC], pixels[60, 70, 0] = np.nan, np.nan
    after = read(restored(write(tmp_path / "in.tif", pixels, nodata=np.nan), codec="jpeg:50", chunk=32))
    np.testing.assert_array_equal(np.isnan(after), np.isnan(pixels))
    assert np.nanmax(np.abs(after - pixels)) > 1


@pytest.mark.parametrize("level", [0, 255])
def test_a_collar_that_no_mask_declares_stays_flat(level, tmp_path):
    clean = scene()
    clean[:, :70] = level
    source = write(tmp_path / "in.tif", clean, **YCBCR)
    assert (read(restored(source))[:, :56] == level).all()
