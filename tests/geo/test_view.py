"""Views, read by real clients from a server of the test's own."""

import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import pytest
import rasterio
from affine import Affine
from rasterio.enums import Resampling
from scenes import TRANSFORM, YCBCR, gap, read, scene, vrt, write

from oto_tf import OtoError, geo
from oto_tf.geo.read.hooks.computed_files import computed_file
from oto_tf.geo.read.mosaics.warping import warped
from oto_tf.geo.read.sources.joining import joined
from oto_tf.geo.run import virtual_tiff
from oto_tf.geo.run.source import RestoredSource
from oto_tf.geo.views import content

needs_gdal = pytest.mark.skipif(not shutil.which("gdalwarp"), reason="needs GDAL's programs")


@pytest.fixture(scope="module", autouse=True)
def no_proxy():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        yield


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """A masked JPEG file of two tiles with an overview, and its restoration."""
    folder, mask = tmp_path_factory.mktemp("view"), np.ones((151, 601), bool)
    mask[:30, :50] = False
    with rasterio.open(source := write(folder / "my ortho.tif", scene(151, 601), mask, **YCBCR), "r+") as dataset:
        dataset.build_overviews([2], Resampling.nearest)
        dataset.update_tags(CREDIT="Ünal")
        dataset.descriptions = "r", "g", "b"
    geo.restore(source, folder / "restored.tif")
    return source, folder / "restored.tif"


@pytest.fixture(scope="module")
def url(files):
    with geo.view(files[0]) as address:
        yield address


def ask(url, method="GET", path=None, **headers):
    connection = HTTPConnection(urlsplit(url).netloc, timeout=300)
    connection.request(method, path or urlsplit(url).path, headers=headers)
    answer = connection.getresponse()
    return answer.status, answer.read(), answer.headers


def test_rasterio_reads_the_result_of_restore_in_this_process(url, files):
    with rasterio.open(url) as view, rasterio.open(files[1]) as result:
        assert view.checksum(1) == result.checksum(1)  # rasterio holds Python's lock throughout this call.
        assert gap(view.read(), result.read()) == 0 and (view.read_masks() == result.read_masks()).all()
        for name in ("crs", "transform", "colorinterp", "descriptions", "nodata", "mask_flag_enums"):
            assert getattr(view, name) == getattr(result, name)
        assert (view.tags()["CREDIT"], view.tags()["OTO_MODEL"], view.overviews(1)) == ("Ünal", "jpeg-fast", [2, 4])
    with rasterio.open(url, overview_level=0) as view, rasterio.open(files[0], overview_level=0) as source:
        assert gap(view.read(), source.read()) == 0 and (view.read_masks() == source.read_masks()).all()


@needs_gdal
@pytest.mark.parametrize("prefix", ["", "/vsicurl/"])
def test_gdalwarp(prefix, url, files, tmp_path):
    for name, source in (("view.tif", prefix + url), ("file.tif", files[1])):
        subprocess.run(["gdalwarp", "-q", "-t_srs", "EPSG:3857", "-dstalpha", source, tmp_path / name], check=True)
    assert gap(read(tmp_path / "view.tif"), read(tmp_path / "file.tif")) == 0


