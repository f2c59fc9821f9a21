from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from oto_tf.codecs import SPIHT, parse
from oto_tf.errors import OtoError
from oto_tf.metrics import psnr

blocks = st.sampled_from([4, 8, 32, 64])
ratios = st.floats(1, 200)


def waves(*shape, dtype="uint8", seed=0):
    steps = np.random.default_rng(seed).normal(size=shape)
    wave = 0.5 + 0.5 * np.sin(steps.cumsum(0).cumsum(1) / 60)
    limits = np.iinfo(dtype)
    return (limits.min + wave * (limits.max - limits.min)).astype(dtype)


@st.composite
def images(draw):
    shape = draw(st.integers(1, 80)), draw(st.integers(1, 80)), *draw(st.sampled_from([(), (1,), (3,)]))
    return waves(*shape, dtype=draw(st.sampled_from(["uint8", "uint16", "int16"])), seed=draw(st.integers(0, 9)))


@given(images(), ratios, blocks)
def test_the_stream_fills_its_budget_exactly(pixels, ratio, block):
    codec = SPIHT(ratio, block)
    assert len(codec.encode(pixels)) == int(pixels.nbytes / ratio)
    decoded = codec.degrade(pixels)
    assert (decoded.shape, decoded.dtype) == (pixels.shape, pixels.dtype)


@given(images(), ratios, blocks)
def test_a_higher_ratio_is_a_prefix_of_a_lower_one(pixels, ratio, block):
    assert SPIHT(1, block).encode(pixels).startswith(SPIHT(ratio, block).encode(pixels))


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_every_prefix_decodes_and_longer_is_better(dtype):
    pixels, codec = waves(32, 40, dtype=dtype), SPIHT(4)
    stream = codec.encode(pixels)
    scores = [psnr(pixels, codec.decode(stream[:end], pixels.shape, dtype)) for end in range(len(stream) + 1)]
    assert np.all(np.diff(scores[::16]) > 0)
    assert scores[-1] > scores[0] + 20


@given(st.binary(max_size=3000), blocks)
def test_any_bytes_decode(stream, block):
    assert SPIHT(block=block).decode(stream, (9, 20)).shape == (9, 20)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint16", "int16"])
def test_enough_bytes_give_the_pixels_back(dtype):
    pixels = waves(64, 96, 2, dtype=dtype)
    assert np.array_equal(SPIHT(1).degrade(pixels), pixels)


@pytest.mark.parametrize("level", [0, 128, 255])
def test_a_flat_image_stays_flat_to_its_last_corner(level):
    pixels = np.full((65, 97), level, "uint8")
    assert np.array_equal(SPIHT(64).degrade(pixels), pixels)


def test_blocks_and_bands_are_coded_alone():
    pixels = waves(416, 352, 2)
    assert np.array_equal(SPIHT(16).degrade(pixels)[384:, 64:128, 1], SPIHT(16).degrade(pixels[384:, 64:128, 1]))


def test_threads_may_code_at_once():
    several = [waves(96, 96, seed=seed) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(SPIHT(8).encode, several)) == [SPIHT(8).encode(pixels) for pixels in several]


def test_a_stream_worked_out_from_the_format():
    # The mean is 4 * (133 - 128) = 20 levels and a hair: 80 quarter levels, which take 7 planes.
    pixels = np.full((4, 4), 133, "uint8")
    pixels[0, 0] += 1
    header, first_plane, second_plane, third_plane = "00111", "100", "00", "01"
    bits = "".join(f"{byte:08b}" for byte in SPIHT(8, block=4).encode(pixels))
    assert bits.startswith(header + first_plane + second_plane + third_plane)


@pytest.mark.parametrize(("ratio", "reference"), [(8, 34.71), (16, 30.97), (32, 27.71), (64, 25.21)])
def test_lena_is_at_least_as_good_as_the_reference(shared, ratio, reference):
    lena = np.asarray(Image.open(shared / "data/test/classic5/lena.png"))
    assert psnr(lena, SPIHT(ratio).degrade(lena)) >= reference


def test_specs_round_trip():
    assert parse("spiht:16") == SPIHT(16, block=32)
    for codec in (SPIHT(), SPIHT(12.5, block=64)):
        assert parse(str(codec)) == codec


def test_deep_data_is_measured_onto_the_8_bit_scale():
    pixels = waves(64, 64, 2, dtype="uint16") // np.array([16, 2], "uint16")
    codec = SPIHT(16).measure([pixels])
    assert codec.measure([pixels // 2]) == codec
    assert [len(SPIHT(16).measure([]).passes(2, np.dtype(name))) for name in ("uint8", "uint16")] == [2, 0]
    for band, one in enumerate(codec.passes(2, pixels.dtype)):
        assert (one.bands, one.parameters["ratio"]) == ((band,), 8)
        assert ((pixels[..., band] - one.offset[0]) * one.gain).mean() == pytest.approx(128, abs=0.01)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: SPIHT(0.5), "ratio"),
        (lambda: parse("spiht:nan"), "ratio"),
        (lambda: SPIHT(8, block=24), "power of two"),
        (lambda: parse("spiht:8,mode=444"), "options"),
        (lambda: SPIHT().degrade(waves(8, 8)), "one SPIHT ratio"),
        (lambda: SPIHT(8).degrade(np.zeros((8, 8))), "integers"),
        (lambda: SPIHT(8).decode(b"", (0, 8)), "shape"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(OtoError, match=message):
        call()
