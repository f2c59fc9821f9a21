import errno
import json
import os
import signal
import subprocess
import sys
import time

import pytest
import rasterio.shutil
from runs import OTO, fails, with_setup
from scenes import YCBCR, gap, read, scene, vrt, write

from oto_tf import OtoError, geo
from oto_tf.codecs import JPEG
from oto_tf.geo.run import journal
from oto_tf.geo.write import scratch
from oto_tf.geo.write.zarr import FOR_GDAL


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "in.tif", scene(256, 256), **YCBCR | {"blockxsize": 64, "blockysize": 64})


def fill_the_disk_after(chunks, monkeypatch):
    original, written = scratch.TileFile.write, []

    def write_or_fail(*arguments):
        if len(written) >= chunks:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        written.append(1)
        return original(*arguments)

    monkeypatch.setattr(scratch.TileFile, "write", write_or_fail)


def test_resuming_after_a_full_disk_does_only_the_rest(oto, source, tmp_path, monkeypatch):
    out = tmp_path / "out.tif"
    with monkeypatch.context() as patch:
        fill_the_disk_after(6, patch)
        result = oto("restore", source, out, "--chunk", 64, "--workers", 1)
    fails(result, "No space left on device", out)
    assert "--resume" in result.err

    luma, chroma = JPEG(75).tables
    for changed, options in [
        ("codec", {"codec": JPEG(tables=(luma, (*chroma[:-1], 1)))}),
        ("model", {"model": "best"}),
        ("chunk", {"chunk": 32}),
    ]:
        with pytest.raises(OtoError, match=f"the {changed}.* has changed"):
            geo.restore(source, out, **{"chunk": 64, "resume": True} | options)
    # As after a power cut: one chunk never reached the disk, and the journal ends in half a line.
    with rasterio.open(journal.folder_for(out) / "pixels.tif", "r+") as pixels:
        pixels.write(scene(4, 4, 1)[..., 0] * 0, 1, window=((0, 4), (0, 4)))
    with (journal.folder_for(out) / "journal").open("a") as log:
        log.write("\n1")
    report = geo.restore(source, out, chunk=64, resume=True)
    assert (report.resumed, report.pixels) == (5, 11 * 64**2)
    assert gap(read(out), read(geo.restore(source, tmp_path / "once.tif", chunk=64).destination)) == 0
    assert not list(tmp_path.glob(".*"))


def test_resuming_refuses_a_changed_source_and_a_plain_run_starts_afresh(oto, source, tmp_path, monkeypatch):
    out = tmp_path / "out.tif"
    with monkeypatch.context() as patch:
        fill_the_disk_after(2, patch)
        oto("restore", source, out, "--chunk", 64)
    write(source, scene(256, 256)[::-1], **YCBCR)
    fails(oto("restore", source, out, "--chunk", 64, "--resume"), "the source has changed", out)
    assert geo.restore(source, out, chunk=64).resumed == 0


def test_an_edit_that_keeps_the_size_and_the_time_stamp_is_noticed(oto, tmp_path, monkeypatch):
    source, out = write(tmp_path / "in.tif", scene(256, 256)), tmp_path / "out.tif"
    with monkeypatch.context() as patch:
        fill_the_disk_after(2, patch)
        oto("restore", source, out, "--chunk", 64)
    before = source.stat()
    with source.open("r+b") as file:
        file.seek(40_000)
        file.write(b"edited")
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    fails(oto("restore", source, out, "--resume"), "the source has changed", out)


def test_int8_and_float_are_not_mixed_across_workers_or_runs(tmp_path):
    int8, gpu = "ONNX Runtime in int8 on the CPU", "TensorFlow in bfloat16 on the GPU"
    first = journal.Journal(tmp_path, {}, resume=False)
    first.add(0, "sum", [gpu])
    first.add(1, "sum", ["TensorFlow in float32 on the CPU"])
    second = journal.Journal(tmp_path, {}, resume=True)
    second.recover(lambda *_: True)
    assert second.engines == first.engines and len(second.engines) == len(second.finished) == 2
    for record in (first, second):
        with pytest.raises(OtoError, match=f"cannot mix {int8} and {gpu}"):
            record.add(2, "sum", [int8])


def test_two_runs_do_not_share_a_destination(oto, source, tmp_path):
    with journal.locked(tmp_path / "out.tif") as folder:
        fails(oto("restore", source, tmp_path / "out.tif"), "Another run is writing", tmp_path / "out.tif")
        assert folder.exists()


def chunks_in(log):
    return sum(line[:1].isdigit() and line.endswith(".") for line in log.read_text().splitlines())


