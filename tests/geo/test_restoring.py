import tracemalloc

import numpy as np
import pytest
from runs import fails, restored
from scenes import YCBCR, gap, read, scene, write

import oto_tf
from oto_tf.geo.run.job import prepare
from oto_tf.inference import models

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "in.tif", scene(256, 256), **YCBCR | {"blockxsize": 64, "blockysize": 64})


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
    fails(oto("restore", source, tmp_path / "out.nc"), "is named .tif", out)
    fails(oto("restore", source), "Missing argument", out)
    fails(oto("restore", source, out, "--chunk", 0), "from 1 up", out)
    fails(oto("restore", source, out, "--workers", 0), "at least one worker", out)
    fails(oto("restore", tmp_path / "[bold]\x1b[2J.tif", out), "[bold]\\x1b[2J.tif", out)
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize(
    ("shape", "chunks"),
    [
        ((10, 15), (16, 1024)),
        ((600, 600), (200, 512)),
        ((383, 1025), (100, None)),
        ((1500, 9), (17, 300)),
        ((9, 1500), (50, 100_000)),
    ],
)
def test_any_chunk_size_gives_the_whole_image_result(shape, chunks, tmp_path, monkeypatch):
    source = write(tmp_path / "in.tif", scene(*shape), **YCBCR)
    (decision,) = prepare(source).decisions.values()
    (only_pass,) = decision.codec.passes(3, np.dtype("uint8"))
    padded = np.pad(read(source), [(0, -side % 8) for side in shape] + [(0, 0)], "edge")
    bare = models.resolve("jpeg-fast").engine().run(padded[None], only_pass.parameters)[0, : shape[0], : shape[1]]
    whole = decision.restoration.restore(decision.restoration.extent, read(source))
    with monkeypatch.context() as unchecked:
        unchecked.setattr("oto_tf.inference.checks.Checks.apply", lambda *_: None)
        assert gap(decision.restoration.restore(decision.restoration.extent, read(source)), bare) <= 1
    for chunk in chunks:
        result = read(restored(source, chunk=chunk, workers=3))
        assert gap(result, whole) <= 1
    assert gap(result[-8:, -8:], read(source)[-8:, -8:]) > 0


def test_any_network_runs_from_its_file_without_seams(oto, tmp_path):
    model = oto_tf.OTO("RDC", width=2)
    head = model.get_layer("head")
    head.kernel.assign(head.kernel * 20)
    model.save(tmp_path / "own.keras")
    source = write(tmp_path / "in.tif", scene(99, 131), **YCBCR)
    assert oto("restore", source, tmp_path / "out.tif", "--model", tmp_path / "own.keras", "--chunk", 48).status == 0
    result = read(tmp_path / "out.tif")
    assert gap(result, oto_tf.restore(read(source), "jpeg:75", model)) <= 1 < gap(result, read(source))


def test_memory_does_not_follow_the_raster(tmp_path):
    pixels = scene(2048, 2048)
    source = write(tmp_path / "in.tif", pixels, **YCBCR)
    restored(write(tmp_path / "small.tif", scene(), **YCBCR))
    tracemalloc.start()
    restored(source, chunk=256, workers=2)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < pixels.nbytes / 3
