"""A read gives the file's own pixels or an error, whatever happens to a request or to the stored bytes."""

import json
import logging
import sqlite3
import subprocess
import sys

import numpy as np
import pytest
import rasterio.shutil
from rasterio.vrt import WarpedVRT
from scenes import CRS, TRANSFORM, YCBCR, area, gap, read, scene, vrt, write

from oto_tf import geo
from oto_tf.geo.detect.headers import detect
from oto_tf.geo.errors import SourceError
from oto_tf.geo.read import handles
from oto_tf.geo.read.raster import Raster
from oto_tf.geo.read.sources.files_behind import files_behind

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

# /FAULT/TIMES/PERCENT/NAME spoils the range that holds the byte at PERCENT of the file, the first TIMES times.
# A suffix in place of PERCENT spoils every request for a file with that suffix.
SERVER = """
import collections, http.server, pathlib, re
spoilt = collections.Counter()
class Flaky(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        _, fault, times, percent, name = self.path.split("/", 4)
        if not pathlib.Path(name).is_file():
            return self.send_error(404)
        data = pathlib.Path(name).read_bytes()
        wanted = re.match(r"bytes=(\\d+)-(\\d+)", self.headers.get("Range", ""))
        start, stop = (int(wanted[1]), min(int(wanted[2]) + 1, len(data))) if wanted else (0, len(data))
        if percent.isdigit():
            at = len(data) * int(percent) // 100
            spoil = self.command == "GET" and start <= at < stop
        else:
            at, spoil = len(data) // 2, name.endswith(percent) and (fault != "cut" or self.command == "GET")
        spoil = spoil and spoilt[self.path] < int(times)
        spoilt[self.path] += spoil
        if spoil:
            pathlib.Path("spoilt").touch()
        if spoil and fault != "cut":
            return None if fault == "drop" else self.send_error(int(fault))
        self.send_response(206 if wanted else 200)
        self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{len(data)}")
        self.send_header("Content-Length", str(stop - start))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(data[start : at if spoil else stop])
    do_HEAD = do_GET
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Flaky)
print(server.server_port, flush=True)
server.serve_forever()
"""
FORMATS = {
    "a.tif": {"driver": "COG", "compress": "deflate", "blocksize": 128, "overviews": "none"},
    "a.jp2": {"driver": "JP2OpenJPEG", "quality": 100, "reversible": "yes", "blockxsize": 128, "blockysize": 128},
    "a.jpg": {"driver": "JPEG", "quality": 98},
    "a.gpkg": {"driver": "GPKG", "tile_format": "JPEG", "quality": 98, "blocksize": 128},
    "a.img": {"driver": "ENVI"},
}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    clean = write(folder / "clean.tiff", scene(512, 512))
    for name, options in FORMATS.items():
        rasterio.shutil.copy(clean, folder / name, **options)
    small = write(folder / "small.tiff", scene(16, 16))
    rasterio.shutil.copy(small, folder / "pam.png")
    rasterio.shutil.copy(small, folder / "world.png", worldfile=True)
    (folder / "world.png.aux.xml").unlink()
    (folder / "world.prj").write_text(rasterio.CRS.from_string(CRS).to_wkt())
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK="NO"):
        write(folder / "masked.tif", scene(16, 16), mask=np.eye(16, dtype=bool))
    command = [sys.executable, "-c", SERVER]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        yield folder, f"/vsicurl/http://127.0.0.1:{int(server.stdout.readline())}"
        server.kill()


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch, quick_retries):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield
    handles.forget_all()


def pixels_of(name):
    raster = Raster.open(name)
    return raster.read(raster.extent).pixels


