import errno
import os
import signal
import subprocess
import time

import pytest
import rasterio.shutil
from runs import OTO, fails, with_setup
from scenes import YCBCR, gap, read, scene, write

from oto_tf import OtoError, geo
from oto_tf.geo.run import journal
from oto_tf.geo.write import scratch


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

    for changed, options in [("codec", {"codec": "jpeg:50"}), ("model", {"model": "best"}), ("chunk", {"chunk": 32})]:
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


def test_two_runs_do_not_share_a_destination(oto, source, tmp_path):
    with journal.locked(tmp_path / "out.tif") as folder:
        fails(oto("restore", source, tmp_path / "out.tif"), "Another run is writing", tmp_path / "out.tif")
        assert folder.exists()


def test_ctrl_c_then_kill_then_resume(tmp_path):
    source, out = write(tmp_path / "in.tif", scene(1024, 1024), **YCBCR), tmp_path / "out.tif"
    log, done = journal.folder_for(out) / "journal", 0
    plain = {key: value for key, value in os.environ.items() if not key.startswith("TF_")}
    for stop in (signal.SIGINT, signal.SIGKILL):
        command = [*OTO, "restore", source, out, "--chunk", "48", "--resume"]
        heeds_ctrl_c = "signal.signal(signal.SIGINT, signal.default_int_handler)"
        process = subprocess.Popen(with_setup(heeds_ctrl_c, command), stderr=subprocess.PIPE, text=True, env=plain)
        while process.poll() is None and not (log.exists() and log.read_text().count(".") > done + 3):
            time.sleep(0.005)
        process.send_signal(stop)
        said, done = process.communicate()[1], log.read_text().count(".")
        assert not out.exists()
        if stop == signal.SIGINT:
            assert process.returncode == 130 and said.startswith("Interrupted.") and len(said.splitlines()) == 1
    assert geo.restore(source, out, chunk=48, resume=True).resumed == done
    assert gap(read(out), read(geo.restore(source, tmp_path / "once.tif").destination)) <= 1
