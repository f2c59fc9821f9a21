import subprocess
import sys

import dask
import geopandas
import numpy as np
import pytest
import rasterio
import rioxarray
import shapely
import xarray
from affine import Affine
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import CRS, TRANSFORM, YCBCR, gap, read, scene, vrt, write

import oto_tf
from oto_tf import geo
from oto_tf.codecs import JPEG, JPEG2000
from oto_tf.geo.lazy import own_values
from oto_tf.geo.read import random_access as rewinding
from oto_tf.geo.read.raster import Raster
from oto_tf.geo.run.source import RestoredSource

Q30 = YCBCR | {"jpeg_quality": 30, "blockxsize": 64, "blockysize": 64}


def restored_file(path):
    """What `geo.restore` writes, as (band, y, x)."""
    return read(geo.restore(path, path.with_name(f"{path.name}.restored.tif")).destination).transpose(2, 0, 1)


@pytest.fixture(scope="module")
def ortho(tmp_path_factory):
    return write(tmp_path_factory.mktemp("ortho") / "ortho.tif", scene(150, 200), **Q30)


@pytest.fixture(scope="module")
def expected(ortho):
    result = restored_file(ortho)
    assert gap(result, read(ortho).transpose(2, 0, 1)) > 5
    return result


@pytest.fixture
def boxes(monkeypatch):
    """The boxes that are restored."""
    seen, original = [], RestoredSource.read
    monkeypatch.setattr(RestoredSource, "read", lambda self, box: seen.append(box) or original(self, box))
    return seen


OPENERS = {
    "geo": geo.open,
    "geo masked": lambda path: geo.open(path, masked=True, chunk=48),
    "on demand": rioxarray.open_rasterio,
    "loaded": lambda path: rioxarray.open_rasterio(path).load(),
    "dask": lambda path: rioxarray.open_rasterio(path, chunks=True),
    "odd chunks": lambda path: rioxarray.open_rasterio(path, chunks=(1, 37, 91), masked=True),
    "engine": lambda path: xarray.open_dataarray(path, engine="rasterio"),
}


@pytest.mark.parametrize("opener", OPENERS.values(), ids=OPENERS)
def test_any_way_of_opening_gives_the_files_result_and_keeps_the_labels(opener, ortho, expected):
    array = opener(ortho).rename("ortho").assign_attrs(flown="2020")
    lazy = array.oto.restore(chunk=112)
    assert dask.is_dask_collection(lazy)
    assert (lazy.name, lazy.dims, lazy.dtype, lazy.attrs) == (array.name, array.dims, array.dtype, array.attrs)
    xarray.testing.assert_identical(lazy.coords.to_dataset(), array.coords.to_dataset())
    assert (lazy.rio.crs, lazy.rio.transform()) == (CRS, TRANSFORM)
    assert gap(lazy.values, expected) <= 1


def test_open_agrees_with_rioxarray(ortho):
    xarray.testing.assert_equal(geo.open(ortho), rioxarray.open_rasterio(ortho))


@pytest.mark.parametrize("opener", [geo.open, rioxarray.open_rasterio])
def test_nothing_runs_until_asked_and_a_slice_takes_only_its_chunks(opener, ortho, expected, boxes):
    lazy = opener(ortho).oto.restore(chunk=64)
    assert not boxes
    assert gap(lazy[:, 70:100, 60:70].values, expected[:, 70:100, 60:70]) <= 1
    assert sorted(boxes) == [(64, 0, 128, 64), (64, 64, 128, 128)]


@pytest.mark.parametrize("codec", [None, "jpeg:30"])
def test_one_band_that_is_read_on_demand_is_not_loaded(codec, ortho, monkeypatch):
    reader, sizes = rioxarray._io.RasterioArrayWrapper, []
    original = reader._getitem
    monkeypatch.setattr(reader, "_getitem", lambda *args: sizes.append((part := original(*args)).size) or part)
    band = rioxarray.open_rasterio(ortho).sel(band=2)
    band.oto.restore(codec=codec, chunk=64)
    assert sum(sizes) == (0 if codec else 64 * 64)
    with pytest.raises(oto_tf.OtoError, match="chunk=0"):
        band.oto.restore(codec=codec, chunk=0)


