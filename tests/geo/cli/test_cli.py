import json
import re
import subprocess
import sys

from PIL import Image
from scenes import YCBCR, scene, write

from oto_tf.geo.run.progress import Progress


def test_help_and_info_do_not_import_tensorflow(tmp_path):
    source = write(tmp_path / "in.tif", scene(), **YCBCR)
    code = (
        "import sys; from oto_tf.geo.cli import run; run(['--help']); run(['info', sys.argv[1]]); "
        "sys.exit(any(name in sys.modules for name in ('keras', 'tensorflow', 'xarray', 'numba')))"
    )
    result = subprocess.run([sys.executable, "-c", code, source], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert "restore jpeg:75,mode=420 with jpeg-fast" in result.stdout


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


def test_help_is_whole_and_a_missing_argument_shows_the_usage(oto):
    listed = oto("-h").out.partition("Commands:")[2]
    assert len(listed.strip().splitlines()) == 7 and "..." not in listed
    assert re.search("Missing argument.*SRC.*DST", oto("restore", "ortho.tif").err)


def test_a_wildcard_without_a_destination_costs_no_original(oto, tmp_path):
    tiles = [write(tmp_path / name, scene(16, 16), **YCBCR) for name in ("a.tif", "b.tif")]
    content = tiles[1].read_bytes()
    for options in ([], ["--overwrite"], ["--overwrite", "--co", "COMPRESS=DEFLATE"]):
        assert "looks like a source" in oto("restore", *tiles, *options).err
    assert "gdalbuildvrt" in oto("restore", *tiles, tmp_path / "merged.tif").err
    assert "is a folder" in oto("info", tmp_path).err
    assert tiles[1].read_bytes() == content and sorted(tmp_path.iterdir()) == tiles
    assert oto("restore", tiles[0], f"{tmp_path}/out.tif/").err.endswith("1 file: 1 restored.\n")


def test_swapped_folders_cost_no_original(oto, tmp_path):
    originals, results = tmp_path / "originals", tmp_path / "results"
    originals.mkdir()
    content = write(originals / "a.tif", scene(16, 16), **YCBCR).read_bytes()
    for _ in range(2):
        assert oto("restore", originals, results, "--overwrite").status == 0
    assert "looks like a source" in oto("restore", results, originals, "--overwrite").err
    assert (originals / "a.tif").read_bytes() == content


def test_demo(oto, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _ in range(2):
        result = oto("demo")
        assert result.status == 0 and float(re.search(r"Gain: (\S+) dB", result.out)[1]) > 0.5
    with Image.open(result.out.split()[-1]) as picture:
        assert picture.width > 2 * picture.height


def test_the_bar_shows_the_rate_and_the_time_left(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "100")
    with Progress("[red]a.tif", 10**7, enabled=True) as bar:
        bar.start()
        for _ in range(3):
            bar.advance(10**6)
    assert re.search(r"\[red\]a\.tif.*30%.*Mpx/s.*\d:\d\d:\d\d", capsys.readouterr().err)
