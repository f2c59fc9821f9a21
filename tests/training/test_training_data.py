"""What training sees: held-out parts, windows, examples and batches. None of it needs a model."""

import itertools
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scenes import scene

from oto_tf import OtoError
from oto_tf.codecs import JPEG, JPEG2000, SPIHT, Unknown, part_for
from oto_tf.training.augment import Augmentation
from oto_tf.training.batches import Batches
from oto_tf.training.examples.base import FIXED_POINT
from oto_tf.training.examples.jpeg import JpegExamples
from oto_tf.training.examples.spiht import SpihtExamples
from oto_tf.training.examples.unknown import UnknownExamples
from oto_tf.training.images import Sampler, as_images, split
from oto_tf.training.schedule import next_interval


def sampler_of(data, patch=32):
    return Sampler(split(as_images(data), patch, 16)[0], patch)


def batches(data, examples, first=0, slots=range(4), count=6, workers=1, seed=0):
    source = Batches(sampler_of(data, examples.patch), examples, 4, seed, 2, workers)
    with closing(source.stream(first, slots)) as stream:
        return list(itertools.islice(stream, count))


@given(st.lists(st.tuples(st.integers(64, 3000), st.integers(64, 3000)), min_size=1, max_size=30))
def test_held_out_areas_share_no_pixel_with_training_ones(shapes):
    images = as_images([np.broadcast_to(np.uint8(0), shape) for shape in shapes])
    kept, held = split(images, 64, 32)
    for ours, theirs in itertools.product(kept, held):
        assert ours.image is not theirs.image or not (ours.box & theirs.box).area
    assert sum(part.box.area for part in kept + held) == sum(height * width for height, width in shapes)
    assert all(min(a.box.shape) >= 64 and a.box.top % 32 == a.box.left % 32 == 0 for a in kept + held)
    assert sum(part.box.area for part in kept) >= sum(part.box.area for part in held)
    assert held or max(map(max, shapes)) < 192


@pytest.mark.parametrize("hide", [np.ma.masked_greater, lambda pixels, limit: np.where(pixels > limit, np.nan, pixels)])
def test_masked_pixels_and_blank_windows_are_never_drawn(hide):
    pixels = np.random.default_rng(0).integers(1, 100, (300, 300, 2)).astype("float32")
    pixels[::45, ::45, 1], pixels[:100] = 200, 0
    sampler, rng = sampler_of([hide(pixels, 100)]), np.random.default_rng(0)
    assert all(0 < sampler.draw(rng, 64, 1).clean.max() < 100 for _ in range(100))
    with pytest.raises(OtoError, match="without masked pixels"):
        sampler_of([hide(pixels, 1)]).draw(rng, 64, 1)


def test_batches_depend_only_on_the_seed_the_step_and_the_lane():
    data, examples = [scene(300, 300)], JpegExamples(JPEG(), 32, 16, True, Augmentation())
    whole = batches(data, examples)
    for expected, found in zip(whole[3:], batches(data, examples, 3, range(2, 4), 3, workers=2), strict=True):
        np.testing.assert_equal(found, {name: value[2:] for name, value in expected.items()})
    assert (batches(data, examples, seed=1)[0]["clean"] != whole[0]["clean"]).any()
    assert len({patch.tobytes() for batch in whole for patch in batch["clean"]}) == 24


def test_patches_of_pairs_keep_the_block_phase_and_match():
    rows, columns = np.indices((333, 450))
    clean = np.dstack([rows, columns]).astype("uint16")
    for batch in batches([(clean, clean + 1)], UnknownExamples(Unknown(), 48, 24, True, Augmentation())):
        assert not (batch["clean"][:, 0, 0] % 24).any()
        np.testing.assert_array_equal(batch["pixels"], batch["clean"] + 1)


def test_a_spiht_patch_is_what_the_codec_makes_of_its_own_blocks():
    examples = SpihtExamples(SPIHT(16), 64, 32, False, Augmentation())
    for batch in batches([scene(300, 300)], examples, count=2):
        for clean, decoded in zip(batch["clean"] // FIXED_POINT, batch["pixels"] // FIXED_POINT, strict=True):
            np.testing.assert_array_equal(SPIHT(16).degrade(clean.astype("uint8")), decoded)


@pytest.mark.parametrize("codec", [JPEG2000(), JPEG2000(30), SPIHT()], ids=str)
@pytest.mark.parametrize("dtype, bands", [("uint8", 1), ("uint8", 4), ("uint16", 4), ("int16", 2)])
def test_examples_of_any_depth_are_on_the_models_scale(codec, dtype, bands):
    pixels = scene(150, 150, bands).astype(dtype) * (1 if dtype == "uint8" else 30) - (dtype == "int16") * 3000
    examples = part_for(codec.kind, "oto_tf.training.examples", "Examples")(
        codec, 64, 32, True, Augmentation(oversampled=0.15)
    )
    sampler, rngs = sampler_of([pixels], 64), map(np.random.default_rng, range(8))
    made = [examples.make(*examples.read(sampler, rng), rng).pixels for rng in rngs]
    assert all(
        tile["clean"].shape == tile["pixels"].shape and tile["clean"].shape[2] == examples.bands for tile in made
    )
    assert 40 < np.median([tile["clean"].mean() / FIXED_POINT for tile in made]) < 200
    assert 0.2 < np.median([np.abs(tile["clean"] - tile["pixels"]).mean() / FIXED_POINT for tile in made]) < 25


@pytest.mark.parametrize("conditioned, share", [(True, pytest.approx(0.75, abs=0.1)), (False, 1)])
def test_a_network_that_is_told_the_quality_also_sees_others(conditioned, share):
    examples, sampler = JpegExamples(JPEG(30), 32, 16, conditioned, Augmentation(False)), sampler_of([scene(32, 32)])
    tables = [
        examples.make(*examples.read(sampler, r), r).values["tables"] for r in map(np.random.default_rng, range(200))
    ]
    assert np.mean([tuple(table[0]) == JPEG(30).tables[0] for table in tables]) == share


@given(st.floats(0.5, 300), st.none() | st.integers(1, 5000), st.none() | st.floats(20, 400))
def test_a_run_ends_at_its_steps_or_its_budget_with_the_schedule_used_up(speed, steps, budget):
    steps = steps if steps or budget else 100
    step, seconds, known, fractions = 0, 4.0, None, [0.0]
    while (interval := next_interval(step, seconds, known, steps, budget)).steps:
        step, seconds, known = step + interval.steps, seconds + interval.steps / speed, speed
        fractions.append(interval.start + interval.per_step * step)
    assert step == steps or budget - 1.001 / speed <= seconds <= budget + 1e-6
    assert (np.diff(fractions) >= -1e-9).all()
    assert 1 - 2 / step <= fractions[-1] <= 1 + 1e-9
