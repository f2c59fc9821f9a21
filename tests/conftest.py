import os
from pathlib import Path
from typing import NamedTuple

import hypothesis
import pytest

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
hypothesis.settings.load_profile("seeded")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")  # On inputs this small, compiling is most of the time.
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Converted models do not go to the user's cache. Downloaded weights stay where they are."""
    os.environ.setdefault("HF_HOME", str(Path.home() / ".cache/huggingface"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def keras_engine(monkeypatch):
    """Restores with Keras's backend, as on a GPU."""
    monkeypatch.setenv("OTO_ENGINE", "keras")


@pytest.fixture
def quick_retries(monkeypatch):
    """A failed request is repeated without the pauses."""
    monkeypatch.setenv("GDAL_HTTP_RETRY_DELAY", "0.001")
    monkeypatch.setattr("oto_tf.geo.read.failures._PAUSES", (0, 0))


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