def test_ctrl_c_then_kill_then_resume(tmp_path):
    source, out = write(tmp_path / "in.tif", scene(1024, 1024), **YCBCR), tmp_path / "out.tif"
    log, done = journal.folder_for(out) / "journal", 0
    plain = {key: value for key, value in os.environ.items() if not key.startswith("TF_")}
    for stop in (signal.SIGINT, signal.SIGKILL):
        command = [*OTO, "restore", source, out, "--chunk", "48", "--resume"]
        heeds_ctrl_c = "signal.signal(signal.SIGINT, signal.default_int_handler)"
        process = subprocess.Popen(with_setup(heeds_ctrl_c, command), stderr=subprocess.PIPE, text=True, env=plain)
        while process.poll() is None and not (log.exists() and chunks_in(log) > done + 3):
            time.sleep(0.005)
        process.send_signal(stop)
        said, done = process.communicate()[1], chunks_in(log)
        assert not out.exists()
        if stop == signal.SIGINT:
            assert process.returncode == 130 and said.startswith("Interrupted.") and len(said.splitlines()) == 1
    assert geo.restore(source, out, chunk=48, resume=True).resumed == done
    assert gap(read(out), read(geo.restore(source, tmp_path / "once.tif").destination)) <= 1


def interrupt(source, out, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(OtoError, match="No space"):
        fill_the_disk_after(2, patch)
        geo.restore(source, out, chunk=32, workers=1)


@pytest.mark.parametrize("changed", ["a.tif", "a.tif.aux.xml", "inner.vrt"])
def test_resuming_names_the_file_that_changed_behind_a_wrapper(changed, tmp_path, monkeypatch):
    inner = vrt(tmp_path / "inner.vrt", (64, 64), [(write(tmp_path / "a.tif", scene(64, 64)), 0, 0)])
    source = vrt(tmp_path / "top.vrt", (96, 96), [(inner, 0, 0, (1, 2, 3), (96, 96))])
    interrupt(source, tmp_path / "out.tif", monkeypatch)
    with (tmp_path / changed).open("a") as file:
        file.write("\n")
    with pytest.raises(OtoError, match=rf"the source has changed since the first run \({changed}\)"):
        geo.restore(source, tmp_path / "out.tif", resume=True)


def test_resuming_survives_a_move_and_finds_the_chunk_size(tmp_path, monkeypatch):
    (tmp_path / "old").mkdir()
    source = vrt(tmp_path / "old/in.vrt", (64, 64), [(write(tmp_path / "old/a.tif", scene(64, 64)), 0, 0)])
    interrupt(source, tmp_path / "old/out.tif", monkeypatch)
    new = (tmp_path / "old").rename(tmp_path / "new")
    assert geo.restore(new / "in.vrt", new / "out.tif", resume=True).resumed == 2


def test_chunks_of_another_revision_are_redone(tmp_path, monkeypatch):
    source, out = write(tmp_path / "in.tif", scene(64, 64), **YCBCR), tmp_path / "out.tif"
    interrupt(source, out, monkeypatch)
    state = journal.earlier_state(journal.folder_for(out))
    state["revision"][0]["weights"] = "older"
    (journal.folder_for(out) / "state.json").write_text(json.dumps(state))
    report = geo.restore(source, out, resume=True)
    assert report.resumed == 0 and report.note.endswith("a different revision of the weights.")


@pytest.mark.parametrize(
    ("name", "step"), [("out.tif", "cog_driver._write_sidecar"), ("out.zarr", "zarr.gdal_xml.text_of")]
)
def test_a_kill_during_the_final_write_leaves_no_result_and_resumes(name, step, tmp_path):
    source, out = write(tmp_path / "in.tif", scene(64, 64)), tmp_path / name
    script = f"""
import os, pathlib, sys
from oto_tf.codecs import JPEG
from oto_tf import geo
from oto_tf.geo.write.encoders import cog_driver
from oto_tf.geo.write import zarr
step, journal = {step}, pathlib.Path(sys.argv[3])
{step} = lambda *args, **more: os.kill(os.getpid(), 9) if journal.exists() else step(*args, **more)
geo.restore(*sys.argv[1:3], chunk=32)
"""
    killed = subprocess.run([sys.executable, "-c", script, source, out, journal.folder_for(out) / "journal"])
    assert killed.returncode == -signal.SIGKILL and not out.exists()
    report = geo.restore(source, out, resume=True)
    assert (report.resumed, report.pixels) == (4, 0) and not list(tmp_path.glob(".*"))
    assert gap(read(out / FOR_GDAL if out.is_dir() else out), read(source)) == 0
