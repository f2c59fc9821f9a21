import shutil

import pytest
from runs import fails
from scenes import YCBCR, read, scene, write

from oto_tf.geo.run.source import RestoredSource


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "in.tif", scene(256, 256), **YCBCR | {"blockxsize": 64, "blockysize": 64})


def test_overwriting_is_asked_for_and_never_hits_the_source(oto, source, tmp_path):
    content, out = source.read_bytes(), tmp_path / "out.tif"
    (tmp_path / "soft.tif").symlink_to(source)
    (tmp_path / "hard.tif").hardlink_to(source)
    for name in ("in.tif", "soft.tif", "hard.tif"):
        assert "is the source" in oto("restore", source, tmp_path / name, "--overwrite").err
    assert source.read_bytes() == content

    out.write_text("precious")
    stale = tmp_path / "out.tif.aux.xml"
    stale.write_text("<PAMDataset><GeoTransform>0, 1, 0, 0, 0, 1</GeoTransform></PAMDataset>")
    assert "--overwrite" in oto("restore", source, out).err and out.read_text() == "precious"
    assert oto("restore", source, out, "--overwrite", "--quiet") == (0, "", "")
    assert read(out).shape == (256, 256, 3) and not stale.exists()


def test_a_disk_that_is_too_small_stops_the_run_at_once(oto, source, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    monkeypatch.setattr(RestoredSource, "read", None)
    fails(oto("restore", source, tmp_path / "out.tif"), "100.0 kB free", tmp_path / "out.tif")