def test_a_program_with_a_warped_view_ends_in_silence(files):
    program = "import sys\nfrom oto_tf import geo\nwith geo.view(sys.argv[1], crs=4326, model='tiny'): pass"
    result = subprocess.run([sys.executable, "-c", program, files[0]], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_rio_tiler_on_several_threads(url, files):
    from rio_tiler.io import Reader

    def tile(source):
        with Reader(str(source)) as reader:
            west, _, _, north = reader.get_geographic_bounds("EPSG:4326")
            return reader.tile(*reader.tms.tile(west + 3e-4, north - 3e-4, 18)).array

    expected = tile(files[1])
    with ThreadPoolExecutor(3) as pool:
        assert all(
            gap(each.data, expected.data) == 0 and (each.mask == expected.mask).all()
            for each in pool.map(tile, [url] * 3)
        )
    assert not expected.mask.all()


def test_any_range_gives_the_same_bytes_and_nothing_else_is_served(url):
    status, whole, _ = ask(url)
    assert status == 200 and int(ask(url, "HEAD")[2]["Content-Length"]) == len(whole)
    random = np.random.default_rng(0)
    for start, length in zip(random.integers(0, len(whole), 20), 2 ** random.integers(0, 21, 20), strict=True):
        assert ask(url, Range=f"bytes={start}-{start + length - 1}")[:2] == (206, whole[start : start + length])
    assert ask(url, Range="bytes=-5")[1] == whole[-5:] and ask(url, Range="bytes=3-1000")[1] == whole[3:1001]
    assert {ask(url, Range=bad)[0] for bad in (f"bytes={len(whole)}-", "bytes=9-1", "bytes=0-1,5-6", "rows=1")} == {416}
    assert urlsplit(url).hostname == "127.0.0.1" and url.endswith("/my-ortho.tif")
    assert {ask(url, Host=host)[0] for host in ("example.com", "127.0.0.1.example.com", "")} == {403}
    path = urlsplit(url).path
    assert {ask(url, path=other)[0] for other in ("/", "/my-ortho.tif", f"{path}.aux.xml", f"{path}/../x.tif")} == {404}
    assert ask(url, "DELETE")[0] == 405


def test_the_command_serves_a_vast_mosaic_lazily_and_a_failed_tile_is_an_error(files, tmp_path):
    good, bad = (write(tmp_path / name, scene(64, 64), **YCBCR) for name in ("good.tif", "bad.tif"))
    mosaic = vrt(tmp_path / "vast.vrt", (320_000, 320_000), [(good, 0, 0), (bad, 300_000, 300_000)])
    bad.write_bytes(b"lost")
    command = [sys.executable, "-m", "oto_tf.geo", "view", mosaic]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().strip()
            status, _, headers = ask(url)
            assert (status, ask(url, Range="bytes=0-")[0]) == (303, 416)
            geo.restore(good, tmp_path / "restored.tif")
            for name in (url, ask(url, path=headers["Location"])[1].decode()):
                with rasterio.open(name) as view:
                    assert (
                        gap(view.read(window=((0, 64), (0, 64))).transpose(1, 2, 0), read(tmp_path / "restored.tif"))
                        == 0
                    )
                    with pytest.raises(rasterio.errors.RasterioIOError):
                        view.read(window=((300_000, 300_064), (300_000, 300_064)))
        finally:
            server.send_signal(signal.SIGTERM)
        assert "bad.tif is not a raster" in server.stderr.read() and server.wait() == 130


def test_a_view_of_a_warped_folder(tmp_path):
    (folder := tmp_path / "tiles").mkdir()
    for left in (0, 80):
        write(folder / f"{left}.tif", scene(64, 64), transform=TRANSFORM @ Affine.translation(left, 0), **YCBCR)
    geo.restore(folder, tmp_path / "out.tif", crs=3857, resampling="cubic")
    with geo.view(folder, crs=3857, resampling="cubic") as url, rasterio.open(url) as view:
        pixels, mask = view.read(), view.read_masks()
    with rasterio.open(tmp_path / "out.tif") as result:
        assert gap(pixels, result.read()) == gap(mask, result.read_masks()) == 0 and 0.8 < mask.mean() / 255 < 0.9
    with pytest.raises(ConnectionRefusedError):
        ask(url)


@pytest.mark.parametrize("profile", [{}, {"nodata": 0}, {"alpha": "yes", "photometric": "rgb"}])
@pytest.mark.parametrize("by_gdal", [False, pytest.param(True, marks=needs_gdal)])
def test_zooming_out_on_a_warped_mosaic_reads_the_files_overviews(profile, by_gdal, tmp_path):
    (folder := tmp_path / "tiles").mkdir()
    for left in (0, 768):
        pixels, place = np.full((512, 512, 3 + ("alpha" in profile)), 255, "uint8"), Affine.translation(left, 0)
        with rasterio.open(write(folder / f"{left}.tif", pixels, transform=TRANSFORM @ place, **profile), "r+") as file:
            file.build_overviews([2, 4, 8])
            file.write(np.full((3, 512, 512), 9, "uint8"), [1, 2, 3])
    if by_gdal:
        for command in ("gdalbuildvrt a.vrt tiles/0.tif tiles/768.tif", "gdalwarp -t_srs EPSG:3857 a.vrt b.vrt"):
            subprocess.run(command.split(), cwd=tmp_path, check=True, capture_output=True)
    view = content.Content(RestoredSource.open(tmp_path / "b.vrt" if by_gdal else warped(joined(folder), 3857)))
    with computed_file(view) as name, rasterio.open(name, OVERVIEW_LEVEL=1) as overview:
        row, mask = overview.read(1)[64], overview.dataset_mask()[64]
    assert row[[60, 160, 260]].tolist() == [255, 0, 255]
    assert mask[[60, 160, 260]].tolist() == [255, 255 * (by_gdal and not profile), 255]


def test_reading_in_order_restores_each_tile_once_and_a_few_ahead(tmp_path, monkeypatch):
    restored = []
    monkeypatch.setattr(content, "read_restored", lambda source, box: restored.append(box) or source.raster.read(box))
    monkeypatch.setattr(content, "threads_for", lambda _: 2)
    view = content.Content(RestoredSource.open(write(tmp_path / "a.tif", scene(8, 12 * 512, 1))))
    for start in range(view._restored.start, view._restored.end, view._restored.tile_bytes)[:3]:
        view.read(start, start + 1)
    view._pool.shutdown()
    assert sorted(box.left // 512 for box in restored) == list(range(7))


def test_an_error_in_starting_reaches_the_caller(files):
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(OtoError, match="Cannot listen on port"):
        geo.view(files[0], port=taken.getsockname()[1]).__enter__()


def test_only_the_full_resolution_restores_and_the_cache_is_bounded(files, monkeypatch):
    restored = []
    monkeypatch.setattr(content, "read_restored", lambda source, box: restored.append(box) or source.raster.read(box))
    monkeypatch.setattr(virtual_tiff, "_CACHE_BYTES", 2**20)
    view = content.Content(RestoredSource.open(files[0]))
    pixels = view._restored
    view.read(0, pixels.start), view.read(pixels.end, view.size)
    assert not restored
    view.read(pixels.start, pixels.start + 1), view.read(pixels.start + 1, pixels.start + 2)
    assert len(restored) == 1
    view.read(pixels.end - 1, pixels.end)
    assert (pixels.is_cached(0), pixels.is_cached(1)) == (False, True)


@pytest.mark.parametrize(("dtype", "bands", "nodata"), [("uint16", 5, 0), ("float32", 1, np.nan), ("uint8", 4, None)])
@pytest.mark.filterwarnings("ignore:.*was left as it is")
def test_other_types_and_bands(dtype, bands, nodata, tmp_path):
    source = write(tmp_path / "a.tif", scene(40, 300, bands).astype(dtype), nodata=nodata)
    view = content.Content(RestoredSource.open(source))
    (tmp_path / "b.tif").write_bytes(view.read(0, view.size))
    with rasterio.open(tmp_path / "b.tif") as copy, rasterio.open(source) as original:
        assert gap(copy.read(), original.read()) == 0
        assert repr((copy.dtypes, copy.nodata, copy.colorinterp)) == repr(
            (original.dtypes, original.nodata, original.colorinterp)
        )
    source.unlink()
    with pytest.raises(OtoError, match="changed or gone"):
        view.read(0, 8)
