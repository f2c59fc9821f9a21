import logging
import re
import subprocess
import sys

import numpy as np
import pytest
import rasterio.shutil
from hypothesis import given
from hypothesis import strategies as st
from runs import fails
from scenes import YCBCR, area, gap, read, scene, write

from oto_tf import geo
from oto_tf.geo.redaction import redact

SECRET = "s3cr3t"
# In a process of its own, because GDAL holds the interpreter's lock during some requests.
SERVER = f"""
import http.server, pathlib, re, zlib
class Ranges(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    def do_GET(self):
        print(self.client_address[1], file=open("ports", "a"), flush=True)
        name, _, query = self.path[1:].partition("?")
        if "{SECRET}" not in query or not pathlib.Path(name).is_file():
            return self.send_error(403 if "{SECRET}" not in query else 404)
        data = pathlib.Path(name).read_bytes()
        wanted = re.match(r"bytes=(\\d+)-(\\d+)", self.headers.get("Range", ""))
        start, stop = (int(wanted[1]), min(int(wanted[2]) + 1, len(data))) if wanted else (0, len(data))
        if name.startswith("expiring") and wanted and stop > 2**17:
            return self.send_error(403)
        self.send_response(206 if wanted else 200)
        self.send_header("Content-Range", f"bytes {{start}}-{{stop - 1}}/{{len(data)}}")
        self.send_header("Content-Length", str(stop - start))
        self.send_header("ETag", str(zlib.crc32(data)))
        self.end_headers()
        if self.command == "GET":
            print(name, stop - start, file=open("log", "a"), flush=True)
            self.wfile.write(data[start:stop])
    do_HEAD = do_GET
server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Ranges)
print(server.server_port, flush=True)
server.serve_forever()
"""


@pytest.fixture
def signed(tmp_path, monkeypatch, quick_retries):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    command = [sys.executable, "-c", SERVER]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        port = int(server.stdout.readline())
        yield lambda name: f"http://127.0.0.1:{port}/{name}?sig={SECRET}&x=1"
        server.kill()