@pytest.mark.parametrize("coding", ["PNG", "JPEG"])
def test_a_remote_mbtiles_file_has_all_its_tiles(coding, served, tmp_path):
    (folder, url), side = served, 20037508.342789244 / 2**14
    place = {"crs": "EPSG:3857", "transform": rasterio.transform.from_bounds(0, 0, 4 * side, 4 * side, 1024, 1024)}
    clean, name = write(tmp_path / "clean.tif", scene(1024, 1024), **place), f"{coding}.mbtiles"
    rasterio.shutil.copy(clean, folder / name, driver="MBTiles", tile_format=coding)
    remote, local = (
        read(geo.restore(f"{top}/{name}", tmp_path / "out.tif", model="tiny", overwrite=True).destination)
        for top in (f"{url}/503/0/0", folder)
    )
    assert gap(remote, local) == 0 and remote[..., 3].all()


@pytest.mark.parametrize("percent", [0, 60])
@pytest.mark.parametrize("fault", ["503", "cut", "drop"])
@pytest.mark.parametrize("name", FORMATS)
def test_a_request_that_fails_once_is_repeated(name, fault, percent, served, capfd):
    folder, url = served
    (folder / "spoilt").unlink(missing_ok=True)
    assert gap(pixels_of(f"{url}/{fault}/1/{percent}/{name}"), read(folder / name)) == 0
    assert (folder / "spoilt").exists() and not capfd.readouterr().err


@pytest.mark.parametrize("fault", ["403", "503", "cut"])
@pytest.mark.parametrize("name", FORMATS)
def test_a_request_that_keeps_failing_is_an_error_whatever_is_logged(name, fault, served, caplog):
    caplog.set_level(logging.CRITICAL, "rasterio._err")
    with pytest.raises(SourceError, match="out of reach"):
        pixels_of(f"{served[1]}/{fault}/9999/60/{name}")


@pytest.mark.parametrize(("fault", "times"), [("503", 1), ("cut", 1), ("403", 9999)])
@pytest.mark.parametrize("name", ["a.tif", "a.jp2"])
@pytest.mark.parametrize("mosaic", ["a.vrt", "a.gti.gpkg"])
def test_the_same_holds_behind_a_local_mosaic(mosaic, name, fault, times, served, tmp_path):
    folder, url = served
    remote, path = f"{url}/{fault}/{times}/{50 + len(mosaic)}/{name}", tmp_path / mosaic
    if mosaic == "a.vrt":
        path.write_text(
            vrt(path, (512, 512), [(folder / name, 0, 0)]).read_text().replace(f'1">{name}', f'0">{remote}')
        )
    else:
        area([(0, 0), (512, 0), (512, 512), (0, 512)]).assign(location=remote).to_file(path)
    if times == 1:
        assert gap(pixels_of(path), read(folder / name)) == 0
    else:
        with pytest.raises(SourceError):
            pixels_of(path)


def test_a_geopackage_behind_a_vrt_is_no_exception(served, oto, tmp_path):
    folder, url = served
    path = vrt(tmp_path / "a.vrt", (256, 256), [(folder / "a.img", 0, 0, (1, 2, 3), (256, 256))])
    path.write_text(path.read_text().replace('1">a.img', f'0">{url}/403/9999/61/a.gpkg'))
    result = oto("restore", path, tmp_path / "out.tif")
    assert result.status == 1 and "403" in result.err and len(result.err.splitlines()) == 1


def test_a_remote_geopackage_gives_its_tables(served, oto):
    found = json.loads(oto("info", f"{served[1]}/cut/1/40/a.gpkg", "--json").out)["regions"][0]
    assert (found["codec"], found["basis"]) == ("jpeg:98,mode=420", "header")


@pytest.mark.parametrize("wrapper", ["plain", "nested", "warped"])
def test_a_geopackage_is_no_exception_for_any_reader_of_a_vrt(wrapper, served, tmp_path, capfd):
    folder, url = served
    path = tmp_path / "a.vrt"
    with rasterio.open(folder / "a.gpkg") as local, WarpedVRT(local) as warped:
        rasterio.shutil.copy(warped if wrapper == "warped" else local, path, driver="VRT")
    outer = vrt(tmp_path / "outer.vrt", (512, 512), [(path, 0, 0)]) if wrapper == "nested" else path
    path.write_text(path.read_text().replace(str(folder), f"{url}/403/9999/{50 + len(wrapper)}"))
    with pytest.raises(SourceError, match="403"):
        geo.open(outer).compute()
    assert not capfd.readouterr().err


