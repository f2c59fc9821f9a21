import subprocess
from xml.etree.ElementTree import XML

import pytest
import rasterio
import rasterio.shutil
from runs import OTO, restored, with_setup
from scenes import YCBCR, scene, write

from oto_tf import geo
from oto_tf.geo.read.raster import Raster
from oto_tf.geo.write.encoders.cog_driver import creation_options

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.mark.parametrize("short", [1, 3000, 200_000])
def test_a_write_that_fails_while_compressing(short, tmp_path):
    source, out = write(tmp_path / "in.tif", scene(512, 1024)), tmp_path / "out.tif"
    # Without compression the result outgrows its scratch file, so a limit on file sizes stops it alone.
    size = geo.restore(source, out, creation_options={"COMPRESS": "NONE"}).destination.stat().st_size
    out.unlink()
    command = [*OTO, "restore", source, out, "--co", "COMPRESS=NONE"]
    limit = f"resource.setrlimit(resource.RLIMIT_FSIZE, ({size - short},) * 2)"
    result = subprocess.run(with_setup(limit, command), capture_output=True, text=True)
    assert result.returncode == 1 and not out.exists()
    assert result.stderr.startswith("Error: Cannot write") and len(result.stderr.splitlines()) == 1


def test_bigtiff_is_used_when_it_may_be_needed(tmp_path):
    source = write(tmp_path / "in.tif", scene(16, 16))
    huge = '<VRTDataset rasterXSize="33000" rasterYSize="33000"><VRTRasterBand dataType="Float32"/></VRTDataset>'
    options = creation_options(Raster.open(source), {}, XML(huge)) | {"SPARSE_OK": "YES", "OVERVIEWS": "NONE"}
    rasterio.shutil.copy(huge, tmp_path / "huge.tif", driver="COG", **options)
    assert (tmp_path / "huge.tif").read_bytes()[:4] == b"II+\0"
    assert restored(source).read_bytes()[:4] == b"II*\0"


def test_creation_options(oto, tmp_path):
    source = write(tmp_path / "in.tif", scene(), **YCBCR)
    assert oto("restore", source, tmp_path / "a.tif", "--co", "compress=deflate", "--co", "BLOCKSIZE=128").status == 0
    with rasterio.open(tmp_path / "a.tif") as result:
        assert (result.compression.name, result.block_shapes[0]) == ("deflate", (128, 128))
    deep = write(tmp_path / "deep.tif", scene().astype("uint16"))
    for path, option, said in [
        (source, "COMPRES=LZW", "COMPRES"),
        (source, "COMPRESS=ZIPPY", "ZIPPY"),
        (source, "LZW", "KEY=VALUE"),
        (deep, "COMPRESS=JPEG", "8-bit"),
    ]:
        result = oto("restore", path, tmp_path / "b.tif", "--co", option)
        assert (result.status, len(result.err.splitlines())) == (1, 1) and said in result.err


def test_unusual_domains_need_no_sidecar_without_band_tags(tmp_path):
    with rasterio.open(source := write(tmp_path / "in.tif", scene(16, 16)), "r+") as raster:
        raster.update_tags(ns="OWN", KEY="value")
    with rasterio.open(restored(source)) as result:
        assert (result.tags(ns="OWN"), len(result.files)) == ({"KEY": "value"}, 1)
