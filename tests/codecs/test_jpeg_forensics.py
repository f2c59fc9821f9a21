from importlib.resources import files

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from libjpeg9 import libjpeg9
from PIL import Image
from scenes import YCBCR, gain, read, scene, write

import oto_tf
from oto_tf.codecs import JPEG, JPEG2000
from oto_tf.codecs.jpeg import MODES
from oto_tf.codecs.jpeg_forensics import find_jpeg
from oto_tf.codecs.jpeg_search import HIGHEST_QUALITY
from oto_tf.metrics import psnr

CLEAN = scene(192, 192)
DECODED = JPEG(75).degrade(CLEAN)
NOISE = np.random.default_rng(0).integers(0, 256, CLEAN.shape, "uint8")


def resized(pixels, side, how):
    return np.asarray(Image.fromarray(pixels).resize((side, side), how))


@given(
    quality=st.integers(20, HIGHEST_QUALITY),
    mode=st.sampled_from(MODES),
    row=st.integers(0, 15),
    col=st.integers(0, 15),
    extra_band=st.booleans(),
)
def test_a_cropped_jpeg_is_found(quality, mode, row, col, extra_band):
    decoded = JPEG(quality, mode).degrade(scene(192, 192, (1 if mode == "grey" else 3) + extra_band))
    codec, origin = find_jpeg([decoded[row:, col:]])
    assert (codec.mode, origin) == (mode, (-row % 8, -col % 8))
    # Neighbouring qualities can differ only in steps that no coefficient reaches.
    assert codec.quality in (quality, quality + 1)


@pytest.mark.parametrize(("factor", "quality"), [(1, 50), (1, 75), (2, 90), (4, 75)])
def test_a_given_codec_finds_the_grid_that_detection_finds(factor, quality):
    codec = JPEG(quality)
    sample = read(files("oto_tf.geo") / "assets" / "sample.tif")[100:400, :300]
    decoded = codec.degrade(sample.repeat(factor, 0).repeat(factor, 1)[:300, :300])
    for row, col in (0, 0), (0, 1), (0, 4), (4, 0), (4, 4), (2, 4):
        crop = decoded[row : row + 256, col : col + 256]
        assert codec.find_origin([crop]) == find_jpeg([crop])[1] == (-row % 8, -col % 8)


@pytest.mark.parametrize(("options", "mode"), [(YCBCR, "420"), (YCBCR | {"photometric": "rgb"}, "rgb")])
def test_gdals_decoder_is_recognised(options, mode, tmp_path):
    decoded = read(write(tmp_path / "a.tif", CLEAN, **options))[5:, 11:]
    assert find_jpeg([decoded[:96, :96], decoded[96:, 96:]]) == (JPEG(75, mode), (3, 5))


@pytest.mark.parametrize("quality", [30, 75])
def test_what_libjpeg_9_decoded_is_recognised_and_gains_as_much(quality):
    codec, decoded = libjpeg9(CLEAN, quality)
    assert find_jpeg([decoded[5:, 11:]]) == (JPEG(quality), (3, 5))
    ours, theirs = (gain(CLEAN, each, oto_tf.restore(each, JPEG(quality))) for each in (codec.degrade(CLEAN), decoded))
    assert theirs > 0.75 * ours > 0


NOT_BEYOND_DOUBT = {
    "clean": CLEAN,
    "noise": NOISE,
    "flat": np.full_like(CLEAN, 90),
    "posterised": CLEAN // 32 * 32 + 16,
    "map": (NOISE[:16, :16] // 64 * 48 + 40).repeat(12, axis=0).repeat(12, axis=1),
    "repeating": np.tile(DECODED[:8, :8], (24, 24, 1)),
    "clean, 8 times nearest": resized(CLEAN[:24, :24], 192, Image.Resampling.NEAREST),
    "twice nearest": resized(DECODED, 384, Image.Resampling.NEAREST),
    "twice bicubic": resized(DECODED, 384, Image.Resampling.BICUBIC),
    "halved": resized(DECODED, 96, Image.Resampling.BOX),
    "barely resampled": resized(DECODED, 193, Image.Resampling.BILINEAR),
    "stretched": (DECODED * 0.8).astype("uint8"),
    "very high quality": JPEG(97).degrade(CLEAN),
    "custom tables": JPEG(tables=[20] * 64).degrade(CLEAN),
    "JPEG 2000": JPEG2000(20).degrade(CLEAN),
    "half clean": np.vstack([DECODED[:96], CLEAN[96:]]),
    "two grids": np.vstack([DECODED[:96], DECODED[91:187]]),
    "a clean band added": np.dstack([DECODED, CLEAN[..., 0]]),
    "tiny": DECODED[:20, :20],
    "16 bits": DECODED.astype("uint16"),
}


@pytest.mark.parametrize("name", NOT_BEYOND_DOUBT)
def test_anything_else_is_not_taken_for_a_jpeg(name):
    assert find_jpeg([NOT_BEYOND_DOUBT[name]]) is None


@pytest.mark.parametrize("quality", [10, 75, 85, 90, HIGHEST_QUALITY])
def test_restored_pixels_are_not_found_again(quality):
    assert find_jpeg([oto_tf.restore(JPEG(quality).degrade(CLEAN), JPEG(quality))]) is None


@settings(max_examples=30)
@given(shapes=st.lists(st.tuples(st.integers(0, 100), st.integers(0, 100)), max_size=3), bands=st.integers(1, 5))
def test_windows_of_any_shape_are_taken(shapes, bands):
    assert find_jpeg([scene(100, 100, bands)[:rows, :cols] for rows, cols in shapes]) is None


@pytest.mark.parametrize("quality", [50, 75])
@pytest.mark.parametrize("dimming", [6, 10])
def test_a_dark_scene_is_not_named_one_quality_off(quality, dimming):
    assert find_jpeg([JPEG(quality).degrade(scene(256, 256) // dimming + 5)])[0] == JPEG(quality)


def test_a_cropped_copy_gains_as_much_as_its_original(oto, tmp_path):
    original = write(tmp_path / "original.tif", CLEAN, **YCBCR)
    crop = np.s_[5:, 11:]
    copy = write(tmp_path / "copy.tif", read(original)[crop])
    for source in (original, copy):
        assert oto("restore", source, tmp_path / f"{source.stem}-out.tif").status == 0
    whole, cropped = read(tmp_path / "original-out.tif")[crop], read(tmp_path / "copy-out.tif")
    assert psnr(CLEAN[crop], cropped) > max(psnr(CLEAN[crop], whole) - 0.2, psnr(CLEAN[crop], read(copy)) + 0.2)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_no_clean_test_image_is_taken_for_a_jpeg(shared):
    paths = [path for name in ("aerial", "live1", "classic5") for path in (shared / "data/test" / name).iterdir()]
    assert len(paths) > 50 and [path.name for path in paths if find_jpeg([read(path)])] == []
