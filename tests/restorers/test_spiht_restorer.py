"""The pretrained SPIHT models and their guards."""

import numpy as np
import pytest
from scenes import gain, gap, read, scene, write

import oto_tf
from oto_tf import metrics
from oto_tf.codecs import SPIHT

CLEAN = scene(128, 160, 1)


@pytest.mark.parametrize("ratio", [8, 16, 32, 64])
@pytest.mark.parametrize("depth", [np.uint8(1), np.uint16(40)], ids=["uint8", "uint16"])
def test_one_model_improves_every_ratio(ratio, depth):
    clean, codec = CLEAN * depth, SPIHT(ratio * depth.itemsize)
    decoded = codec.degrade(clean)
    restored = oto_tf.restore(decoded, codec)
    assert metrics.psnr(clean, restored) > metrics.psnr(clean, decoded) + 0.1
    assert metrics.psnr_b(clean, restored, 32) > metrics.psnr_b(clean, decoded, 32) + 0.5


def test_best_gains_more_than_fast():
    decoded = SPIHT(16).degrade(CLEAN)
    fast, best = (metrics.psnr(CLEAN, oto_tf.restore(decoded, "spiht:16", size)) for size in ("fast", "best"))
    assert best > fast


@pytest.mark.parametrize("size", ["fast", "best"])
def test_the_command_gives_the_same_result_in_any_chunks(oto, tmp_path, size):
    decoded, out = SPIHT(16).degrade(scene(150, 203)), tmp_path / "out.tif"
    source = write(tmp_path / "decoded.tif", decoded)
    assert oto("restore", source, out, "--codec", "spiht:16", "--chunk", 64, "--model", size).status == 0
    assert gap(read(out), oto_tf.restore(decoded, "spiht:16", size)) <= 1 < gap(read(out), decoded)


def test_flat_blocks_stay_as_they_are():
    clean = CLEAN.astype("uint16") + 3000
    clean[:64] = 0
    decoded = SPIHT(16).degrade(clean)
    restored = oto_tf.restore(decoded, SPIHT(16))
    assert gap(restored[:64], decoded[:64]) == 0 < gap(restored, decoded)


@pytest.mark.parametrize("codec, reason", [(SPIHT(2), "loses too little"), (SPIHT(16, 64), "only blocks of 32 px")])
def test_what_the_model_has_not_seen_is_left_as_it_is(codec, reason):
    decoded = codec.degrade(CLEAN)
    with pytest.warns(UserWarning, match=reason):
        np.testing.assert_array_equal(oto_tf.restore(decoded, codec), decoded)
    known = SPIHT(16).degrade(CLEAN)
    assert gap(oto_tf.restore(known, SPIHT(16)), known) > 0


@pytest.mark.parametrize("ratio", [16, 32])
def test_enlarged_pixels_and_hatching_do_not_come_out_worse(ratio):
    y, x, _ = np.indices(CLEAN.shape)
    hatched = np.where((x + y) % 4 * (x % 5), 235, 60).astype("uint8")
    for clean in (CLEAN[:8, :10].repeat(16, axis=0).repeat(16, axis=1), hatched):
        decoded = SPIHT(ratio).degrade(clean)
        assert gain(clean, decoded, oto_tf.restore(decoded, SPIHT(ratio))) > -0.1