def test_a_huge_raster_opens_without_a_read_or_a_task_for_each_chunk(tmp_path, monkeypatch):
    path = tmp_path / "huge.vrt"
    path.write_text('<VRTDataset rasterXSize="400000" rasterYSize="300000"><VRTRasterBand band="1"/></VRTDataset>')
    monkeypatch.setattr(Raster, "read", None)
    lazy = geo.open(path).oto.restore()
    assert lazy.data.npartitions > 100_000
    assert not lazy.data.dask.layers[lazy.data.name].is_materialized()


@settings(max_examples=8)
@given(
    st.integers(0, 149), st.integers(0, 199), st.integers(1, 90), st.sampled_from([1, -1]), st.permutations([0, 1, 2])
)
def test_any_window_direction_and_bands_give_that_part_of_the_whole(ortho, expected, top, left, side, step, bands):
    def cut(array):
        return array[bands[: 1 + side % 3]][:, top : top + side, left : left + side][:, ::step]

    assert gap(cut(rioxarray.open_rasterio(ortho)).oto.restore().values, cut(expected)) <= 1


LAYOUTS = {
    "y x": lambda array: array.isel(band=1),
    "y x without a label": lambda array: array.isel(band=2, drop=True),
    "y x band": lambda array: array.transpose("y", "x", "band"),
    "x band y": lambda array: array.transpose("x", "band", "y"),
    "time": lambda array: xarray.concat([array] * 3, "time"),
    "time last": lambda array: array.expand_dims(time=2, axis=3),
    "named bands": lambda array: array.assign_coords(band=["r", "g", "b"]).sel(band=["b", "r"]),
    "longitude": lambda array: array.rename(x="longitude", y="latitude"),
    "astype": lambda array: array.astype("float32"),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_layouts(layout, ortho, expected):
    array = geo.open(ortho)
    wanted, lazy = layout(array.copy(data=expected)), layout(array).oto.restore()
    assert (lazy.dims, lazy.dtype) == (wanted.dims, wanted.dtype)
    assert gap(lazy.values, wanted.values) <= 1


@pytest.mark.parametrize("masked", [False, True])
def test_a_clipped_array_is_restored_inside_and_left_outside(masked, ortho, expected):
    disc = geopandas.GeoSeries([shapely.Point(TRANSFORM @ (101, 77)).buffer(25)], crs=CRS)
    array = rioxarray.open_rasterio(ortho, masked=masked)
    clipped = array.rio.clip(disc)
    result = clipped.oto.restore().values
    wanted = array.copy(data=expected.astype(array.dtype)).rio.clip(disc).values
    # Newer versions of rioxarray declare 255 as the nodata value here, and so mask what is saturated.
    wanted = np.where(clipped == clipped.rio.nodata, clipped, wanted)
    np.testing.assert_allclose(result.astype(float), wanted, atol=1)
    np.testing.assert_array_equal(result[:, 0, 0], clipped[:, 0, 0])


def test_bands_without_numbers_are_found_where_the_samples_are_blank(tmp_path):
    pixels = np.zeros((400, 400, 3), "uint8")
    pixels[10:60, 150:230] = scene(50, 80)
    path = write(tmp_path / "island.tif", pixels, **Q30)
    wanted, named = restored_file(path), geo.open(path).assign_coords(band=["r", "g", "b"])
    assert gap(named.sel(band=["b", "g", "r"]).oto.restore().values, wanted[::-1]) <= 1
    assert gap(rioxarray.open_rasterio(path, band_as_variable=True).band_2.oto.restore().values, wanted[1]) <= 1


def test_what_the_user_masked_stays_masked(ortho, expected):
    array = geo.open(ortho)
    kept = (array > 90).values
    np.testing.assert_allclose(array.where(kept).oto.restore(), np.where(kept, expected, np.nan), atol=1)
    array[:, 100:120, 150:170] = 0
    assert not array.oto.restore()[:, 100:120, 150:170].values.any()


@pytest.mark.parametrize("opener", ["geo", "on demand", "dask"])
def test_a_nodata_value_of_the_users_is_neither_lost_nor_made(opener, ortho):
    array = OPENERS[opener](ortho).rio.write_nodata(100)
    np.testing.assert_array_equal(array.oto.restore() == 100, array == 100)


def test_a_files_mask_becomes_nan(tmp_path):
    mask = np.tri(64, 80, dtype=bool)
    path = write(tmp_path / "masked.tif", scene(64, 80), mask, **Q30)
    wanted = np.where(mask, restored_file(path), np.nan)
    for opener in geo.open, rioxarray.open_rasterio:
        np.testing.assert_allclose(opener(path, masked=True).oto.restore(), wanted, atol=1)


def painted(array):
    array[:, 140:142, 30:32] = 77
    return array


CHANGES = {
    "scaled": lambda array: array / 255,
    "scaled in place": lambda array: array.copy(data=array.data // 2),
    "painted": painted,
    "strided": lambda array: array[:, ::2, ::2],
    "coarsened": lambda array: array.coarsen(x=2, y=2).mean(),
    "reprojected": lambda array: array.rio.reproject("EPSG:4326"),
    "shifted": lambda array: array[:, :100].assign_coords(y=array.y[3:103].values),
    "rolled": lambda array: array.roll(x=8),
    "stacked with another": lambda array: xarray.concat([array, array.copy(data=array.data // 2), array], "time"),
}


@pytest.mark.parametrize("opener", ["geo", "loaded", "dask"])
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_changed_values_are_refused(change, opener, ortho):
    changed = change(OPENERS[opener](ortho))
    with pytest.raises(oto_tf.OtoError, match=r"Restore (first|it straight)"):
        changed.oto.restore().compute()


def test_an_overview_is_refused(tmp_path):
    path = write(tmp_path / "cog.tif", scene(), **Q30)
    with rasterio.open(path, "r+") as dataset:
        dataset.build_overviews([2])
    with pytest.raises(oto_tf.OtoError, match=r"Restore (first|it straight)"):
        rioxarray.open_rasterio(path, overview_level=0).oto.restore()


def test_a_file_that_has_changed_is_not_taken_for_the_array(tmp_path):
    path = write(tmp_path / "a.tif", scene(), **Q30)
    loaded, opened, lazy = geo.open(path).compute(), geo.open(path), geo.open(path).oto.restore()
    write(path, scene()[::-1], **Q30)
    with pytest.raises(oto_tf.OtoError, match=r"Restore (first|it straight)"):
        loaded.oto.restore()
    for stale in (opened.oto.restore, lazy.compute):
        with pytest.raises(oto_tf.OtoError, match="has changed"):
            stale()


def test_source_names_the_file_that_xarray_forgot(ortho, expected):
    array = rioxarray.open_rasterio(ortho).astype("float32")
    with pytest.raises(oto_tf.OtoError, match="source=FILE"):
        array.oto.restore()
    assert gap(array.oto.restore(source=ortho).values, expected) <= 1


@pytest.mark.parametrize("codec", [JPEG(30), JPEG2000(20)], ids=str)
def test_a_codec_restores_the_arrays_own_values_at_each_time(codec):
    images = np.stack([codec.degrade(image) for image in (scene(136, 150), scene(136, 150)[::-1].copy())])
    array = xarray.DataArray(images, dims=("time", "y", "x", "band")).chunk(y=50, band=1)
    wanted = np.stack([oto_tf.restore(image, codec) for image in images])
    assert gap(array.oto.restore(codec=codec, chunk=64).values, wanted) <= 1 < gap(images, wanted)


def test_with_a_codec_the_grid_comes_from_the_coordinates_or_the_pixels(ortho):
    expected = oto_tf.restore(read(ortho), "jpeg:30").transpose(2, 0, 1)
    part, inner = np.s_[:, 3:, 5:], np.s_[:, 45:, 45:]
    placed = rioxarray.open_rasterio(ortho).astype("float32")[part]
    assert gap(placed.oto.restore(codec="jpeg:30").values[inner], expected[part][inner]) <= 1
    bare = xarray.DataArray(placed.values, dims=placed.dims)
    assert gap(bare.oto.restore(codec="jpeg:30").values[inner], expected[part][inner]) <= 1


def test_with_a_codec_nan_stays_and_rescaled_values_are_refused():
    image = JPEG(30).degrade(scene(64, 64, 1))[..., 0].astype("float32")
    image[20:30, 20:30] = np.nan
    array = xarray.DataArray(image, dims=("y", "x"))
    np.testing.assert_allclose(array.oto.restore(codec="jpeg:30"), oto_tf.restore(image, "jpeg:30"), atol=0.5)
    with pytest.raises(oto_tf.OtoError, match="not rescaled"):
        (array / 255).oto.restore(codec="jpeg:30").compute()


@given(st.integers(1, 3000), st.integers(1, 200), st.integers(0, 500))
def test_chunks_cover_an_axis_and_can_each_lend_a_halo(length, least, more):
    spans = own_values._spans(length, least + more, least)
    assert sum(spans) == length
    assert len(spans) == 1 or min(spans) >= least


def test_dimensions_are_not_guessed():
    for dims in (("scene", "y", "x"), ("band", "a", "b")):
        with pytest.raises(oto_tf.OtoError, match="dimension"):
            xarray.DataArray(np.zeros((3, 8, 8), "uint8"), dims=dims).oto.restore(codec="jpeg:30")


def test_a_dataset_has_its_imagery_restored_and_the_rest_kept(ortho, expected):
    array = geo.open(ortho)
    dataset = xarray.Dataset(
        {"image": array, "classes": array[0].drop_vars("band") // 50, "year": 2020}, attrs={"a": 1}
    )
    result = dataset.oto.restore()
    assert gap(result.image.values, expected) <= 1
    xarray.testing.assert_identical(result.drop_vars("image"), dataset.drop_vars("image"))
    with pytest.raises(oto_tf.OtoError, match=r"classes: .*variables="):
        dataset.oto.restore(variables=["image", "classes"])


def test_a_dataset_has_no_image_skipped_and_no_labels_restored(ortho, expected, tmp_path):
    image = geo.open(ortho)
    labels = rioxarray.open_rasterio(write(tmp_path / "labels.tif", scene(150, 200, 1) // 50)).squeeze(drop=True)
    dataset = xarray.Dataset({"image": image, "floats": image.astype("float32"), "labels": labels})
    with pytest.warns(UserWarning, match=r"labels\.tif was left as it is"):
        results = dataset.oto.restore().compute(), dataset.oto.restore(codec="jpeg:30").compute()
    # GDAL's chroma table differs from the standard one in its first step.
    as_named = oto_tf.restore(read(ortho), "jpeg:30").transpose(2, 0, 1)
    for result, wanted in zip(results, (expected, as_named), strict=True):
        assert gap(result.floats.values, wanted) < 1.5
        np.testing.assert_array_equal(result.labels, labels)
    bands = rioxarray.open_rasterio(ortho, band_as_variable=True).assign(labels=labels)
    with pytest.raises(oto_tf.OtoError, match="variables="):
        bands.oto.restore(codec="jpeg:30")


@pytest.mark.parametrize("codec", [None, "jpeg:30"])
def test_variables_that_are_bands_are_restored_together(codec, ortho, expected):
    result = rioxarray.open_rasterio(ortho, band_as_variable=True).oto.restore(codec=codec)
    wanted = oto_tf.restore(read(ortho), codec).transpose(2, 0, 1) if codec else expected
    assert gap(result.to_dataarray().values, wanted) <= 1


@pytest.mark.parametrize("opener", ["geo", "on demand", "odd chunks"])
def test_saving_does_not_write_jpeg_again(opener, ortho, tmp_path):
    lazy = OPENERS[opener](ortho).oto.restore()
    lazy.rio.to_raster(tmp_path / "out.tif")
    with rasterio.open(tmp_path / "out.tif") as saved:
        assert (saved.compression, saved.crs, saved.transform) == (None, CRS, TRANSFORM)
        np.testing.assert_array_equal(saved.read(), lazy)


def test_a_lossless_file_comes_back_as_it_is_with_a_warning(tmp_path):
    array = geo.open(write(tmp_path / "clean.tif", scene()))
    with pytest.warns(UserWarning, match="left as it is, because it is not lossy"):
        xarray.testing.assert_identical(array.oto.restore().compute(), array.compute())


def test_a_rotated_raster_keeps_its_transform_and_its_windows_are_found(tmp_path):
    turned = TRANSFORM @ Affine.rotation(20)
    path = write(tmp_path / "turned.tif", scene(), transform=turned, **Q30)
    wanted = restored_file(path)
    assert geo.open(path).oto.restore().rio.transform() == turned
    bare = rioxarray.open_rasterio(path, parse_coordinates=False).rio.isel_window(rasterio.windows.Window(5, 3, 60, 50))
    for part in bare, geo.open(path)[:, 3:53, 5:65], rioxarray.open_rasterio(path)[:, 3:53, 5:65]:
        assert gap(part.oto.restore().values, wanted[:, 3:53, 5:65]) <= 1


def test_each_tile_of_a_mosaic_gets_its_own_tables_and_never_stale_ones(tmp_path):
    tiles = [
        (write(tmp_path / f"{left}.tif", scene(64, 77, 1), compress="jpeg", jpeg_quality=quality), 0, left)
        for left, quality in ((0, 20), (77, 70))
    ]
    path = vrt(tmp_path / "mosaic.vrt", (64, 154), tiles, bands=1)
    wanted, alone = restored_file(path), np.dstack([restored_file(tmp_path / f"{left}.tif") for left in (0, 77)])
    # Near the join, each tile has the other as context.
    assert gap(*(np.delete(pixels, np.s_[40:117], axis=2) for pixels in (wanted, alone))) <= 1
    assert gap(geo.open(path).oto.restore().values, wanted) <= 1
    assert gap(geo.open(path)[..., 50:99].oto.restore(chunk=32).values, wanted[..., 50:99]) <= 1
    lazy = geo.open(path).oto.restore()
    lazy.compute()
    write(tmp_path / "77.tif", scene(64, 77, 1), compress="jpeg", jpeg_quality=95)
    with pytest.raises(oto_tf.OtoError, match=r"77\.tif has changed"):
        lazy.compute()


def test_strips_are_taken_in_whole_rows(tmp_path):
    path = write(tmp_path / "strips.tif", scene(96, 200), **YCBCR | {"tiled": False, "blockysize": 16})
    lazy = geo.open(path).oto.restore(chunk=48)
    assert lazy.chunks[1:] == ((48, 48), (200,))
    assert gap(lazy.values, restored_file(path)) <= 1


def test_a_large_jpg_is_decoded_once_from_the_top_in_any_order_of_chunks(tmp_path, monkeypatch):
    path = write(tmp_path / "photo.jpg", scene(300, 96), driver="JPEG", quality=30)
    wanted, tops, original = restored_file(path), [], Raster.read
    monkeypatch.setattr(rewinding, "_SMALLEST_BYTES", 0)
    monkeypatch.setattr(Raster, "read", lambda self, box: tops.append(box.top) or original(self, box))
    lazy = geo.open(path).oto.restore(chunk=80)
    assert gap(lazy[:, 250:].values, wanted[:, 250:]) <= 1
    assert gap(lazy.values, wanted) <= 1
    assert tops == [0, 256]


def test_many_large_jpgs_read_in_turn_are_each_decoded_once(tmp_path, monkeypatch):
    paths = [write(tmp_path / f"{number}.jpg", scene(64, 64), driver="JPEG") for number in range(6)]
    reads, original = [], Raster.read
    monkeypatch.setattr(rewinding, "_SMALLEST_BYTES", 0)
    monkeypatch.setattr(Raster, "read", lambda self, box: reads.append(self.name) or original(self, box))
    xarray.concat([geo.open(path, chunk=32) for path in paths], "time").mean("time").compute()
    assert len(reads) == len(paths)


@pytest.mark.parametrize("first", ["import xarray; from oto_tf import geo", "from oto_tf import geo; import rioxarray"])
def test_the_accessor_is_there_in_any_order_of_imports_and_opening_starts_no_tensorflow(first, ortho):
    code = f"""{first}
import sys, xarray
assert xarray.DataArray().oto and xarray.Dataset().oto
geo.open(sys.argv[1]).oto.restore()
assert "tensorflow" not in sys.modules"""
    subprocess.run([sys.executable, "-c", code, ortho], check=True)
