"""odc-stac, over a static catalogue on the disk."""

import dask
import numpy as np
import odc.stac
import pytest
from affine import Affine
from catalogues import catalogue
from distributed import Client
from scenes import TRANSFORM, YCBCR, gap, scene, write

from oto_tf import OtoError, geo

GRID = {"crs": "EPSG:3857", "resolution": 0.8, "resampling": "bilinear", "groupby": "solar_day"}


@pytest.fixture(scope="module")
def items(tmp_path_factory):
    """Those of two JPEG files, and of their restorations."""
    folder = tmp_path_factory.mktemp("stac")
    files = [
        write(folder / f"{x}.tif", scene(64, 64), transform=TRANSFORM @ Affine.translation(x, 0), **YCBCR)
        for x in (0, 64)
    ]
    restored = [geo.restore(file, folder / f"restored-{file.name}").destination for file in files]
    return catalogue(folder / "stored", files), catalogue(folder / "restored", restored)


def pixels(dataset):
    return dataset.to_dataarray().values


def test_assets_are_restored_before_they_are_put_on_the_grid(items):
    expected = pixels(odc.stac.load(items[1], **GRID))
    assert expected.shape[0] == 3 and np.mean(expected > 0) > 0.8
    assert gap(pixels(odc.stac.load(items[0], driver=geo.StacDriver(), pool=2, **GRID)), expected) <= 1
    assert gap(pixels(odc.stac.load(items[1], driver=geo.StacDriver(), **GRID)), expected) == 0


def test_dask_keeps_restored_and_plain_loads_apart_on_threads_and_on_a_cluster(items):
    lazily = GRID | {"chunks": {"x": 48, "y": 48}}
    restored = odc.stac.load(items[0], driver=geo.StacDriver(), **lazily)
    both = dask.compute(restored, odc.stac.load(items[0], **lazily))
    expected = pixels(odc.stac.load(items[1], **lazily))
    assert gap(pixels(both[0]), expected) <= 1 < gap(pixels(both[1]), expected)
    with Client(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None):
        assert gap(pixels(restored), expected) <= 1


def test_an_unreadable_asset_is_an_error_unless_odc_is_told_to_go_on(tmp_path):
    items = catalogue(tmp_path, [file := write(tmp_path / "a.tif", scene(32, 32), **YCBCR)])
    file.write_bytes(b"lost")
    with pytest.raises(OtoError, match=r"a\.tif is not a raster"):
        odc.stac.load(items, driver=geo.StacDriver(), **GRID)
    with pytest.warns(UserWarning, match="left out"):
        assert not pixels(odc.stac.load(items, driver=geo.StacDriver(), fail_on_error=False, **GRID)).any()
