"""The benchmarks are too slow to run here, but they must keep up with the package."""

import importlib
import re
from pathlib import Path

import flat_ground
import numpy as np
import pytest
import trees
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


@pytest.mark.parametrize(("period", "row"), [(2, 0), (4, 1), (8, 2)])
def test_a_faint_pattern_is_measured_under_noise(period, row):
    noise = np.random.default_rng(0).normal(size=(40, 32, 32, 3))
    wave = np.cos(2 * np.pi * np.arange(32) / period)[:, None]
    windows = noise + 0.5 * wave / np.sqrt(np.mean(wave**2))
    assert flat_ground.periodic_power(windows).mean(axis=1) == pytest.approx(0.25 * np.eye(3)[row], abs=0.02)
    assert flat_ground.added_peak(windows, noise).endswith(f"at {period}.0 px")


def test_a_tree_is_matched_once_and_by_the_strongest_peak():
    heat = np.full((32, 32), -9, "float32")
    heat[10, 10], heat[10, 14], heat[25, 25] = 1, 2, 3
    assert trees.detections(heat, np.array([[20, 22]])).tolist() == [[3, 0], [2, 1], [1, 0]]
