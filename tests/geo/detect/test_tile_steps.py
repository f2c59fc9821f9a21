import numpy as np
import pytest
from scenes import gain, gap, read, scene, write

import oto_tf
from oto_tf import geo
from oto_tf.geo.detect.decision import examine
from oto_tf.geo.read.raster import Raster

# The coder gives both tiles the same bytes, so the one with four times the contrast gets four times the step.
CLEAN = np.hstack([scene(256, 512, 1) // 4 + 90, scene(256, 512, 1)])


@pytest.fixture
def source(tmp_path):
    clean = np.vstack([CLEAN, CLEAN[::-1]])
    return write(tmp_path / "in.jp2", clean, driver="JP2OpenJPEG", quality=6, blockxsize=512, blockysize=512)


def test_each_tile_is_restored_with_its_own_steps(source, tmp_path):
    raster = Raster.open(str(source))
    calm, busy = examine(raster, None, "tiny").patches_of(raster, raster.extent)
    assert (calm.box, busy.box) == ((0, 0, 512, 512), (0, 512, 512, 1024))
    assert 2.5 < busy.restoration.codec.losses[0].gap / calm.restoration.codec.losses[0].gap < 6
    decoded, restored = (
        read(source)[:256],
        read(geo.restore(source, tmp_path / "a.tif", model="tiny").destination)[:256],
    )
    gains = [gain(*(each[:, at : at + 512] for each in (CLEAN, decoded, restored))) for at in (0, 512)]
    assert min(gains) > 0.05
    assert gain(CLEAN, oto_tf.restore(decoded, "jpeg2000", "tiny"), restored) > 0


def test_chunks_that_cut_tiles_agree(source, tmp_path):
    small, large = (
        read(geo.restore(source, tmp_path / f"{side}.tif", model="tiny", chunk=side).destination)
        for side in (304, 1024)
    )
    assert gap(small, large) <= 1
