"""Whatever goes wrong: one clear line, nothing under the destination's name, and nothing lost."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import rasterio.shutil
from PIL import Image
from scenes import YCBCR, area, gap, read, scene, write

from oto_tf import OtoError, geo
from oto_tf.geo.run import journal
from oto_tf.geo.run.source import RestoredSource
from oto_tf.geo.write import scratch

OTO = [sys.executable, "-m", "oto_tf.geo"]


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "in.tif", scene(256, 256), **YCBCR | {"blockxsize": 64, "blockysize": 64})


def after(setup, command):
    """The command, after a line of Python. preexec_fn would fork this process, which gRPC's handlers may abort."""
    script = f"import os, resource, signal, sys; {setup}; os.execv(sys.argv[1], sys.argv[1:])"
    return [sys.executable, "-c", script, *command]


def fails(result, said, destination):
    assert result.status != 0 and not result.out and not destination.exists()
    assert len(result.err.splitlines()) == 1 and said in result.err


def fill_the_disk_after(chunks, monkeypatch):
    original, written = scratch.TileFile.write, []

    def write_or_fail(*arguments):
        if len(written) >= chunks:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        written.append(1)
        return original(*arguments)

    monkeypatch.setattr(scratch.TileFile, "write", write_or_fail)


@pytest.mark.parametrize("driver", ["GTiff", "COG", "JPEG", "JP2OpenJPEG", "PNG"])
@pytest.mark.parametrize("kept", [0.001, 0.5, 0.97])
def test_a_truncated_source(driver, kept, oto, tmp_path):
    options = {"compress": "jpeg"} if driver in ("GTiff", "COG") else {}
    path = write(tmp_path / "cut", scene(256, 256), driver=driver, **options)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept)])
    fails(oto("restore", path, tmp_path / "out.tif", "--chunk", 64), str(path), tmp_path / "out.tif")
    assert not list(tmp_path.glob(".*"))


def test_bad_sources_and_destinations(oto, source, tmp_path):
    out = tmp_path / "out.tif"
    (tmp_path / "notes.tif").write_text("not a raster")
    fails(oto("restore", tmp_path / "absent.tif", out), "absent.tif does not exist", out)
    fails(oto("restore", tmp_path / "notes.tif", out), "is not a raster", out)
    fails(oto("restore", source, tmp_path / "no/out.tif"), "does not exist", out)
    fails(oto("restore", source, "/proc/out.tif"), "Cannot write in the folder /proc", out)
    fails(oto("restore", source, "s3://bucket/out.tif"), "local file", out)
    fails(oto("restore", "", out), "name is empty", out)
    fails(oto("restore", tmp_path / "h\udcf6he.tif", out), "not UTF-8", out)
    fails(oto("restore", source, tmp_path / "h\udcf6he.tif"), "not UTF-8", out)
    fails(oto("restore", source, tmp_path / "out.jpg"), "is a GeoTIFF", out)
    fails(oto("restore", source), "Missing argument", out)
    fails(oto("restore", source, out, "--chunk", 0), "from 1 up", out)
    fails(oto("restore", source, out, "--workers", 0), "at least one worker", out)
    fails(oto("restore", tmp_path / "[bold]\x1b[2J.tif", out), "[bold]\\x1b[2J.tif", out)
    assert not list(tmp_path.glob(".*"))


def test_overwriting_is_asked_for_and_never_hits_the_source(oto, source, tmp_path):
    content, out = source.read_bytes(), tmp_path / "out.tif"
    (tmp_path / "soft.tif").symlink_to(source)
    (tmp_path / "hard.tif").hardlink_to(source)
    for name in ("in.tif", "soft.tif", "hard.tif"):
        assert "is the source" in oto("restore", source, tmp_path / name, "--overwrite").err
    assert source.read_bytes() == content

    out.write_text("precious")
    stale = tmp_path / "out.tif.aux.xml"
    stale.write_text("<PAMDataset><GeoTransform>0, 1, 0, 0, 0, 1</GeoTransform></PAMDataset>")
    assert "--overwrite" in oto("restore", source, out).err and out.read_text() == "precious"
    assert oto("restore", source, out, "--overwrite", "--quiet") == (0, "", "")
    assert read(out).shape == (256, 256, 3) and not stale.exists()


