"""What the command sets for the libraries that it loads."""

import os
import platform

import pytest

from oto_tf.geo.cli import run


@pytest.mark.parametrize(
    ("options", "given", "expected"),
    [([], {}, "1"), (["--batch", "1"], {}, None), ([], {"TF_CONFIG": "{}"}, None)],
)
def test_onednn_is_turned_on_only_where_no_batch_has_one_image(options, given, expected, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setattr("oto_tf.geo.training.train", lambda **options: None)
    monkeypatch.setattr(os, "environ", dict(given))
    assert run(["train", "clean", "out.keras", *options]) == 0
    assert os.environ.get("TF_ENABLE_ONEDNN_OPTS") == expected
