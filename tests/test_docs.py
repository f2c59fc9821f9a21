"""The documentation runs as it is written."""

import doctest
import importlib
import pkgutil
import re
import shlex
from pathlib import Path

import pytest
from scenes import YCBCR, area, scene, write

import oto_tf
import oto_tf.geo

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
MODULES = [
    module.name
    for package in (oto_tf, oto_tf.geo)
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
]


def blocks(page, language):
    return re.findall(rf"^(<!-- not run -->\n+)?```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("truth.tif", scene(320, 384))
    write("ortho.tif", scene(320, 384), **YCBCR)
    area([(20, 20), (120, 30), (60, 110)], [(200, 150), (300, 160), (280, 260)]).to_crs(4326).to_file("parcels.geojson")
    names = {"__name__": "example"}
    for skipped, code in blocks(page, "python"):
        compiled = compile(code, page.name, "exec")
        if not skipped:
            exec(compiled, names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_links_exist(page, oto):
    for _, code in blocks(page, "(?:sh|bash|console)"):
        for line in re.findall(r"^oto .*", code.replace("\\\n", " "), re.MULTILINE):
            assert oto(*shlex.split(line, comments=True)[1:], "--help").status == 0, line
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        if heading:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_the_readme_lists_every_page():
    assert all(f"docs/{page.name}" in PAGES[0].read_text() for page in PAGES[1:])


def test_docstring_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = [doctest.testmod(importlib.import_module(name)) for name in dict.fromkeys(MODULES)]
    assert sum(result.attempted for result in results) > 0 == sum(result.failed for result in results)
