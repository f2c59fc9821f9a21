from dataclasses import replace

import pytest
from runs import restored
from scenes import YCBCR, scene, write

from oto_tf.geo.read.raster import Raster

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.mark.parametrize(("name", "profile"), [("a.jpg", {"driver": "JPEG"}), ("a.tif", {"compress": "jpeg"})])
def test_whole_rows_are_read_from_the_top_down_into_a_cache_that_holds_them(name, profile, tmp_path, monkeypatch):
    source, tops, original = write(tmp_path / name, scene(96, 4200, 1), **profile), [], Raster.read
    monkeypatch.setattr(Raster, "read", lambda raster, box: tops.append(box.bottom) or original(raster, box))
    restored(source, chunk=32, workers=1)
    assert tops == sorted(tops) and len(tops) > 300
    assert replace(Raster.open(source), shape=(9, 10**5), block_shape=(1, 10**5)).cache_for(256) >= 640 * 10**5


@pytest.mark.parametrize(("block", "swath"), [(256, 4096), (1024, 16384), (2048, 8192), (8192, 4096)])
def test_large_blocks_get_wide_swaths_as_far_as_the_cache_affords(block, swath, tmp_path):
    raster = Raster.open(write(tmp_path / "a.tif", scene(), **YCBCR))
    assert replace(raster, shape=(10**5, 10**5), block_shape=(block, block)).swath == swath
