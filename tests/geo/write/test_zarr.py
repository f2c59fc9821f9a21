import numpy as np
import pytest
import rasterio
import xarray
import zarr
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC
from scenes import CRS, TRANSFORM, YCBCR, area, gap, read, scene, write

import oto_tf
from oto_tf import geo
from oto_tf.geo.run import journal
from oto_tf.geo.run.chunking import plan_for
from oto_tf.geo.run.job import prepare
from oto_tf.geo.run.source import RestoredSource
from oto_tf.geo.write.metadata import describe
from oto_tf.geo.write.zarr import FOR_GDAL, STORE, ZarrOutput

POINTS = [GroundControlPoint(row, column, 10 + column, 50 - row) for row, column in ((0, 0), (0, 9), (9, 0))]
ONE = [1.0] + [0.0] * 19


@pytest.fixture
def ortho(tmp_path):
    return write(tmp_path / "ortho.tif", scene(100, 150), **YCBCR | {"jpeg_quality": 30})


def opened(store):
    return xarray.open_zarr(store, decode_coords="all", mask_and_scale=False)


def interrupted(ortho, store, monkeypatch):
    """Stops a run after five chunks of its twelve."""
    original, calls = RestoredSource.read, iter(range(5))

    def read_or_stop(self, box):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return original(self, box)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(RestoredSource, "read", read_or_stop)
        geo.restore(ortho, store, chunk=48, workers=1)
    assert not store.exists()


def test_a_store_has_the_geotiffs_pixels_mask_and_place(oto, ortho, tmp_path):
    area([(11, 7), (140, 20), (60, 95)]).to_file(tmp_path / "aoi.gpkg")
    for name in ("out.zarr", "out.tif"):
        assert oto("restore", ortho, tmp_path / name, "--aoi", tmp_path / "aoi.gpkg", "--chunk", 48).status == 0
    store = opened(tmp_path / "out.zarr")
    with rasterio.open(tmp_path / "out.tif") as cog:
        np.testing.assert_array_equal(store.band_data, cog.read())
        np.testing.assert_array_equal(store.mask, cog.read_masks(1))
        assert (store.rio.crs, store.rio.transform()) == (cog.crs, cog.transform)
        assert store.band_data.attrs["OTO_MODEL"] == "jpeg-fast"
        with rasterio.open(f'ZARR:"{tmp_path / "out.zarr"}":/band_data') as by_gdal:
            assert (by_gdal.crs, by_gdal.transform) == (cog.crs, cog.transform)
            np.testing.assert_array_equal(by_gdal.read(), cog.read())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["aoi.gpkg", "ortho.tif", "out.tif", "out.zarr"]


def test_without_nodata_xarrays_defaults_keep_the_dtype(ortho, tmp_path):
    array = xarray.open_zarr(geo.restore(ortho, tmp_path / "out.zarr").destination).band_data
    assert (array.dtype, array.rio.crs, array.rio.transform()) == ("uint8", CRS, TRANSFORM)


@pytest.mark.parametrize(("dtype", "nodata"), [("int16", -9999), ("float32", np.nan)])
def test_nodata_is_kept_and_blank_chunks_take_no_file(dtype, nodata, tmp_path):
    pixels = scene(64, 64, 2).astype(dtype)
    pixels[:32] = nodata
    geo.restore(write(tmp_path / "in.tif", pixels, nodata=nodata), tmp_path / "out.zarr", chunk=32)
    np.testing.assert_array_equal(opened(tmp_path / "out.zarr").band_data, pixels.transpose(2, 0, 1))
    assert xarray.open_zarr(tmp_path / "out.zarr").band_data[:, :32].isnull().all()
    assert [path.name for path in (tmp_path / "out.zarr/band_data/0").iterdir()] == ["1"]


