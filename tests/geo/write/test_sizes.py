import json

import pytest
from scenes import YCBCR, scene, write

from oto_tf import geo


def test_each_formats_size_is_estimated(oto, tmp_path):
    source = write(tmp_path / "in.tif", scene(256, 512), **YCBCR)
    actual = {
        name: geo.restore(source, tmp_path / f"a.{name}").destination.stat().st_size for name in ("png", "jpg", "jp2")
    }
    guessed, measured = json.loads(oto("info", source, "--json").out)["format_bytes"], geo.preview(source).format_bytes
    for name, size in actual.items():
        assert measured[name] == pytest.approx(size, rel=0.25) and size / 2 < guessed[name] < size * 2
    assert "as .jp2" in oto("info", source).out


def test_a_format_that_cannot_hold_the_data_has_no_size(oto, tmp_path):
    source = write(tmp_path / "in.tif", scene(32, 32, 5).astype("uint16"))
    assert list(geo.preview(source).format_bytes) == ["tif", "jp2"]
    assert list(json.loads(oto("info", source, "--json").out)["format_bytes"]) == ["tif", "jp2"]
