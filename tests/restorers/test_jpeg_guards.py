import numpy as np
import pytest
from harm_scenes import draw
from PIL import Image
from scenes import YCBCR, gain, gap, read, scene, write

import oto_tf
from oto_tf import geo
from oto_tf.codecs import JPEG, parse

CLEAN = scene()
LUMA = CLEAN @ np.array([[0.299], [0.587], [0.114]])
GRAIN = np.random.default_rng(0).normal(0, 0.7, CLEAN.shape)
SOFT = np.asarray(Image.fromarray(CLEAN[:32, :40]).resize((160, 128), Image.Resampling.BICUBIC))
SCENES = {
    "plain": CLEAN,
    "grey as colour": LUMA.repeat(3, axis=2),
    "tinted": LUMA * [1, 0.9, 0.7],
    "soft": SOFT,
    "pansharpened": LUMA + (SOFT - SOFT.mean(axis=2, keepdims=True)),
    "dark water": 4 + (CLEAN - CLEAN.mean()) / 30 + GRAIN,
    "snow": 251 + (CLEAN - CLEAN.mean()) / 30 + GRAIN,
    "unrelated bands": np.dstack([CLEAN[..., 0], CLEAN[::-1, :, 1], 255 - CLEAN[..., 2]]),
}
NOTHING_TO_GAIN = {"dark water", "snow"}
# In dB at quality 30. It is a third of what a small model gains, so it holds for new weights and for int8.
LEAST_GAIN = 0.2


def gain_of_plain_scene_beside(guarded):
    """A guard is local, so the rest of the image must still be restored."""
    clean = np.hstack([guarded, CLEAN[..., : guarded.shape[2]]])
    decoded = JPEG(30).degrade(clean)
    restored = oto_tf.restore(decoded, JPEG(30))
    return gain(*(image[:, guarded.shape[1] :] for image in (clean, decoded, restored)))


@pytest.mark.filterwarnings("ignore:The image was left")
@pytest.mark.parametrize("name", SCENES)
def test_no_scene_comes_out_worse(name):
    clean = SCENES[name].round().clip(0, 255).astype("uint8")
    for codec in (JPEG(quality, mode) for quality in (10, 30, 75, 90, 95, 98, 100) for mode in ("420", "444", "rgb")):
        decoded = codec.degrade(clean)
        restored = oto_tf.restore(decoded, codec)
        assert gap(restored, decoded) == 0 or gain(clean, decoded, restored) > -0.1, codec
    if name in NOTHING_TO_GAIN:
        assert gain_of_plain_scene_beside(clean) > LEAST_GAIN
    else:
        decoded = JPEG(30).degrade(clean)
        assert gain(clean, decoded, oto_tf.restore(decoded, JPEG(30))) > LEAST_GAIN


@pytest.mark.parametrize("quality", [5, 30, 75])
@pytest.mark.parametrize("colour", [(0, 0, 0), (255, 255, 255), (128, 128, 128), (255, 0, 255), (40, 90, 160)])
def test_a_collar_of_any_colour_stays_flat(colour, quality):
    clean = CLEAN.copy()
    clean[:, :75] = colour
    decoded = JPEG(quality).degrade(clean)
    restored = oto_tf.restore(decoded, JPEG(quality))
    assert gap(restored[:, :48], decoded[:, :48]) == 0 < gap(restored, decoded)


@pytest.mark.parametrize("size", ["tiny", "fast"])
@pytest.mark.parametrize("spec", ["jpeg:10", "jpeg:75", "jpeg:50,mode=444", "jpeg:75,mode=rgb", "jpeg2000:20"])
def test_grey_beside_colour_is_restored_and_stays_grey(spec, size):
    clean = np.hstack([SCENES["grey as colour"].round().astype("uint8"), CLEAN])
    decoded = parse(spec).degrade(clean)
    grey, before = oto_tf.restore(decoded, spec, size)[:, :64], decoded[:, :64]
    assert gap(grey, before) > 0 and np.ptp(grey, axis=2).max() == np.ptp(before, axis=2).max()