@pytest.mark.parametrize("fault", ["500", "drop", "cut"])
@pytest.mark.parametrize(
    ("name", "sidecar"), [("masked.tif", "msk"), ("pam.png", "xml"), ("world.png", "wld"), ("world.png", "prj")]
)
def test_a_sidecar_that_does_not_arrive_is_not_taken_for_absent(name, sidecar, fault, served, capfd):
    raster = Raster.open(f"{served[1]}/{fault}/1/{sidecar}/{name}")
    assert raster.georeferencing() == (TRANSFORM, CRS) and raster.has_mask == (sidecar == "msk")
    for _ in range(2):  # GDAL would remember the failure as an absence.
        with pytest.raises(SourceError, match=f"{sidecar} is out of reach"):
            Raster.open(f"{served[1]}/{fault}/9999/{sidecar}/{name}").georeferencing()
    assert not capfd.readouterr().err


def test_the_sidecars_of_a_remote_source_are_among_its_files(served):
    name = f"{served[1]}/none/0/0/masked.tif"
    assert files_behind(name) == [name, f"{name}.msk"]


def cut_short(stream):
    """An end marker in the middle of the scan, as after a lost sector."""
    middle = len(stream) // 2
    return stream[:middle] + b"\xff\xd9" + stream[middle + 2 :]


@pytest.mark.parametrize("name", ["a.jpg", "a.tif", "a.ntf", "a.gpkg", "a.vrt"])
def test_a_jpeg_that_the_decoder_calls_corrupt_is_an_error(name, tmp_path, monkeypatch):
    options = {".tif": YCBCR, ".ntf": {"driver": "NITF", "ic": "C3"}, ".gpkg": FORMATS["a.gpkg"]}
    path = tmp_path / name.replace("vrt", "jpg")
    rasterio.shutil.copy(write(tmp_path / "clean.tif", scene(256, 512)), path, **options.get(path.suffix, {}))
    if name == "a.gpkg":
        with sqlite3.connect(path) as database:
            database.create_function("cut_short", 1, cut_short)
            database.execute("UPDATE a SET tile_data = cut_short(tile_data) WHERE tile_column = 1")
    else:
        path.write_bytes(cut_short(path.read_bytes()[:-9000]) + path.read_bytes()[-9000:])
    source = vrt(tmp_path / name, (256, 512), [(path, 0, 0)]) if name == "a.vrt" else path
    for _ in range(2):
        with pytest.raises(SourceError, match="Corrupt JPEG data"):
            pixels_of(source)
    monkeypatch.setenv("GDAL_ERROR_ON_LIBJPEG_WARNING", "FALSE")
    assert pixels_of(source).any()


def test_a_tile_that_is_no_image_is_an_error(tmp_path):
    rasterio.shutil.copy(write(tmp_path / "clean.tif", scene(256, 256)), tmp_path / "a.gpkg", **FORMATS["a.gpkg"])
    with sqlite3.connect(tmp_path / "a.gpkg") as database:
        database.execute("UPDATE a SET tile_data = zeroblob(99) WHERE tile_column = 1 AND tile_row = 1")
    with pytest.raises(SourceError, match="damaged"):
        pixels_of(tmp_path / "a.gpkg")


def test_stray_bytes_in_a_header_are_no_corruption(tmp_path):
    path = write(tmp_path / "a.jpg", scene(), driver="JPEG")
    expected = read(path)
    path.write_bytes(path.read_bytes().replace(b"\xff\xdb", b"\0\0\xff\xdb", 1))
    np.testing.assert_array_equal(pixels_of(path), expected)
    with Raster.open(path).dataset() as dataset:
        assert str(detect(dataset).codec) == "jpeg:75,mode=420"
