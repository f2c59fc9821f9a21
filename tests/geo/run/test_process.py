import gc
import os
import subprocess
import sys
import threading

import dask.system
import pytest
from scenes import YCBCR, gap, read, scene, write

from oto_tf import geo
from oto_tf.geo.run import process

SETTING = "TF_NUM_INTRAOP_THREADS"


@pytest.mark.parametrize(
    ("claimed", "threads", "chunks", "own", "expected"),
    [
        ("one", 4, 100, {}, "1"),
        (None, 4, 100, {}, None),
        ("many", 4, 100, {}, None),
        ("one", 2, 100, {}, None),
        ("one", 4, 5, {}, None),
        ("one", 4, 100, {SETTING: "3"}, "3"),
        ("one", 4, 100, {"CUDA_VISIBLE_DEVICES": "0"}, None),
    ],
)
def test_only_a_process_of_our_own_with_work_for_every_core_limits_tensorflow(
    claimed, threads, chunks, own, expected, monkeypatch
):
    monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": ""} | own)
    monkeypatch.setattr(dask.system, "CPU_COUNT", 4)
    monkeypatch.setattr(process, "_claimed", threading.Event())
    monkeypatch.setattr(process, "_for_one_source", threading.Event())
    monkeypatch.setattr(gc, "freeze", lambda: None)
    monkeypatch.setattr(process, "start_quietly", lambda: None)
    monkeypatch.delitem(sys.modules, "keras")
    if claimed:
        process.claim(one_source=claimed == "one")
    process.start_backend(threads, chunks)
    assert os.environ.get(SETTING) == expected and gc.isenabled()


def test_the_command_gives_the_same_pixels_without_importing_what_it_does_not_need(tmp_path):
    source, out = write(tmp_path / "in.tif", scene(256, 512), **YCBCR), tmp_path / "out.tif"
    script = """
import sys, dask.system
from oto_tf.geo.cli import run
dask.system.CPU_COUNT = 2
assert run(sys.argv[1:]) == 0 and "tensorflow" in sys.modules and not {"jax", "scipy"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script, "restore", source, out, "--chunk", "64"], check=True)
    assert gap(read(out), read(geo.restore(source, tmp_path / "here.tif").destination)) <= 1
