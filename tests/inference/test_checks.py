from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scenes import YCBCR, gain, gap, read, scene, vrt, write

import oto_tf
from oto_tf import geo
from oto_tf.codecs import JPEG, JPEG2000, SPIHT
from oto_tf.codecs.cells import CELL, Cells
from oto_tf.geometry import Box
from oto_tf.inference.checks import Checks
from oto_tf.inference.restoration import Restoration


def restoration(codec, pixels, run, origin=(0, 0), masked=False):
    """With a model that is only a function of the pixels."""
    card = SimpleNamespace(alignment=8, halo=8, kind=codec.kind, provenance={})

    def only_wanted(images, _, wanted):
        result, whole = np.zeros_like(images), Box.of_shape(images.shape[1:])
        inside = np.s_[:, *(wanted or whole).within(whole)]
        result[inside] = run(images)[inside]
        return result

    model = SimpleNamespace(card=card, engine=lambda: SimpleNamespace(run=only_wanted))
    return Restoration(
        codec.measure([pixels[origin[0] :, origin[1] :]]), model, Box.of_shape(pixels.shape), origin, masked
    )


def wild(images):
    return images // 64 * 64


@st.composite
def boxes(draw, height, width):
    top, left = draw(st.integers(0, height - 1)), draw(st.integers(0, width - 1))
    return Box(top, left, draw(st.integers(top + 1, height)), draw(st.integers(left + 1, width)))


@given(st.integers(1, 300), st.integers(1, 300), st.tuples(*[st.integers(-70, 70)] * 2), st.data())
def test_a_cell_has_one_window_inside_the_image(height, width, origin, data):
    extent, places = Box(0, 0, height, width), np.arange(height * width).reshape(height, width)
    part, whole = (Cells(box, extent, origin, 8) for box in (data.draw(boxes(height, width)), extent))
    assert part.around & extent == part.around == part.around & part.box.grown(CELL + 8)
    everywhere = {whole[index]: window for index, window in enumerate(whole.windows(places, extent))}
    for index, window in enumerate(part.windows(places[part.around.within(extent)], part.around)):
        np.testing.assert_array_equal(window, everywhere[part[index]])
        if min(height, width) >= 8:
            assert not (np.subtract(divmod(window[0, 0], width), origin) % 8).any()


@pytest.mark.parametrize("masked", [False, True])
@settings(max_examples=15)
@given(box=boxes(147, 203))
def test_any_box_gives_the_result_of_the_whole(masked, box):
    pixels = np.hstack([JPEG2000(20).degrade(scene(152, 104)), scene(152, 104)])[5:, 5:]
    valid = np.random.default_rng(0).random((147, 203, 1)) > 0.002 if masked else None
    each = restoration(JPEG2000().measure([pixels[3:, 3:99]]), pixels, wild, (3, 3), masked)
    needed = each.needed(box).within(each.extent)
    whole = each.restore(each.extent, pixels, valid)
    assert gap(whole[:, :64], pixels[:, :64]) > 0 == gap(whole[:, 131:], pixels[:, 131:])
    assert (
        gap(each.restore(box, pixels[needed], valid[needed] if masked else None), whole[box.within(each.extent)]) <= 1
    )


def rows():
    y, x = np.mgrid[:128, :128]
    wave = 20 * np.sin(2 * np.pi * (x + 0.3 * y) / 2.6) + np.random.default_rng(0).normal(0, 3, x.shape)
    return (wave[..., None] + [95, 105, 100]).round().astype("uint8")