def test_a_disk_that_is_too_small_stops_the_run_at_once(oto, source, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=100_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    monkeypatch.setattr(RestoredSource, "read", None)
    fails(oto("restore", source, tmp_path / "out.tif"), "100.0 kB free", tmp_path / "out.tif")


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


@pytest.mark.parametrize("short", [1, 3000, 200_000])
def test_a_write_that_fails_while_compressing(short, tmp_path):
    source, out = write(tmp_path / "in.tif", scene(512, 1024)), tmp_path / "out.tif"
    # Without compression the result outgrows its scratch file, so a limit on file sizes stops it alone.
    size = geo.restore(source, out, creation_options={"COMPRESS": "NONE"}).destination.stat().st_size
    out.unlink()
    command = [*OTO, "restore", source, out, "--co", "COMPRESS=NONE"]
    limit = f"resource.setrlimit(resource.RLIMIT_FSIZE, ({size - short},) * 2)"
    result = subprocess.run(after(limit, command), capture_output=True, text=True)
    assert result.returncode == 1 and not out.exists()
    assert result.stderr.startswith("Error: Cannot write") and len(result.stderr.splitlines()) == 1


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
        process = subprocess.Popen(after(heeds_ctrl_c, command), stderr=subprocess.PIPE, text=True, env=plain)
        while process.poll() is None and not (log.exists() and log.read_text().count(".") > done + 3):
            time.sleep(0.005)
        process.send_signal(stop)
        said, done = process.communicate()[1], log.read_text().count(".")
        assert not out.exists()
        if stop == signal.SIGINT:
            assert process.returncode == 130 and said.startswith("Interrupted.") and len(said.splitlines()) == 1
    assert geo.restore(source, out, chunk=48, resume=True).resumed == done
    assert gap(read(out), read(geo.restore(source, tmp_path / "once.tif").destination)) <= 1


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


def test_a_folder_passes_over_no_raster_in_silence(oto, tmp_path):
    folder, elsewhere = tmp_path / "in", tmp_path / "elsewhere"
    for each in (folder, elsewhere):
        each.mkdir()
    write(elsewhere / "a.tif", scene(16, 16))
    (folder / "linked").symlink_to(elsewhere)
    (elsewhere / "loop").symlink_to(folder)
    (folder / "dangling.tif").symlink_to("gone.tif")
    area([(0, 0), (9, 0), (0, 9)]).to_file(folder / "vector.gpkg")
    for table in ("one", "two"):
        rasterio.shutil.copy(
            elsewhere / "a.tif", folder / "two.gpkg", "GPKG", raster_table=table, append_subdataset=True
        )
    (folder / "cut.gpkg").write_bytes((folder / "two.gpkg").read_bytes()[:9000])
    failed = ", ".join(str(folder / name) for name in ("cut.gpkg", "dangling.tif", "two.gpkg"))
    summary = oto("restore", folder, tmp_path / "out").err.splitlines()[-1]
    assert summary == f"4 files: 0 restored, 1 unchanged, 3 failed: {failed}"


def test_further_images_in_a_file_are_mentioned(oto, tmp_path):
    page = Image.fromarray(scene(16, 16))
    page.save(tmp_path / "pages.tif", save_all=True, append_images=[page, page], compression="jpeg")
    said = oto("restore", tmp_path / "pages.tif", tmp_path / "first.tif").err
    assert "first of 3 images" in said
    assert "restored jpeg" in oto("restore", said.split()[-1], tmp_path / "second.tif").err
