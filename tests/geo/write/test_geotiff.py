import numpy as np
import pytest
import rasterio
from rio_cogeo import cog_validate
from runs import restored
from scenes import YCBCR, gap, read, scene, vrt, write

from oto_tf import geo
from oto_tf.geo.write.encoders import geotiff
from oto_tf.geo.write.scratch import TileFile
from oto_tf.inference import models

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def test_a_valid_lossless_cog_with_right_overviews(tmp_path):
    path = restored(write(tmp_path / "in.tif", scene(520, 1040), **YCBCR))
    assert cog_validate(path, strict=True, quiet=True) == (True, [], [])
    with rasterio.open(path) as result, rasterio.open(path, overview_level=0) as overview:
        assert (result.compression.name, result.photometric, result.overviews(1)) == ("zstd", None, [2, 4])
        means = result.read().reshape(3, 260, 2, 520, 2).mean(axis=(2, 4))
        assert gap(overview.read(), means) <= 0.5
    assert sorted(file.name for file in tmp_path.iterdir()) == ["in.tif", "out.tif"]


def test_empty_chunks_reach_neither_the_network_nor_the_disk(tmp_path, monkeypatch):
    mask = np.zeros((512, 512), bool)
    mask[:64, :64] = True
    source = write(tmp_path / "in.tif", scene(512, 512) * mask[..., None], mask=mask, **YCBCR)
    engine, runs, writes = models.resolve("jpeg-fast").engine(), [], []
    run, store = engine.run, TileFile.write
    monkeypatch.setattr(engine, "run", lambda *arguments: runs.append(1) or run(*arguments))
    monkeypatch.setattr(TileFile, "write", lambda *arguments: writes.append(1) or store(*arguments))
    restored(source, chunk=128)
    assert (len(runs), len(writes)) == (1, 2)


@pytest.mark.parametrize("nodata", [0, 255])
def test_a_vast_and_nearly_empty_result_leaves_out_its_blank_tiles(nodata, tmp_path, monkeypatch):
    monkeypatch.setattr(geotiff, "_VAST_PIXELS", 2**20)
    tile, blank = write(tmp_path / "a.tif", scene(32, 32)), f"<NoDataValue>{nodata}</NoDataValue>"
    mosaic = vrt(tmp_path / "a.vrt", (1600, 1600), [(tile, 0, 0), (tile, 1560, 1560)], band_extra=blank)
    result = geo.restore(mosaic, tmp_path / "out.tif", chunk=64).destination
    with rasterio.open(result) as dataset:
        assert dataset.get_tag_item("BLOCK_OFFSET_1_1", "TIFF", bidx=1) is None
    assert gap(read(result), read(mosaic)) == 0