def test_control_points_are_kept(tmp_path):
    geo.restore(write(tmp_path / "in.tif", scene(16, 16), gcps=POINTS, transform=None), tmp_path / "out.zarr")
    kept = opened(tmp_path / "out.zarr").band_data.rio.get_gcps()
    assert [(p.row, p.col, p.x, p.y) for p in kept] == [(p.row, p.col, p.x, p.y) for p in POINTS]


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    ("bands", "place"),
    [
        (3, {"transform": TRANSFORM @ rasterio.Affine.rotation(20), "mask": np.tri(40, 50, dtype=bool)}),
        (1, {"transform": None, "gcps": POINTS, "nodata": 7}),
        (4, {"photometric": "rgb", "alpha": "yes", "rpcs": RPC(1, 2, 3, 4, ONE, ONE, 5, 6, 7, 8, ONE, ONE, 9, 10)}),
    ],
    ids=["rotated", "control points", "alpha and RPCs"],
)
def test_gdal_finds_the_whole_map_through_the_stores_vrt(bands, place, tmp_path):
    source = write(tmp_path / "in.tif", scene(40, 50, bands), **place)
    store = geo.restore(source, tmp_path / "out.zarr", chunk=32).destination.rename(tmp_path / "moved.zarr")
    assert xarray.open_zarr(store, consolidated=False).band_data.shape == (bands, 40, 50)
    with rasterio.open(source) as before, rasterio.open(store / FOR_GDAL) as after:
        for fact in ("crs", "transform", "rpcs", "colorinterp", "nodata"):
            assert getattr(after, fact) == getattr(before, fact)
        assert [(p.row, p.x) for p in after.gcps[0]] == [(p.row, p.x) for p in before.gcps[0]]
        np.testing.assert_array_equal(after.read(), before.read())
        np.testing.assert_array_equal(after.dataset_mask(), before.dataset_mask())


def test_resuming_does_what_is_missing_or_damaged(ortho, tmp_path, monkeypatch):
    store = tmp_path / "out.zarr"
    interrupted(ortho, store, monkeypatch)
    (journal.folder_for(store) / STORE / "band_data/0/0/1").write_bytes(b"torn")
    with pytest.raises(oto_tf.OtoError, match="chunk size has changed"):
        geo.restore(ortho, store, chunk=64, resume=True)
    assert geo.restore(ortho, store, chunk=48, resume=True).resumed == 4
    whole = read(geo.restore(ortho, tmp_path / "whole.tif").destination)
    assert gap(opened(store).band_data.values, whole.transpose(2, 0, 1)) <= 1
    assert not journal.folder_for(store).exists()


def test_a_fresh_run_keeps_nothing_of_an_interrupted_one(ortho, tmp_path, monkeypatch):
    interrupted(ortho, tmp_path / "out.zarr", monkeypatch)
    geo.restore(ortho, tmp_path / "out.zarr", chunk=160)
    assert len([path for path in (tmp_path / "out.zarr/band_data/0").rglob("*") if path.is_file()]) == 1


def test_only_a_store_is_replaced_and_only_when_asked(oto, ortho, tmp_path):
    store, other = tmp_path / "out.zarr", tmp_path / "other.zarr"
    assert oto("restore", ortho, f"{store}/").status == 0
    assert "--overwrite" in oto("restore", ortho, store).err
    assert oto("restore", ortho, store, "--overwrite", "--chunk", 48).status == 0
    assert opened(store).band_data.encoding["chunks"] == (3, 48, 48)
    inside = ortho.rename(store / "ortho.tif")
    assert "holds it" in oto("restore", inside, store, "--overwrite").err
    other.mkdir()
    (other / "thesis.txt").write_text("mine")
    assert "not a Zarr store" in oto("restore", inside, other, "--overwrite").err
    assert "not for Zarr" in oto("restore", inside, tmp_path / "new.zarr", "--co", "COMPRESS=LZW").err
    assert inside.exists()
    assert (other / "thesis.txt").exists()


def test_a_worker_that_cannot_see_the_store_writes_nothing(ortho, tmp_path):
    job = prepare(ortho)
    with pytest.raises(oto_tf.OtoError, match="cannot see"):
        ZarrOutput(tmp_path / "elsewhere", job, plan_for(job), describe(job, {}), {}).work(job.footprint.box)
    assert not (tmp_path / "elsewhere").exists()


def test_no_chunk_is_undefined(tmp_path):
    pixels = scene(64, 64)
    pixels[:16] = 0
    source = write(tmp_path / "in.tif", pixels)
    store = geo.restore(source, tmp_path / "out.zarr", chunk=16, aoi=area([(0, 0), (64, 0), (0, 64)])).destination
    arrays = dict(zarr.open_group(store, mode="r").arrays())
    assert {"band_data", "mask", "spatial_ref"} <= set(arrays)
    for array in arrays.values():
        assert array.metadata.fill_value is not None or array.nchunks_initialized == array.nchunks
    assert not arrays["mask"][48:, 48:].any()
    np.testing.assert_array_equal(arrays["band_data"], pixels.transpose(2, 0, 1) * (arrays["mask"][:] > 0))
