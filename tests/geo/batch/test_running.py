import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from runs import OTO, fails, with_setup
from scenes import YCBCR, gap, read, scene, write

from oto_tf import geo
from oto_tf.geo.batch import running
from oto_tf.geo.read import handles


@pytest.fixture
def folder(tmp_path):
    folder, random = tmp_path / "in", np.random.default_rng(0)
    folder.mkdir()
    for number in range(24):
        pixels = np.roll(scene(*random.integers(20, 90, 2)), number, axis=0)
        write(folder / f"{number:02}.tif", pixels, **YCBCR | {"jpeg_quality": int(random.integers(20, 90))})
    return folder


def test_a_folder_goes_on_past_a_failure_and_lists_it(oto, tmp_path):
    folder = tmp_path / "in"
    (folder / "deep").mkdir(parents=True)
    write(folder / "deep/a.tif", scene(), **YCBCR)
    write(folder / "b.tif", scene())
    write(folder / "b.jpg", scene(), driver="JPEG")
    (folder / "broken.tif").write_text("no")
    result = oto("restore", folder, folder / "out")
    assert result.status == 1
    assert result.err.splitlines()[-1] == f"4 files: 2 restored, 1 unchanged, 1 failed: {folder / 'broken.tif'}"
    written = sorted(file.relative_to(folder / "out") for file in (folder / "out").rglob("*.*"))
    assert written == [Path("b.jpg.tif"), Path("b.tif"), Path("deep/a.tif")]
    (folder / "broken.tif").unlink()
    assert oto("restore", folder, folder / "out", "--resume") == (0, "", "3 files: 0 restored, 3 done before.\n")
    assert "is one of the sources" in oto("restore", folder, folder, "--overwrite").err
    assert "both be written" in oto("restore", folder / "b.tif", folder / "out/b.tif", tmp_path / "other").err


def test_files_side_by_side_get_the_pixels_that_each_gets_alone(oto, folder, tmp_path):
    (folder / "10.tif").write_text("no")
    result = oto("restore", folder, tmp_path / "out", "--workers", 4)
    assert result.err.splitlines()[-1] == f"24 files: 23 restored, 1 failed: {folder / '10.tif'}"
    assert len(result.err.splitlines()) == 25
    results = list((tmp_path / "out").iterdir())
    assert len(results) == 23
    for each in results:
        alone = geo.restore(folder / each.name, tmp_path / "alone.tif", overwrite=True)
        assert gap(read(each), read(alone.destination)) <= 1


def test_each_source_is_opened_once(oto, folder, tmp_path, monkeypatch):
    opened, open_raster = [], handles.open_raster
    monkeypatch.setattr(running, "can_fork", lambda *_: False)
    monkeypatch.setattr(handles, "open_raster", lambda name, *rest: opened.append(name) or open_raster(name, *rest))
    assert oto("restore", folder, tmp_path / "out").status == 0
    assert sorted(opened) == sorted(map(str, folder.iterdir()))


def test_only_files_that_fit_in_a_chunk_share_the_machine(oto, folder, tmp_path, monkeypatch):
    write(folder / "05.tif", scene(200, 200), **YCBCR)
    alone, restore = [], running.write_raster

    def watched(source, target, options):
        if threading.current_thread() is threading.main_thread():
            alone.append(target.name)
        return restore(source, target, options)

    monkeypatch.setattr(running, "write_raster", watched)
    assert oto("restore", folder, tmp_path / "out", "--chunk", 128).status == 0
    assert alone == ["00.tif", "05.tif"]


def test_an_interrupt_starts_no_more_files_and_the_rest_can_be_resumed(oto, folder, tmp_path, monkeypatch):
    restore = running.write_raster

    def interrupted(source, target, options):
        if target.name == "02.tif":
            raise KeyboardInterrupt
        time.sleep(0.05)
        return restore(source, target, options)

    with monkeypatch.context() as patch:
        patch.setattr(running, "write_raster", interrupted)
        assert oto("restore", folder, tmp_path / "out", "--workers", 2).status == 130
    done = len(list((tmp_path / "out").iterdir()))
    assert done < 12
    summary = oto("restore", folder, tmp_path / "out", "--resume").err.splitlines()[-1]
    assert summary == f"24 files: {24 - done} restored, {done} done before."


