from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from oto_tf.codecs import JPEG
from oto_tf.geo.run.plan import Plan
from oto_tf.geometry import Box, sample_boxes
from oto_tf.inference.restoration import Restoration

FRAME = Box(-40, -40, 400, 400)
origins = st.tuples(st.integers(-50, 50), st.integers(-50, 50))


@st.composite
def boxes(draw, longest=300):
    top, left = draw(st.integers(-40, 99)), draw(st.integers(-40, 99))
    return Box(top, left, top + draw(st.integers(1, longest)), left + draw(st.integers(1, longest)))


def paint(parts):
    canvas = np.zeros(FRAME.shape, int)
    for part in parts:
        canvas[part.within(FRAME)] += 1
    return canvas


@given(boxes(), boxes())
def test_overlap_and_difference(first, second):
    np.testing.assert_array_equal(paint([*first.minus(second), first & second]), paint([first]))
    assert (first & second).area == (paint([first, second]) == 2).sum()


@given(boxes(), st.integers(1, 400), st.integers(1, 2**21))
def test_chunks_cover_every_pixel_once(box, side, swath):
    plan = Plan.cover(box, side, swath)
    np.testing.assert_array_equal(paint(plan), paint([box]))
    assert sorted(map(plan.index, plan)) == list(range(len(plan)))
    assert plan.chunk[0] % 16 == plan.chunk[1] % 16 == 0


@given(boxes(), st.integers(16, 99), st.randoms())
def test_merged_boxes_cover_the_chosen_chunks(box, side, random):
    plan = Plan.cover(box, side, 64)
    chosen = [chunk for chunk in plan if random.random() < 0.7]
    merged = [part.moved(*box.corner) for part in plan.merged(set(map(plan.index, chosen)))]
    np.testing.assert_array_equal(paint(merged), paint(chosen))
    for chunk in chosen[:3]:
        touched = np.arange(len(plan)).reshape(plan.grid)[plan.cells(chunk.grown(1))]
        assert set(touched.flat) == {plan.index(other) for other in plan if (other & chunk.grown(1)).area}
    assert plan.merged(set(range(len(plan)))) == [Box.of_shape(box.shape)]


@given(boxes(), boxes(), origins, st.sampled_from([1, 2, 8, 32]), st.integers(0, 4), st.booleans())
def test_a_context_is_aligned_and_holds_the_halo(extent, box, origin, alignment, steps, masked):
    if (box := box & extent).area:
        card = SimpleNamespace(alignment=alignment, halo=steps * alignment)
        context = Restoration(JPEG(50), SimpleNamespace(card=card), extent, origin, masked).context(box)
        assert context == context.snapped(alignment, origin)
        needed = box.grown(card.halo + 7 * masked) & extent
        assert needed & context == needed
        assert context & extent.snapped(alignment, origin) == context


@given(st.integers(1, 10**7), st.integers(1, 3000), st.sampled_from([1, 8, 16, 24]), origins)
def test_samples_are_few_aligned_and_apart(height, width, period, origin):
    extent = Box(0, 0, height, width)
    samples = sample_boxes(extent, period, origin)
    assert len(samples) <= 16 and (samples or min(height, width) < period)
    for index, box in enumerate(samples):
        assert box.area and box & extent == box
        assert box.corner == box.snapped(period, origin).corner
        assert not any((box & other).area for other in samples[:index])
