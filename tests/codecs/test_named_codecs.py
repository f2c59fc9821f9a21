"""A codec that the user names is checked against the pixels."""

from itertools import permutations

import numpy as np
import pytest
from scenes import gain, gap, scene

import oto_tf
from oto_tf.codecs import JPEG, SPIHT
from oto_tf.errors import ContradictedCodecError

COLOURFUL = np.dstack([np.roll(scene(bands=1), 2 * band, axis=1) for band in range(3)]) // 2 + 60


@pytest.mark.parametrize(("true", "named"), list(permutations(["420", "422", "444"], 2)))
def test_the_wrong_subsampling_is_refused_and_the_right_one_named(true, named):
    decoded = JPEG(75, true).degrade(COLOURFUL)[3:, 5:]
    with pytest.raises(ContradictedCodecError, match=f"They fit jpeg:75,mode={true}"):
        oto_tf.restore(decoded, JPEG(75, named), "tiny")
    assert gap(oto_tf.restore(decoded, JPEG(75, true), "tiny"), decoded) > 0


@pytest.mark.parametrize("named", ["420", "422", "444"])
def test_any_subsampling_fits_pixels_with_no_colour(named):
    decoded = JPEG(50).degrade(scene(bands=1).repeat(3, axis=2))
    assert gap(oto_tf.restore(decoded, JPEG(50, named), "tiny"), decoded) > 0


@pytest.mark.parametrize("depth", [np.uint8(1), np.uint16(40)], ids=["uint8", "uint16"])
def test_spiht_is_refused_for_pixels_that_it_cannot_have_stored(depth):
    clean = scene(bands=1) * depth
    codec = SPIHT(32 * depth.itemsize)
    for pixels in (clean, codec.degrade(clean)[5:, 3:], SPIHT(8 * depth.itemsize).degrade(clean)):
        with pytest.raises(ContradictedCodecError, match="more detail than spiht"):
            oto_tf.restore(pixels, codec)


def test_a_lattice_that_spiht_stored_in_very_few_bits_a_coefficient_is_not_refused():
    clean = np.full((64, 64, 1), 190, "uint8")
    clean[1::2, 1::2] = 142
    decoded = SPIHT(4).degrade(clean)
    assert not SPIHT(4).borne_out(decoded, None, (0, 0)).any()
    assert gap(oto_tf.restore(decoded, SPIHT(4)), decoded) == 0


def test_a_lossless_part_beside_spiht_keeps_its_pixels():
    clean = scene(96, 192, 1) // 2 + 60
    pixels = np.hstack([SPIHT(32).degrade(clean[:, :128]), clean[:, 128:]])
    restored = oto_tf.restore(pixels, "spiht:32")
    assert gap(restored[:, 128:], clean[:, 128:]) == 0 and gain(clean, pixels, restored) > 0.1


@pytest.mark.parametrize("block", [4, 16, 32, 128])
@pytest.mark.parametrize("ratio", [3, 16, 64])
def test_whatever_spiht_decoded_bears_it_out(block, ratio):
    codec, noise = SPIHT(ratio, block), np.random.default_rng(0).integers(90, 160, (131, 150, 2), "uint8")
    for clean in (scene(131, 150, 2), noise):
        assert codec.borne_out(codec.degrade(clean), None, (0, 0)) is None


@pytest.mark.parametrize("ratio", [8, 32])
def test_spiht_is_simulated_about_as_coarsely_as_it_codes(ratio):
    clean, codec = scene(96, 96, 1), SPIHT(ratio)
    simulated = codec.compress_again(codec.passes(1, clean.dtype)[0], clean[None])[0]
    assert abs(gain(clean, codec.degrade(clean), simulated)) < 2


@pytest.mark.parametrize("turns", range(4))
def test_clipped_blocks_are_restored_inside_a_jpeg_and_left_beside_it(turns):
    pixels = np.rot90(JPEG(30).degrade(scene(96, 96, 1) // 2 + 60), -turns).copy()
    foreign = np.random.default_rng(0).choice(np.uint8([200, 230, 255]), (96, 32, 1))
    pixels[:, 64:], pixels[40:48, 24:32] = foreign, foreign[:8, :8]
    where = np.rot90(JPEG(30).borne_out(np.rot90(pixels, turns), None, (0, 0)), -turns)
    assert where[:, :56].all() and not where[:, 64:].any()
