import json

from scenes import YCBCR, scene, write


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
    }
