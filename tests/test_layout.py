from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("package", ["oto_tf", "geo"])
def test_a_package_has_few_loose_modules(package):
    assert 0 < len(list((ROOT / package).glob("*.py"))) <= 14