def test_tables_too_fine_to_improve_on_are_left_with_the_reason():
    assert JPEG(96, "444").why_untouched() is None and JPEG(100, "420").why_untouched() is None
    with pytest.warns(UserWarning, match="tables are so fine"):
        assert gap(oto_tf.restore(CLEAN, JPEG(99, "444")), CLEAN) == 0
    decoded = JPEG(90, "444").degrade(CLEAN)
    assert gain(CLEAN, decoded, oto_tf.restore(decoded, JPEG(90, "444"))) > 0


@pytest.mark.parametrize(
    ("values", "quality"),
    [(300 + 2 * LUMA, 75), (8 * np.asarray(Image.fromarray(LUMA[:12, :15, 0]).resize((160, 128)))[..., None], 20)],
    ids=["a narrow range", "very soft"],
)
def test_12_bits_are_scaled_to_what_the_network_knows(values, quality, oto, tmp_path):
    clean = values.clip(0, 4095).round().astype("uint16")
    source = write(tmp_path / "deep.jpg", clean, driver="JPEG", quality=quality)
    assert oto("restore", source, tmp_path / "out.tif").status == 0
    assert gain(clean, read(source), read(tmp_path / "out.tif")) > 0.1


@pytest.mark.parametrize("photometric", ["rgb", "ycbcr"])
def test_12_bits_in_a_tiff_are_restored(photometric, oto, tmp_path):
    clean = 300 + 8 * CLEAN.astype("uint16")
    source = write(tmp_path / "deep.tif", clean, compress="jpeg", nbits=12, jpeg_quality=30, photometric=photometric)
    assert oto("restore", source, tmp_path / "out.tif").status == 0
    assert gain(clean, read(source), read(tmp_path / "out.tif")) > 0.1


@pytest.mark.parametrize("quality", [10, 15])
def test_calm_12_bits_beside_bright_ground_do_not_come_out_worse(quality, tmp_path):
    clean = np.hstack([200 + CLEAN // np.uint16(6), CLEAN * np.uint16(15)]).astype("uint16")
    source = write(tmp_path / "deep.tif", clean, compress="jpeg", nbits=12, jpeg_quality=quality)
    restored = read(geo.restore(source, tmp_path / "out.tif").destination)
    assert gain(*(each[:, :144] for each in (clean, read(source), restored))) > -0.1


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("name", ["hatching", "row crops"])
def test_patterns_of_12_bits_do_not_come_out_worse(name, seed, tmp_path):
    clean = draw(name, [scene(256, 256)], np.random.default_rng(seed))[..., :1] * np.uint16(4)
    source = write(tmp_path / "deep.tif", clean, compress="jpeg", nbits=12, jpeg_quality=20)
    assert gain(clean, read(source), read(geo.restore(source, tmp_path / "out.tif").destination)) > -0.1


@pytest.mark.parametrize("factor", [8, 16])
@pytest.mark.parametrize("bands", [1, 3])
def test_pixels_that_were_enlarged_to_whole_blocks_keep_their_edges(factor, bands):
    clean = CLEAN[: 128 // factor, : 160 // factor, :bands].repeat(factor, 0).repeat(factor, 1)
    for codec in map(JPEG, (10, 30, 75)):
        decoded = codec.degrade(clean)
        restored = oto_tf.restore(decoded, codec)
        assert gap(restored, decoded) == 0 or gain(clean, decoded, restored) > -0.1, codec
    assert gain_of_plain_scene_beside(clean) > LEAST_GAIN


def test_the_guard_for_enlarged_pixels_makes_no_seams(tmp_path):
    clean = CLEAN[:16, :20].repeat(8, 0).repeat(8, 1)
    clean[50:100, 70:120] = CLEAN[:50, :50]
    source = write(tmp_path / "in.tif", clean, **YCBCR | {"jpeg_quality": 30})
    whole, cut = (read(geo.restore(source, tmp_path / f"{side}.tif", chunk=side).destination) for side in (256, 16))
    assert gap(whole, cut) <= 1 < gap(whole, read(source))
