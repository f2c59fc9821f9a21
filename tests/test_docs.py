"""The documentation runs as it is written."""

import doctest
import importlib
import json
import os
import pkgutil
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import rasterio.shutil
from affine import Affine
from catalogues import catalogue
from distributed import Client
from model_server import StandIn, free_port
from names import unresolved
from PIL import Image
from scenes import TRANSFORM, YCBCR, area, scene, vrt, write

import oto_tf
import oto_tf.geo
from oto_tf.codecs import SPIHT

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
MODULES = [
    module.name
    for package in (oto_tf, oto_tf.geo)
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
]
ADDRESS = r"(?P<scheme>\w+)://[^\s/]+"
OPTIONAL_PROGRAMS = ("curl", "gdalbuildvrt", "jq")
SHORTENED = {"train": ("--steps", 1, "--patch", 32)}


def tiles(folder, side=64, **profile):
    """Two files that lie side by side, each named for its first column."""
    folder.mkdir(exist_ok=True)
    return [
        write(folder / f"{left}.tif", half, transform=TRANSFORM @ Affine.translation(left, 0), **profile)
        for left, half in zip((0, side), np.hsplit(scene(side, 2 * side), 2), strict=True)
    ]


def photos(folder, label):
    folder.mkdir()
    Image.fromarray(scene()).save(folder / "0001.jpg")
    (folder / label).write_text("0 0.5 0.5 0.2 0.2")


def parcels(path):
    area([(20, 20), (120, 30), (60, 110)], [(200, 150), (300, 160), (280, 260)]).to_crs(4326).to_file(path)


# What a reader is taken to have, by the names that the shell examples use.
INPUTS = {
    "ortho.tif": lambda path: write(path, scene(), **YCBCR),
    "truth.tif": lambda path: write(path, scene()),
    "decoded.tif": lambda path: write(path, SPIHT(16).degrade(scene(64, 64, 1))),
    "more.jp2": lambda path: write(path, scene(), driver="JP2OpenJPEG", quality=10),
    "photo.jpg": lambda path: Image.fromarray(scene()).save(path),
    "mosaic.vrt": lambda path: vrt(path, (64, 128), [(f, 0, int(f.stem)) for f in tiles(path.parent, **YCBCR)]),
    "tiles/": lambda path: tiles(path, **YCBCR),
    "clean/": lambda path: tiles(path, 160),
    "live1/": tiles,
    "parcels.geojson": parcels,
    "dataset/": lambda path: photos(path, "0001.txt"),
    "flight/": lambda path: photos(path, "gcp_list.txt"),
    "cache.mbtiles": lambda path: rasterio.shutil.copy(write("in.tif", scene()), path, "MBTiles", tile_format="JPEG"),
}


def blocks(page, language):
    """Each block's marker, the programs that the marker names, and its code."""
    pattern = rf"^(<!-- not run(?:: ([^>]+))? -->\n+)?```{language}\n(.*?)^```"
    return re.findall(pattern, page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    """The shell lines to run. `<!-- not run -->` leaves out a block, and `<!-- not run: pip -->` its pip lines."""
    return [
        line
        for marker, programs, code in blocks(page, "(?:sh|bash|console)")
        if programs or not marker
        for line in code.replace("\\\n", " ").replace("|\n", "| ").splitlines()
        if line.strip() and line.split()[0] not in ["#", *programs.split()]
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("truth.tif", scene(320, 384))
    write("ortho.tif", scene(320, 384), **YCBCR)
    parcels("parcels.geojson")
    if "catalog.json" in page.read_text():
        catalogue(tmp_path, tiles(tmp_path / "assets", **YCBCR))
    names = {"__name__": "__main__"}
    for skipped, _, code in blocks(page, "python"):
        compiled = compile(code, page.name, "exec")
        if "import torch" in code:
            pytest.importorskip("torch")
        if not skipped:
            exec(compiled, names)


@pytest.fixture
def scheduler(tmp_path):
    """The cluster that the manual's own `dask ... &` lines start, moved to a free port."""
    port = free_port()
    address, processes = f"tcp://127.0.0.1:{port}", []
    try:
        for line in (line for line in commands(ROOT / "docs/guides/cluster.md") if line.endswith("&")):
            assert "--host 127.0.0.1" in line
            line = re.sub(ADDRESS, address, line.removesuffix("&")).replace(":8787", ":0")
            words = shlex.split(line.replace("dask scheduler", f"dask scheduler --port {port}"))
            processes.append(subprocess.Popen([sys.executable, "-m", *words], cwd=tmp_path, start_new_session=True))
        with Client(address, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(1, timeout=120)
        yield address
    finally:
        for process in processes:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@pytest.fixture
def model_server(tmp_path):
    """In place of the container: it serves what the page exports."""
    server = StandIn("oto", tmp_path / "models/oto").start()
    yield server
    server.stop()


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_shell_examples_run(page, oto, request, tmp_path, monkeypatch):
    """A page's lines run in order in one folder, as a reader would run them."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    lines = [line for line in commands(page) if not line.endswith("&")]
    for name, make in INPUTS.items():
        if any(f" {name}" in line for line in lines):
            make(Path(name))
    own_servers = {
        "tcp": lambda: request.getfixturevalue("scheduler"),
        "grpc": lambda: f"grpc://127.0.0.1:{request.getfixturevalue('model_server').port}",
        "http": lambda: f"http://127.0.0.1:{request.getfixturevalue('model_server').rest_port}",
    }
    for line in lines:
        line = re.sub(ADDRESS, lambda address: own_servers[address["scheme"]](), line)
        program, *arguments = shlex.split(line, comments=True)
        if program == "oto":
            outcome = oto(*arguments, *SHORTENED.get(arguments[0], ()))
            assert outcome.status == 0, f"{line}\n{outcome.err}"
        else:
            if missing := [name for name in OPTIONAL_PROGRAMS if f"{name} " in line and not shutil.which(name)]:
                pytest.skip(f"{missing[0]} is not on PATH")
            subprocess.run(["bash", "-o", "pipefail", "-c", line], check=True)


@pytest.mark.parametrize("path", [*PAGES, *sorted(ROOT.glob("notebooks/*.ipynb"))], ids=lambda path: path.name)
def test_names_resolve(path):
    text = path.read_text()
    if path.suffix == ".ipynb":
        text = "\n".join("".join(cell["source"]) for cell in json.loads(text)["cells"])
    assert unresolved(text) == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_exist(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_the_readme_lists_every_page():
    assert all(page.relative_to(ROOT).as_posix() in PAGES[0].read_text() for page in PAGES[1:])


def test_docstring_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = [doctest.testmod(importlib.import_module(name)) for name in dict.fromkeys(MODULES)]
    assert sum(result.attempted for result in results) > 0 == sum(result.failed for result in results)
