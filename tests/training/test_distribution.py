"""Several devices, several workers, another backend and a killed run all reach the same model."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import training_setups
from training_setups import TINY, run

import oto_tf

SCRIPT = [sys.executable, training_setups.__file__]
# A worker listens on every interface, so workers get a network that has only loopback.
ISOLATED = ["unshare", "--map-root-user", "--net", "sh", "-ec"]


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return run(tmp_path_factory.mktemp("one-device") / "model.keras").get_weights()


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    """The files of a run that got SIGKILL after its second step."""
    folder = tmp_path_factory.mktemp("killed")
    assert subprocess.run([*SCRIPT, folder / "model.keras", "until-killed"]).returncode == -signal.SIGKILL
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def assert_same(path, weights, tolerance):
    for found, expected in zip(oto_tf.load(path).get_weights(), weights, strict=True):
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


def test_the_reference_run_moves_its_weights_far_more_than_the_tolerance(reference, tmp_path):
    barely = run(tmp_path / "model.keras", steps=1, rate=1e-12).get_weights()
    assert max(np.abs(a - b).max() for a, b in zip(reference[:1], barely[:1], strict=True)) > 1e-4


def test_two_logical_devices_reach_the_weights_of_one_also_with_a_downstream_network(reference, tmp_path):
    subprocess.run([*SCRIPT, tmp_path / "two.keras", "mirrored"], check=True)
    assert_same(tmp_path / "two.keras", reference, 1e-5)
    one = run(tmp_path / "one.keras", arch=TINY, recipe="muon", downstream=tmp_path / "two-backbone.keras")
    assert_same(tmp_path / "two-muon.keras", one.get_weights(), 1e-4)


def test_a_killed_run_resumes_to_the_same_weights(reference, killed, tmp_path):
    assert sorted(killed) == ["model.keras.checkpoint", "model.keras.csv"]
    for name, content in killed.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(oto_tf.OtoError, match="unfinished run"):
        run(tmp_path / "model.keras")
    with pytest.raises(oto_tf.OtoError, match="made with seed=0"):
        run(tmp_path / "model.keras", resume=True, seed=1)
    messages = []
    run(tmp_path / "model.keras", resume=True, log=messages.append)
    assert "Resuming at step 2 of a run of 8 steps." in messages
    assert_same(tmp_path / "model.keras", reference, 1e-6)
    steps = [int(line.split(",")[0]) for line in (tmp_path / "model.keras.csv").read_text().splitlines()[1:]]
    assert steps == sorted(set(steps)) and steps[:2] == [1, 2] and steps[-1] == 8
    assert not (tmp_path / "model.keras.checkpoint").exists()


def test_two_workers_resume_from_the_chief_and_reach_the_weights_of_one(reference, killed, tmp_path):
    try:
        subprocess.run([*ISOLATED, "ip link set lo up"], check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError) as error:
        pytest.skip(f"no loopback-only network namespace can be made here: {error}")
    folders, commands = [tmp_path / "chief", tmp_path / "other"], []
    for index, folder in enumerate(folders):
        folder.mkdir()
        cluster = {"worker": ["127.0.0.1:23451", "127.0.0.1:23452"]}
        config = json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})
        command = ["env", f"TF_CONFIG={config}", "timeout", "240", *SCRIPT, str(folder / "model.keras"), "resume"]
        commands.append(shlex.join(command))
    for name, content in killed.items():
        (folders[0] / name).write_bytes(content)
    subprocess.run([*ISOLATED, f"ip link set lo up; {commands[1]} & {commands[0]}; wait $!"], check=True)
    assert_same(folders[0] / "model.keras", reference, 1e-5)
    assert not list(folders[1].iterdir())


def test_jax_trains_from_arrays_without_tensorflow_or_rasterio(tmp_path, monkeypatch):
    pytest.importorskip("jax")
    from scenes import scene

    np.save(tmp_path / "scene.npy", scene(200, 160))
    start = run(tmp_path / "start.keras", steps=1)
    # With no score, the trained weights are saved whether or not they beat the start.
    monkeypatch.setattr("oto_tf.training.run.Run._validate", lambda run: None)
    program = f"""
import sys
sys.modules["tensorflow"] = sys.modules["rasterio"] = None
import numpy, oto_tf, oto_tf.training.run
oto_tf.training.run.Run._validate = lambda run: None
oto_tf.train([numpy.load("scene.npy")], "jax.keras", "jpeg:10", init="start.keras", recipe="paper", steps=8, reuse=2,
             **{training_setups.QUICK})
"""
    environment = os.environ | {"KERAS_BACKEND": "jax", "PYTHONPATH": str(Path(oto_tf.__file__).parents[1])}
    subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path, env=environment)
    on_tensorflow = run(tmp_path / "tf.keras", init=tmp_path / "start.keras").get_weights()
    assert np.abs(on_tensorflow[0] - start.get_weights()[0]).max() > 1e-4
    assert_same(tmp_path / "jax.keras", on_tensorflow, 5e-5)
