"""The benchmarks are too slow to run here, but they must keep up with the package."""

import importlib
import re
from pathlib import Path

import pytest
from names import unresolved

ROOT = Path(__file__).parents[1]
TEST_MODULES = {"tests", *(path.stem for path in ROOT.glob("tests/*.py"))}


@pytest.mark.parametrize("path", sorted(ROOT.glob("benchmarks/*.py")), ids=lambda path: path.name)
def test_a_benchmark_imports_and_needs_nothing_from_the_tests(path):
    assert Path(importlib.import_module(path.stem).__file__) == path
    code = path.read_text()
    assert unresolved(code) == []
    assert not TEST_MODULES & set(re.findall(r"^ *(?:from|import) (\w+)", code, re.MULTILINE))
    assert "sys.path" not in code
