import os
from pathlib import Path
from typing import NamedTuple

import hypothesis
import pytest

from oto_tf.backend import start_quietly

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
hypothesis.settings.load_profile("seeded")
start_quietly()


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture(scope="session")
def shared():
    """The folder of reference data and weights, which the project does not ship."""
    folder = Path(os.environ.get("OTO_SHARED", Path(__file__).parents[2] / "shared"))
    if not (folder / "data").is_dir():
        pytest.skip(f"the reference data is not at {folder}")
    return folder


@pytest.fixture
def oto(capfd):
    """Runs the command line in this process: `oto("info", path)` gives its status, out and err."""
    from oto_tf.geo.cli import run

    def call(*arguments):
        capfd.readouterr()
        status = run([str(argument) for argument in arguments])
        return Outcome(status, *capfd.readouterr())

    return call