def test_a_result_is_done_only_if_its_tags_say_so(oto, tmp_path):
    folder, out = tmp_path / "in", tmp_path / "out"
    folder.mkdir()
    for name in "abcd":
        write(folder / f"{name}.tif", scene(16, 16))
    assert oto("restore", folder, out).status == 0
    write(folder / "a.tif", scene(16, 16)[::-1])
    write(out / "b.tif", scene(16, 16))
    (out / "c.tif").write_bytes((out / "d.tif").read_bytes())
    said = oto("restore", folder, out, "--resume").err.splitlines()
    assert ["another source" in said[0], "does not say" in said[1], "another source" in said[2]] == [True] * 3
    assert "1 done before, 3 failed" in said[3]
    assert oto("restore", folder, out, "--resume", "--overwrite").err.endswith("3 unchanged, 1 done before.\n")
    for option in (["--model", "best"], ["--codec", "jpeg:50"], ["--co", "COMPRESS=LZW"]):
        assert oto("restore", folder, out, "--resume", *option).err.count("other settings") == 4


def test_an_unforeseen_error_stops_one_file_and_shows_no_traceback(oto, tmp_path, monkeypatch):
    sources, restore = [write(tmp_path / f"{name}.tif", scene(16, 16)) for name in "ab"], running.write_raster
    monkeypatch.setattr(running, "write_raster", lambda a, *b, **c: {}["odd"] if "a.tif" in a else restore(a, *b, **c))
    result = oto("restore", *sources, tmp_path / "out")
    assert "Unexpected KeyError: 'odd'" in result.err and "1 unchanged, 1 failed" in result.err
    monkeypatch.setattr("oto_tf.geo.restoring.write_raster", running.write_raster)
    fails(oto("restore", sources[0], tmp_path / "one.tif"), "Unexpected KeyError", tmp_path / "one.tif")


def test_closed_pipes_stop_no_work(tmp_path):
    sources = [write(tmp_path / f"{name}.tif", scene(16, 16)) for name in "abc"]
    reader, writer = os.pipe()
    os.close(reader)
    assert subprocess.run([*OTO, "restore", *sources, tmp_path / "out"], stderr=writer).returncode == 0
    assert len(list((tmp_path / "out").iterdir())) == 3
    info = subprocess.run([*OTO, "info", sources[0]], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (info.returncode, info.stderr) == (141, b"")


def test_processes_of_their_own_restore_small_files_and_report_errors(folder, tmp_path):
    (folder / "10.tif").write_text("no")
    result = subprocess.run([*OTO, "restore", folder, tmp_path / "out"], capture_output=True, text=True)
    lines = result.stderr.splitlines()
    assert lines[-1] == f"24 files: 23 restored, 1 failed: {folder / '10.tif'}"
    assert len(lines) == 25 and "is not a raster" in lines[10]
    assert gap(read(tmp_path / "out/23.tif"), read(geo.restore(folder / "23.tif", tmp_path / "a.tif").destination)) <= 1


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
@pytest.mark.parametrize("stop", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_no_process_outlives_a_run_that_is_stopped(stop, folder, tmp_path):
    for number in range(400):
        (folder / f"more-{number}.tif").hardlink_to(folder / "00.tif")
    command = with_setup("signal.signal(signal.SIGINT, signal.SIG_DFL)", [*OTO, "restore", folder, tmp_path / "out"])
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as run:
        assert run.stderr.readline() and run.stderr.readline() and psutil.Process(run.pid).children()
        (os.killpg if stop == "SIGINT" else os.kill)(run.pid, signal.Signals[stop])
        said = run.communicate(timeout=60)[1]  # The pipe closes with the last child.
    assert "Traceback" not in said and len(left := list((tmp_path / "out").iterdir())) < 400
    if stop != "SIGKILL":
        assert run.returncode == 130 and all(file.suffix == ".tif" for file in left)
