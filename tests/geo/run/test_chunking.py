from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from runs import restored
from scenes import YCBCR, gap, read, scene, vrt, write

from oto_tf.geo.detect import decision
from oto_tf.geo.detect.headers import Detection
from oto_tf.geo.read.raster import Raster
from oto_tf.geo.run.chunking import chunks_with_data, plan_for
from oto_tf.geo.run.job import prepare
from oto_tf.geo.run.plan import Plan
from oto_tf.geo.write.metadata import describe
from oto_tf.geometry import Box

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.mark.parametrize(("name", "profile"), [("a.jpg", {"driver": "JPEG"}), ("a.tif", {"compress": "jpeg"})])
def test_whole_rows_are_read_from_the_top_down_into_a_cache_that_holds_them(name, profile, tmp_path, monkeypatch):
    source, tops, original = write(tmp_path / name, scene(96, 4200, 1), **profile), [], Raster.read
    monkeypatch.setattr(Raster, "read", lambda raster, box: tops.append(box.bottom) or original(raster, box))
    restored(source, chunk=32, workers=1)
    # The first two are the windows in which an earlier JPEG is looked for.
    assert tops[2:] == sorted(tops[2:]) and len(tops) > 300
    assert replace(Raster.open(source), shape=(9, 10**5), block_shape=(1, 10**5)).cache_for(256) >= 640 * 10**5


@pytest.mark.parametrize(("block", "swath"), [(256, 4096), (1024, 16384), (2048, 8192), (8192, 4096)])
def test_large_blocks_get_wide_swaths_as_far_as_the_cache_affords(block, swath, tmp_path):
    raster = Raster.open(write(tmp_path / "a.tif", scene(), **YCBCR))
    assert replace(raster, shape=(10**5, 10**5), block_shape=(block, block)).swath == swath


@given(st.integers(1, 200), st.integers(1, 200), st.integers(1, 64), st.integers(1, 200), st.randoms())
def test_chosen_chunks_keep_the_plans_order_and_their_area(height, width, side, swath, random):
    plan = Plan.cover(Box(5, 7, 5 + height, 7 + width), side, swath)
    cells = np.reshape([random.random() < 0.5 for _ in plan], plan.grid)
    expected = [chunk for chunk in plan if cells.flat[plan.index(chunk)]]
    assert (plan.chunks(cells), plan.area(cells)) == (expected, sum(chunk.area for chunk in expected))


def test_the_gaps_of_a_mosaic_are_skipped_unless_its_alpha_fills_them(tmp_path):
    tile = write(tmp_path / "a.tif", scene(16, 16))
    path = vrt(tmp_path / "a.vrt", (640, 640), [(tile, 8, 8, (1, 2)), (tile, 600, 600, (None, 2))], bands=2)
    head, _, tail = path.read_text().rpartition('dataType="Byte">')
    path.write_text(f'{head}dataType="Byte"><ColorInterp>Alpha</ColorInterp>{tail}')
    job = prepare(path)
    assert [chunk.corner for chunk in chunks_with_data(job, plan_for(job, 64))] == [(0, 0), (576, 576)]


@pytest.mark.parametrize(
    ("shape", "threads", "chunks"),
    [((1000, 1000), 1, 1), ((1000, 1000), 2, 2), ((1000, 1000), 64, 4), ((200, 200), 8, 1)],
)
def test_a_raster_of_one_chunk_is_shared_by_the_threads_unless_it_is_tiny(shape, threads, chunks):
    assert len(Plan.cover(Box.of_shape(shape), 1024, 4096).shared_by(threads)) == chunks
    large = Plan.cover(Box(0, 0, 10**4, 10**4), 1024, 4096)
    assert large.shared_by(threads) == large


def test_threads_decode_a_jpg_from_the_top_down(tmp_path, monkeypatch):
    source, bottoms, original = write(tmp_path / "a.jpg", scene(320, 96), driver="JPEG"), [0], Raster.read
    alone = read(restored(source, chunk=32, workers=1))

    def watched(raster, box):
        assert box.top <= max(bottoms)  # Rows that were skipped would be decoded again, from the top.
        block = original(raster, box)
        bottoms.append(box.bottom)
        return block

    monkeypatch.setattr(decision, "detect_earlier", lambda *_: Detection())
    monkeypatch.setattr(Raster, "read", watched)
    assert gap(read(restored(source, chunk=32, workers=8)), alone) <= 1


def test_the_tiles_that_were_measured_are_not_decoded_again(tmp_path):
    source = write(tmp_path / "a.jp2", scene(), driver="JP2OpenJPEG", quality=10)
    expected, job = read(source), prepare(source)
    describe(job, {})
    source.write_bytes(bytes(source.stat().st_size))
    assert np.array_equal(job.raster.read(job.raster.extent).pixels, expected)