@pytest.mark.parametrize(
    ("name", "profile"),
    [("a.tif", YCBCR), ("a.jpg", {"driver": "JPEG"}), ("a.jp2", {"driver": "JP2OpenJPEG", "quality": 10})],
)
def test_a_url_gives_the_local_result_and_keeps_its_secret(name, profile, signed, oto, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    local = geo.restore(write(tmp_path / name, scene(), **profile), tmp_path / "local.tif")
    (tmp_path / f"{name}.aux.xml").unlink(missing_ok=True)  # A URL that needs one is refused.
    results = [oto("restore", signed(name), f"{tmp_path}/out/"), oto("info", signed(name), "--json")]
    assert local.restored and [result.status for result in results] == [0, 0]
    assert gap(read(tmp_path / "out/a.tif"), read(local.destination)) == 0
    assert SECRET not in repr(results) + caplog.text
    assert SECRET.encode() not in (tmp_path / "out/a.tif").read_bytes()


@pytest.mark.parametrize("query", ["sig=x/{}", "name*=UTF-8''a.tif&sig={}", "a=b c&sig={}"])
def test_any_query_is_cut(query, signed, oto, tmp_path):
    good = write(tmp_path / "good.tif", scene(16, 16))
    for name in ("bad.tif", "worse"):
        (tmp_path / name).write_bytes(good.read_bytes()[:20])
    urls = [f"{signed(name).partition('?')[0]}?{query.format(SECRET)}" for name in ("good.tif", "bad.tif", "worse")]
    results = [oto("restore", *urls, tmp_path / "out"), oto("info", urls[0]), oto("info", *urls)]
    assert [result.status for result in results[::2]] == [1, 1]
    assert SECRET not in repr([results, *(tmp_path / "out").iterdir()])


def test_an_area_fetches_only_its_ranges(signed, tmp_path):
    source = write(tmp_path / "big.tif", scene(3072, 3072), **YCBCR)
    geo.restore(signed("big.tif"), tmp_path / "out.tif", aoi=area([(900, 900), (950, 900), (900, 950)]))
    assert sum(map(int, re.findall(r" (\d+)", (tmp_path / "log").read_text()))) < source.stat().st_size / 3


FORKING = """
import os, pathlib, sys
import numpy as np
from oto_tf import geo

def ports_for(number):
    pathlib.Path("ports").write_text("")
    assert np.array_equal(remote[number].pixels, local[number].pixels)
    return set(pathlib.Path("ports").read_text().split())

remote, local = (geo.chips(name, 128, model="tiny") for name in (sys.argv[1], "a.tif"))
remote[0]
parent = set(pathlib.Path("ports").read_text().split())
if not os.fork():
    child = ports_for(-1)
    sys.exit(0 if child and child.isdisjoint(parent) else f"The parent used {parent}, and the child {child}.")
assert os.wait()[1] == 0
ports_for(-2)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_a_forked_worker_shares_no_connection_with_its_parent(signed, tmp_path):
    """Workers that did would read each other's answers."""
    write(tmp_path / "a.tif", scene(3072, 3072), tiled=True, blockxsize=128, blockysize=128)
    result = subprocess.run([sys.executable, "-c", FORKING, signed("a.tif")], cwd=tmp_path, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()


def test_a_request_that_fails_half_way_is_an_error_and_not_black_pixels(signed, oto, tmp_path):
    write(tmp_path / "expiring.tif", scene(512, 512), driver="COG", compress="none", blocksize=128, overviews="none")
    result = oto("restore", signed("expiring.tif"), tmp_path / "out.tif")
    assert result.status == 1 and "out of reach" in result.err and not (tmp_path / "out.tif").exists()


def test_failures_keep_the_secret_too(signed, oto, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    path = write(tmp_path / "cut.tif", scene(512, 512), driver="COG", compress="jpeg", blocksize=128)
    path.write_bytes(path.read_bytes()[:-500])
    (tmp_path / "text.tif").write_text("no")
    for name in ("absent.tif", "cut.tif", "text.tif"):
        result = oto("restore", signed(name), tmp_path / "out.tif")
        assert result.status == 1 and name in result.err and SECRET not in result.err
        with pytest.raises(Exception, match=name) as caught:
            geo.restore(signed(name), tmp_path / "out.tif")
        assert SECRET not in str(caught.getrepr(style="native")).replace("{SECRET}", "")
    assert SECRET not in caplog.text
    assert not any(SECRET.encode() in file.read_bytes() for file in tmp_path.glob(".*/*"))


@given(
    st.sampled_from(["https://h/a.tif?{}", "/vsicurl/http://h/a?{}", "a.tif?{}", "/vsicurl?url={}", "ftp://u:{}@h/a"]),
    st.text("abc=&%+-_.", max_size=8),
    st.sampled_from(["{}", "'{}' is bad", "Error in {}: 403", "({})"]),
)
def test_secrets_are_cut_wherever_they_stand(url, more, sentence):
    assert SECRET not in redact(sentence.format(url.format(f"{more}sig={SECRET}{more}")))
    assert redact("Is it a.tif? Yes.") == "Is it a.tif? Yes."


def test_a_change_in_the_middle_of_a_remote_file_is_noticed(signed, oto, tmp_path):
    pixels, command = scene(256, 256), ("restore", signed("a.tif"), f"{tmp_path}/out/", "--resume")
    write(tmp_path / "a.tif", pixels)
    assert oto(*command).status == 0 and "1 done before" in oto(*command).err
    pixels[128, 128] += 1
    write(tmp_path / "a.tif", pixels)
    assert "an earlier version" in oto(*command).err


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("name", "options"), [("a.ntf", {"ic": "C3"}), ("a.gpkg", {"tile_format": "JPEG"}), ("a.mbtiles", {})]
)
def test_a_server_that_ignores_the_end_of_a_query_gives_the_local_result(name, options, signed, tmp_path):
    side = 20037508.342789244 / 2**14
    place = {"crs": "EPSG:3857", "transform": rasterio.transform.from_bounds(0, 0, side, side, 256, 256)}
    clean = write(tmp_path / "clean.tif", scene(256, 256), **({} if name == "a.ntf" else place))
    rasterio.shutil.copy(clean, tmp_path / name, **options)
    remote, local = (
        read(geo.restore(source, tmp_path / "out.tif", model="tiny", overwrite=True).destination)
        for source in (signed(name), tmp_path / name)
    )
    assert gap(remote, local) == 0


def test_a_sidecar_that_a_query_would_hide_is_not_lost_in_silence(signed, oto, tmp_path):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK="NO"):
        masked = write(tmp_path / "a.tif", scene(16, 16), mask=np.eye(16, dtype=bool))
    rasterio.shutil.copy(write(tmp_path / "clean.tif", scene(16, 16)), tmp_path / "b.jpg")
    for name, sidecar in ((masked.name, "a.tif.msk"), ("b.jpg", "b.jpg.aux.xml")):
        fails(result := oto("restore", signed(name), tmp_path / "out.tif"), f"needs {sidecar}", tmp_path / "out.tif")
        assert SECRET not in result.err
