import shutil

import numpy as np
import pytest
from scenes import gap, read, scene

from oto_tf.geo.run.plan import Plan
from oto_tf.geo.write.scratch import TileFile
from oto_tf.geometry import Box

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.mark.parametrize("bands", [1, 8, 9])
def test_gdal_reads_what_was_stored_in_either_layout(bands, tmp_path):
    pixels = scene(40, 70, bands) + np.arange(bands, dtype="uint16") * 300
    plan = Plan.cover(Box(0, 0, 40, 70), 32, 4096)
    file = TileFile(tmp_path / "a.tif", plan, bands, pixels.dtype)
    stored = {plan.index(box): file.write(plan.index(box), pixels[box.within(plan.box)]) for box in plan}
    again = TileFile(file.path, plan, bands, pixels.dtype)
    assert gap(read(file.path), pixels) == 0 and all(
        bytes(again.read(index)) == bytes(data) for index, data in stored.items()
    )


def test_gaps_need_no_space(tmp_path):
    side = int((2 * shutil.disk_usage(tmp_path).free) ** 0.5)
    file = TileFile(tmp_path / "a.tif", Plan.cover(Box(0, 0, side, side), 4096, 4096), 1, np.dtype("uint8"))
    assert file.path.stat().st_blocks * 512 < 2**26
    file.path.unlink()