def packed_heights():
    y, x = np.mgrid[:128, :128]
    heights = 9000 + 20 * np.sin(x / 29 + np.cos(y / 17)) + np.random.default_rng(0).normal(0, 0.02, x.shape).cumsum(0)
    return np.dstack([heights // 256, heights % 256, heights % 1 * 256]).astype("uint8")


def scan_gaps():
    y, x = np.mgrid[:128, :128]
    return np.where(((y + x // 8) % 16 < 3)[..., None], 0, scene(128, 128) // 8 + 110).astype("uint8")


def grid_lines():
    y, x = np.mgrid[:128, :128]
    return np.dstack([255 * ((x % 23 != 11) & (y % 50 != 7))] * 3).astype("uint8")


def colour_ramp():
    y, x = np.mgrid[:128, :128]
    return (np.multiply.outer(x + y / 8, [0.5, -0.9, 0.7]) + np.array([10, 250, 20])).round().astype("uint8")


@pytest.mark.parametrize("size", ["tiny", "fast"])
@pytest.mark.parametrize("codec", [JPEG(85), JPEG(92, "444")], ids=str)
def test_a_ramp_that_is_stored_to_within_rounding_does_not_come_out_worse(codec, size):
    decoded = codec.degrade(clean := colour_ramp())
    assert gain(clean, decoded, oto_tf.restore(decoded, codec, size)) > -0.1


@pytest.mark.parametrize("codec", [JPEG(75), JPEG(75, "rgb"), JPEG2000(7), JPEG2000(40)], ids=str)
@pytest.mark.parametrize("make", [rows, packed_heights, scan_gaps, grid_lines])
@pytest.mark.filterwarnings("ignore:The image was left")
def test_what_is_unlike_a_photograph_does_not_come_out_worse(make, codec):
    decoded = codec.degrade(clean := make())
    assert gain(clean, decoded, oto_tf.restore(decoded, codec)) > -0.1


@pytest.mark.parametrize("codec", [JPEG(50, "grey"), SPIHT(8)], ids=str)
@pytest.mark.parametrize("period", [2.0, 2.2, 2.7, 4.0, 5.3])
def test_rows_along_the_grid_that_pass_the_back_test_do_not_come_out_worse(period, codec):
    wave = 12 * np.cos(2 * np.pi * np.arange(128) / period) + np.random.default_rng(0).normal(0, 2, (128, 128))
    decoded = codec.degrade(clean := (wave + 110).round().astype("uint8")[..., None])
    assert gain(clean, decoded, oto_tf.restore(decoded, codec)) > -0.1


@pytest.mark.parametrize("codec", [JPEG(50), JPEG(50, "rgb"), JPEG2000(10), SPIHT(16)], ids=str)
@pytest.mark.parametrize("shape", [(40, 150), (150, 40), (63, 64)], ids=str)
def test_an_image_that_is_thinner_than_a_cell_gains(shape, codec):
    decoded = codec.degrade(clean := scene(*shape))
    assert gain(clean, decoded, oto_tf.restore(decoded, codec)) > 0


def test_a_road_along_the_grid_still_gains():
    clean = scene(128, 128) // 6 + 90
    clean[:, 20:33] = clean[:, 84:97] = 190
    decoded = JPEG(50).degrade(clean)
    assert gain(clean, decoded, oto_tf.restore(decoded, JPEG(50))) > 0.5


def false_colour():
    """Fields that are bright in one band and dark in the others, as vegetation is in colour infrared."""
    rng = np.random.default_rng(0)
    nearest = np.square(np.dstack(np.mgrid[:128, :128])[:, :, None] - rng.uniform(0, 128, (200, 2))).sum(3).argmin(2)
    fields = rng.uniform(-70, 70, (200, 1))[nearest]
    return (scene(128, 128) / 3 + 85 + fields * [1, -0.8, -0.6]).round().astype("uint8")


def stretched():
    low, high = np.percentile(pixels := scene(128, 128), (10, 85))
    return np.interp(pixels, (low, high), (0, 255)).round().astype("uint8")


@pytest.mark.parametrize("codec", [JPEG(75), JPEG(30)], ids=str)
@pytest.mark.parametrize("make", [false_colour, stretched])
def test_false_colour_and_stretched_imagery_keep_their_gain(make, codec, monkeypatch):
    decoded = codec.degrade(clean := make())
    checked = gain(clean, decoded, oto_tf.restore(decoded, codec))
    monkeypatch.setattr(Checks, "apply", lambda *_: None)
    assert checked > 0.85 * gain(clean, decoded, oto_tf.restore(decoded, codec)) > 0.3


@pytest.mark.parametrize("size", ["tiny", "fast"])
def test_packed_heights_of_flat_land_do_not_come_out_worse(size):
    y, x = np.mgrid[:128, :128]
    heights = np.rint(101_050 + 60 * np.sin(x / 41 + np.cos(y / 31)) + np.random.default_rng(0).normal(0, 1, x.shape))
    clean = (heights[..., None] // [65536, 256, 1] % 256).astype("uint8")
    decoded = JPEG(75, "rgb").degrade(clean)
    assert gain(clean, decoded, oto_tf.restore(decoded, JPEG(75, "rgb"), size)) > -0.1


@pytest.mark.parametrize("period", [2.3, 2.9, 3.4])
@pytest.mark.filterwarnings("ignore:The image was left")
def test_faint_rows_that_the_codec_turned_into_others_do_not_come_out_worse(period):
    y, x = np.mgrid[:256, :256]
    wave = 5 * np.sin(2 * np.pi * (x + 0.2 * y) / period) + np.random.default_rng(0).normal(0, 1, x.shape)
    decoded = JPEG2000(60).degrade(clean := (wave[..., None] + [95, 105, 130]).round().astype("uint8"))
    assert gain(clean, decoded, oto_tf.restore(decoded, JPEG2000())) > -0.1


def test_calm_water_gains_beside_a_mask_as_it_does_without():
    clean = (scene(192, 192) * [0.05, 0.07, 0.1] + [15, 50, 90]).round().astype("uint8")
    decoded, valid = JPEG(75).degrade(clean), np.indices((192, 192))[1] % 96 < 43
    masked, plain = (oto_tf.restore(decoded, JPEG(75), valid=each)[valid] for each in (valid, None))
    assert gain(clean[valid], decoded[valid], masked) > gain(clean[valid], decoded[valid], plain) - 0.1


@pytest.mark.parametrize("side", [128, 100, 78])
def test_a_sliver_that_a_mask_leaves_keeps_its_pixels(side):
    pixels, (y, x) = JPEG(50).degrade(scene(side, side)), np.mgrid[:side, :side]
    each = restoration(JPEG(50), pixels, lambda images: images ^ 1, masked=True)
    changed = each.restore(each.extent, pixels, (x + y < 138)[..., None]) != pixels
    assert changed[:64, 64:].any() and not changed[64:, 64:].any()


def test_masked_lines_do_not_pass_for_smoothness():
    pixels, valid = JPEG(50).degrade(scene(128, 128)), np.ones((128, 128, 1), bool)
    valid[np.arange(128) % 64 % 17 == 5] = valid[:, np.arange(128) % 64 % 17 == 5] = False
    each = restoration(JPEG(50), pixels, lambda images: images ^ 1, masked=True)
    assert (each.restore(each.extent, pixels, valid) != pixels)[valid[..., 0]].all()


FALLING = np.rint(30 * 0.8 ** np.indices((8, 8)).sum(axis=0))


@pytest.mark.parametrize("mode", ["444", "rgb", "grey"])
@pytest.mark.parametrize("tables", [[[30] * 64, [1] * 64], FALLING], ids=["fine chroma", "falling"])
@pytest.mark.parametrize("height", [128, 63])
def test_unusual_tables_do_no_harm(height, tables, mode):
    codec, clean = JPEG(mode=mode, tables=tables), scene(height, 128) // 2
    assert gain(clean, codec.degrade(clean), oto_tf.restore(codec.degrade(clean), codec)) > -0.1


@pytest.mark.parametrize("masked", [False, True])
@settings(max_examples=15)
@given(box=boxes(128, 250))
def test_a_failing_model_is_held_back_in_the_same_cells_for_any_box(masked, box):
    pixels = JPEG(75).degrade(np.hstack([scene(128, 128) // 2, rows()[:, :122]]))
    valid = np.random.default_rng(0).random((128, 250, 1)) > 0.01 if masked else None
    each = restoration(JPEG(75), pixels, wild, masked=masked)
    needed, whole = each.needed(box).within(each.extent), each.restore(each.extent, pixels, valid)
    assert gap(whole[:, :128], pixels[:, :128]) > 50 and gap(whole[:, 128:], pixels[:, 128:]) == 0
    part = each.restore(box, pixels[needed], valid[needed] if masked else None)
    assert gap(part, whole[box.within(each.extent)]) == 0


@pytest.mark.parametrize(("name", "options"), [("a.tif", YCBCR), ("a.jp2", {"driver": "JP2OpenJPEG", "quality": 8})])
def test_chunks_of_a_checked_mosaic_agree(name, options, tmp_path):
    file = write(tmp_path / name, np.hstack([rows()[:100, :50], scan_gaps()[:100, :60], scene(100, 40)]), **options)
    mosaic = vrt(tmp_path / "a.vrt", (200, 300), [(file, top, left) for top in (0, 100) for left in (0, 150)])
    small, large = (read(geo.restore(mosaic, tmp_path / f"{side}.tif", chunk=side).destination) for side in (80, 512))
    assert gap(small, large) <= 1 <= gap(large, read(mosaic))


def test_twelve_bits_are_compressed_again_as_coarsely():
    pixels = scene(64, 64, 1) * np.uint16(16)
    codec = JPEG(10, "grey", bits=12).measure([pixels])
    again = codec.compress_again(codec.passes(1, pixels.dtype)[0], pixels[None])[0]
    assert again.dtype == pixels.dtype and 30 < (again - pixels.astype(float)).std() < 200


def test_no_model_strays_far_from_what_the_file_stored():
    pixels = JPEG2000(psnr=40).degrade(scene(128, 128, 1))
    noise = np.random.default_rng(0).integers(0, 256, pixels.shape, "uint8")
    each = restoration(JPEG2000(), pixels, lambda images: np.resize(noise, images.shape))
    change = each.restore(each.extent, pixels) - pixels.astype(float)
    assert np.sqrt(np.square(change).mean()) < 1.1 * each.codec.losses[0].gap < 15


def test_a_back_test_with_steps_past_baseline_prints_nothing(capfd):
    codec = JPEG(mode="grey", tables=[300] * 64)
    assert codec.compress_again(codec.passes(1, np.dtype("uint8"))[0], scene(16, 16, 1)[None]).shape == (1, 16, 16, 1)
    assert capfd.readouterr().err == ""


def kept_tint(pixels, valid=None):
    """How much is left of 20 levels that a model adds to blue."""
    each = restoration(JPEG(75), pixels, lambda images: images + np.array([0, 0, 20], "uint8"), masked=True)
    change = each.restore(each.extent, pixels, valid) - pixels.astype(float)
    return np.median((change[..., 2] - change[..., 1])[... if valid is None else valid[..., 0]])


def test_oversampled_imagery_gets_less_of_the_correction_to_its_colours():
    sharp = scene(128, 128) // 4 * 3
    soft = np.asarray(Image.fromarray(sharp[:43, :43]).resize((128, 128), Image.Resampling.BICUBIC))
    assert kept_tint(sharp) == 20 and 10 < kept_tint(soft) < 15


@pytest.mark.parametrize("valid", [None, np.indices((128, 128, 1))[1] % 64 < 40], ids=["whole", "masked"])
def test_calm_water_that_is_bluer_where_it_is_brighter_keeps_its_colours(valid):
    grey = scene(128, 128).mean(axis=2, keepdims=True)
    water, land = ((grey * slopes + 30).round().astype("uint8") for slopes in ([0.05, 0.1, 0.2], [0.2, 0.15, 0.1]))
    assert kept_tint(water, valid) == 0 and kept_tint(land, valid) == 20


@pytest.mark.parametrize("step", [5, 8, 16])
def test_only_the_busy_cells_of_a_flat_table_are_back_tested(step):
    busy = (scene(64, 64) // 2 + np.random.default_rng(0).integers(0, 60, (64, 64, 1))).astype("uint8")
    pixels = np.hstack([busy, scene(64, 64) // 4])
    for codec, tested in ((JPEG(tables=[step] * 64), True), (JPEG(90), False)):
        each = restoration(codec, decoded := codec.degrade(pixels), wild)
        result = each.restore(each.extent, decoded)
        assert (gap(result[:, :64], decoded[:, :64]) == 0) == tested and gap(result[:, 64:], decoded[:, 64:]) > 0
