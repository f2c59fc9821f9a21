import json

import pytest
import rasterio
from scenes import CRS, TRANSFORM, YCBCR, scene, vrt, write


def test_info_as_json(oto, tmp_path):
    facts = json.loads(oto("info", write(tmp_path / "in.tif", scene(), **YCBCR), "--json", "--model", "best").out)
    assert (facts["width"], facts["height"], facts["halo"], facts["chunks"]) == (160, 128, 64, 1)
    assert facts["multiply_adds"] == 160 * 128 * 551_232
    assert facts["regions"][0] | {"pixels": 0} == {
        "codec": "jpeg:75,mode=420",
        "basis": "header",
        "model": "jpeg-best",
        "reason": None,
        "files": 1,
        "pixels": 0,
        "mixed": False,
        "bands_left": [],
    }


def test_info_and_the_report_name_the_engine_and_device(oto, tmp_path, monkeypatch):
    monkeypatch.setenv("OTO_ENGINE", "onnx")
    source, engine = write(tmp_path / "in.tif", scene(), **YCBCR), "ONNX Runtime in int8 on the CPU"
    assert json.loads(oto("info", source, "--json").out)["engines"] == [engine]
    assert f"Engine  {engine}" in oto("info", source).out
    assert f"; {engine}): restored" in oto("restore", source, tmp_path / "out.tif").err
    assert "Engine" not in oto("info", write(tmp_path / "clean.tif", scene(16, 16))).out


@pytest.mark.parametrize("name", ["empty.vrt", "empty.tif"])
def test_a_vast_empty_raster_is_planned_without_a_list_of_chunks(name, oto, tmp_path):
    side, path = 4_000_000, tmp_path / name
    if name == "empty.vrt":
        vrt(path, (side, side), [])
    else:
        tiles = {"tiled": True, "blockxsize": 4096, "blockysize": 4096, "sparse_ok": True, "compress": "jpeg"}
        rasterio.open(path, "w", "GTiff", side, side, 1, CRS, TRANSFORM, "uint8", **tiles).close()
    assert json.loads(oto("info", path, "--json").out)["chunks"] == (0 if name == "empty.vrt" else 3907**2)


def test_blocks_too_large_to_decode_are_refused(oto, tmp_path):
    tiles = {"tiled": True, "blockxsize": 16384, "blockysize": 16384, "sparse_ok": True, "compress": "zstd"}
    rasterio.open(tmp_path / "a.tif", "w", "GTiff", 20000, 20000, 1, CRS, TRANSFORM, "uint8", **tiles).close()
    result = oto("info", tmp_path / "a.tif")
    assert result.status == 1 and "blocks of 16,384 x 16,384 px" in result.err
