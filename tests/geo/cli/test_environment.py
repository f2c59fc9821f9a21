"""What the command sets for the libraries that it loads."""

import pytest

from oto_tf.geo.__main__ import _trains_on_batches


@pytest.mark.parametrize(
    ("line", "several_machines", "expected"),
    [
        ("train a b.keras --batch 16 --steps 1", False, True),
        ("train a b.keras --batch 1", False, False),
        ("train a b.keras --batch=1", False, False),
        ("train a b.keras", True, False),
        ("restore train b.tif", False, False),
    ],
)
def test_onednn_is_wanted_only_where_no_batch_has_one_image(line, several_machines, expected, monkeypatch):
    if several_machines:
        monkeypatch.setenv("TF_CONFIG", "{}")
    assert _trains_on_batches(line.split()) == expected
