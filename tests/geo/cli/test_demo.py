import re

from PIL import Image


def test_demo(oto, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        result = oto("demo")
        assert result.status == 0 and float(re.search(r"Gain: (\S+) dB", result.out)[1]) > 0.5
    with Image.open(result.out.split()[-1]) as picture:
        assert picture.width > 2 * picture.height
