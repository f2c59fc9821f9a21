import _ctypes
import ctypes
import pickle
import threading
import zipfile

import pytest
from distributed.core import error_message
from rasterio.env import get_gdal_config
from scenes import YCBCR, gap, read, scene, write

from oto_tf import OtoError, geo
from oto_tf.geo.read.access import open_bytes, settings
from oto_tf.geo.read.hooks import library
from oto_tf.geo.read.hooks.reports import secret_seen, write_errors_raised
from oto_tf.geo.read.raster import Raster
from oto_tf.geometry import Box


@pytest.fixture
def search_only(monkeypatch):
    """As on Windows, the first library has none of GDAL's symbols. Only the given ones come after it."""

    def limit(libraries):
        monkeypatch.setattr(library, "_libraries", lambda: [_ctypes.__file__, *libraries])
        library.function.cache_clear()

    yield limit
    library.function.cache_clear()


@pytest.fixture
def zipped(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.bin", b"0123456789")
    return f"/vsizip/{tmp_path}/a.zip/a.bin"


def test_the_libraries_of_the_wheel_have_every_function(search_only, zipped):
    if not (shipped := list(library._libraries())[1:]):
        pytest.skip("rasterio was not installed from a wheel with a rasterio.libs folder")
    search_only(shipped)
    assert all(map(library.function, library._SIGNATURES))
    with settings(OTO_TEST="set"), open_bytes(zipped) as file:
        assert (get_gdal_config("OTO_TEST"), file.seek(-3, 2), file.read()) == ("set", 7, b"789")


def test_local_files_are_restored_without_any_library(search_only, zipped, tmp_path):
    source = write(tmp_path / "in.tif", scene(64, 64), **YCBCR)
    expected = geo.restore(source, tmp_path / "with.tif")
    search_only([])
    result = geo.restore(source, tmp_path / "without.tif")
    assert result.restored and gap(read(result.destination), read(expected.destination)) == 0
    with settings(OTO_TEST="set"):
        assert get_gdal_config("OTO_TEST") == "set"
    assert get_gdal_config("OTO_TEST") is None
    with pytest.raises(OtoError, match="GDAL library was not found"):
        open_bytes(zipped)


def test_settings_stay_in_their_thread():
    seen = []
    with settings(OTO_TEST="set"):
        thread = threading.Thread(target=lambda: seen.append(get_gdal_config("OTO_TEST")))
        thread.start()
        thread.join()
    assert seen == [None] and get_gdal_config("OTO_TEST") is None


@pytest.mark.parametrize(
    ("setter", "context"), [("TIFFSetErrorHandler", write_errors_raised), ("CPLSetErrorHandlerEx", settings)]
)
def test_error_handlers_are_put_back_by_the_last_to_leave(setter, context, monkeypatch):
    def current():
        swap = library.function(setter)
        empty = [None] * len(swap.argtypes)
        swap(handler := swap(*empty), *empty[1:])
        return ctypes.c_void_p(handler).value

    monkeypatch.setattr(secret_seen, "is_set", lambda: True)
    before = current()
    with context():
        with context():
            ours = current()
        assert current() == ours != before
    assert current() == before


def test_an_error_of_gdal_travels_from_a_dask_worker(tmp_path):
    path = write(tmp_path / "a.tif", scene(64, 64), **YCBCR)
    path.write_bytes(path.read_bytes()[:-500])
    with pytest.raises(OtoError) as raised:
        Raster.open(path).read(Box(0, 0, 64, 64))
    cause = raised.value.__context__.__cause__
    arrived = pickle.loads(error_message(raised.value)["exception"].data)
    assert type(arrived) is type(raised.value) and str(arrived) == str(raised.value)
    assert str(arrived.__context__.__cause__) == str(cause) and "CPLE" in type(cause).__name__
