import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import gap, scene

import oto_tf
from oto_tf.codecs import JPEG, parse
from oto_tf.inference.masks import FILL_REACH, fill_masked
from oto_tf.metrics import psnr

CODEC = JPEG(40)


@pytest.mark.parametrize("bands", [1, 2, 3, 5])
def test_every_band_gains(bands):
    clean = scene(96, 101, bands)
    decoded = CODEC.degrade(clean)
    restored = oto_tf.restore(decoded, CODEC)
    assert (restored.shape, restored.dtype) == (clean.shape, clean.dtype)
    assert all(psnr(clean[..., b], restored[..., b]) > psnr(clean[..., b], decoded[..., b]) for b in range(bands))


def test_other_layouts_and_types_give_the_same_pixels():
    decoded = CODEC.degrade(scene(40, 50))
    expected = oto_tf.restore(decoded, CODEC)
    for variant in (np.asfortranarray(decoded), decoded.astype("float64"), decoded.astype("int64"), decoded.tolist()):
        assert gap(oto_tf.restore(variant, CODEC), expected) <= 0.51
    assert oto_tf.restore(decoded[..., 0], CODEC).shape == (40, 50)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x / 255, "not rescaled"),
        (lambda x: x - 128.0, "not rescaled"),
        (lambda x: x.astype("uint16") * 257, "from 0 to 255"),
        (lambda x: x.transpose(2, 0, 1), "Bands come last"),
        (lambda x: x[None], "height, width, bands"),
        (lambda x: x[:0], "height, width, bands"),
    ],
)
def test_an_unexpected_range_or_shape_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        oto_tf.restore(change(scene(32, 32)), CODEC)


def test_one_nan_stays_one_nan():
    decoded = CODEC.degrade(scene(64, 64)).astype("float32")
    whole = oto_tf.restore(decoded, CODEC)
    decoded[5, 5, 1] = np.nan
    restored = oto_tf.restore(decoded, CODEC)
    np.testing.assert_array_equal(np.isnan(restored), np.isnan(decoded))
    assert gap(restored[48:], whole[48:]) < 0.01


def test_masked_values_neither_change_nor_matter():
    decoded, valid = CODEC.degrade(scene(64, 64)), np.tri(64, dtype=bool)
    dark, bright = (np.where(valid[..., None], decoded, np.uint8(value)) for value in (0, 255))
    first = oto_tf.restore(dark, CODEC, valid=valid)
    second = oto_tf.restore(np.ma.array(bright, mask=np.repeat(~valid[..., None], 3, 2)), CODEC)
    np.testing.assert_array_equal(first[valid], second.data[valid])
    assert not first[~valid].any()
    assert (second.data[~valid] == 255).all() and second.mask[~valid].all()


def test_an_array_larger_than_a_chunk_has_no_seams():
    decoded = CODEC.degrade(scene(40, 1100))
    assert gap(oto_tf.restore(decoded, CODEC)[:, 960:], oto_tf.restore(decoded[:, 896:], CODEC)[:, 64:]) <= 1


@given(st.integers(0, 2**32 - 1), st.sampled_from([1, 2]), st.floats(0.001, 0.5))
def test_the_fill_has_a_fixed_reach(seed, masks, share):
    random = np.random.default_rng(seed)
    pixels, valid = random.integers(1, 99, (90, 90, 2)), random.random((90, 90, masks)) < share**2
    filled, window = fill_masked(pixels, valid, -1), np.s_[3:88, 5:86]
    inner = np.s_[FILL_REACH:-FILL_REACH, FILL_REACH:-FILL_REACH]
    np.testing.assert_array_equal(fill_masked(pixels[window], valid[window], -1)[inner], filled[window][inner])
    np.testing.assert_array_equal(fill_masked(pixels * valid, valid, -1), filled)
    np.testing.assert_array_equal(filled * valid, pixels * valid)


@given(st.text("jpeg20:,=mod4 -.nif", max_size=20))
def test_a_spec_parses_or_says_why(text):
    try:
        codec = parse(f"jpeg{text}")
    except oto_tf.OtoError as error:
        assert "Received" in str(error)
    else:
        assert parse(str(codec)) == codec


def test_mixing_up_the_doors_names_the_right_one(tmp_path):
    with pytest.raises(oto_tf.OtoError, match=r"geo\.restore"):
        oto_tf.restore("ortho.tif", "clean.tif")
    with pytest.raises(oto_tf.OtoError, match="one path or URL"):
        oto_tf.geo.restore(["a.tif", "b.tif"], tmp_path / "out.tif", mosaic=False)
    with pytest.raises(oto_tf.OtoError, match="dict of pixels, tables, mode"):
        oto_tf.load("jpeg-fast")(np.zeros((1, 8, 8, 3)))


@pytest.mark.parametrize("corner", [(0, 0), (3, 0), (0, 5), (3, 6)])
def test_a_given_jpeg_is_restored_on_its_own_grid_by_arrays_and_the_layer(corner):
    whole = JPEG(30).degrade(scene(200, 200))
    cropped, inner = whole[corner[0] :, corner[1] :], np.s_[48:, 48:]
    expected = oto_tf.restore(whole, "jpeg:30")[corner[0] :, corner[1] :]
    assert gap(oto_tf.restore(cropped, "jpeg:30")[inner], expected[inner]) <= 1
    by_layer = [oto_tf.layers.Restore("jpeg:30", samples=each)(each[None])[0] for each in (cropped, whole)]
    assert gap(np.asarray(by_layer[0])[inner], np.asarray(by_layer[1])[corner[0] :, corner[1] :][inner]) < 0.01
