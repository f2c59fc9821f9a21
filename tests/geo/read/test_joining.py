"""Mosaics from lists, folders, STAC items and tables."""

import datetime
import pickle
import shutil
import subprocess
import sys

import geopandas
import numpy as np
import pystac
import pytest
import rasterio
from affine import Affine
from hypothesis import given
from hypothesis import strategies as st
from scenes import TRANSFORM, YCBCR, gap, read, scene, write

from oto_tf import OtoError, geo
from oto_tf.geo.read.sources.joining import _has_gaps, joined
from oto_tf.geo.read.sources.listing import files_in


def tile(path, top, left, pixels=None, scale=1, **profile):
    place = TRANSFORM @ Affine.translation(left, top) @ Affine.scale(scale)
    return write(path, scene(192, 192)[top:, left:][:64, :64] if pixels is None else pixels, transform=place, **profile)


@pytest.fixture
def tiles(tmp_path):
    (folder := tmp_path / "tiles").mkdir()
    return [tile(folder / f"{left}.tif", 0, left, **YCBCR) for left in (0, 64)]


def masks(path):
    with rasterio.open(path) as dataset:
        return dataset.dataset_mask() > 0


@pytest.mark.skipif(not shutil.which("gdalbuildvrt"), reason="needs GDAL's programs")
def test_a_folder_gives_what_gdalbuildvrt_does_in_every_interface(tiles, oto, tmp_path):
    subprocess.run(["gdalbuildvrt", "-q", tmp_path / "gdal.vrt", *tiles], check=True)
    geo.restore(tmp_path / "gdal.vrt", tmp_path / "expected.tif")
    expected, folder = read(tmp_path / "expected.tif"), tiles[0].parent
    outcome = oto("restore", "--mosaic", folder, tmp_path / "out.tif")
    assert outcome.status == 0 and "restored 2 sources" in outcome.err
    assert gap(read(tmp_path / "out.tif"), expected) == 0
    with rasterio.open(tmp_path / "out.tif") as result, rasterio.open(tiles[0]) as first:
        assert (result.transform, result.crs, result.colorinterp) == (first.transform, first.crs, first.colorinterp)
        assert result.mask_flag_enums == first.mask_flag_enums
    assert gap(geo.open(tiles).oto.restore().values.transpose(1, 2, 0), expected) <= 1
    assert gap(geo.open(folder)[:, 8:40, 50:90].oto.restore().values.transpose(1, 2, 0), expected[8:40, 50:90]) <= 1
    assert gap(geo.chips(folder, 64)[1].pixels, expected[:, 64:]) <= 1
    assert "128 x 64" in oto("info", *tiles).out
    assert f"Source  {folder}\n" in oto("info", folder).out


@pytest.mark.parametrize("marking", ["mask", "alpha", "nodata", "several nodata values"])
def test_later_files_lie_on_top_and_holes_and_gaps_stay_masked(marking, tmp_path):
    valid, files = np.ones((64, 64), bool), []
    valid[:16] = False
    expected, known = np.zeros((96, 96, 3), "uint8"), np.zeros((96, 96), bool)
    for corner in (0, 32):
        pixels = scene(192, 192)[corner * 2 :][:64, :64].clip(40, 250)
        nodata = corner if marking.startswith("several") else 7
        stored, profile = {
            "mask": (pixels, {"mask": valid}),
            "alpha": (np.dstack([pixels, valid * np.uint8(255)]), {}),
        }.get(marking, (np.where(valid[..., None], pixels, np.uint8(nodata)), {"nodata": nodata}))
        files.append(tile(tmp_path / f"{corner}.tif", corner, corner, stored, **profile))
        place = np.s_[corner + 16 : corner + 64, corner : corner + 64]
        expected[place], known[place] = pixels[16:], True
    geo.restore(files, tmp_path / "out.tif")
    assert (masks(tmp_path / "out.tif") == known).all()
    assert gap(read(tmp_path / "out.tif")[known][:, :3], expected[known]) == 0


def test_a_gap_between_plain_files_is_masked(tmp_path):
    geo.restore([tile(tmp_path / f"{left}.tif", 0, left, **YCBCR) for left in (100, 0)], tmp_path / "out.tif")
    assert masks(tmp_path / "out.tif")[0].tolist() == [True] * 64 + [False] * 36 + [True] * 64


@given(st.lists(st.tuples(*[st.integers(0, 3)] * 2, *[st.integers(1, 5)] * 2), min_size=1, max_size=8))
def test_gaps_are_found(places):
    covered = np.zeros((max(p[1] + p[3] for p in places), max(p[0] + p[2] for p in places)), bool)
    for left, top, width, height in places:
        covered[top : top + height, left : left + width] = True
    assert _has_gaps(np.array(places, float), *covered.shape[::-1]) == (not covered.all())


def test_the_finest_file_gives_the_grid(tmp_path):
    files = [tile(tmp_path / "coarse.tif", 0, 64, scene(32, 32), scale=2), tile(tmp_path / "fine.tif", 0, 0)]
    array = geo.open(files)
    assert (array.shape, array.rio.transform()) == ((3, 64, 128), TRANSFORM)
    assert gap(array.values.transpose(1, 2, 0)[::2, 64::2], scene(32, 32)) == 0


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        ({"crs": "EPSG:32612"}, "differ in their CRS"),
        ({"pixels": scene(64, 64, 1)}, "number of bands"),
        ({"pixels": scene(64, 64).astype("uint16")}, "data type"),
        ({"transform": TRANSFORM @ Affine.rotation(10)}, "rotated"),
        ({"transform": None, "crs": None}, "no geotransform"),
    ],
)
@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_a_file_that_does_not_fit_is_named(profile, message, tiles, tmp_path):
    with pytest.raises(OtoError, match=message) as error:
        joined([*tiles, write(tmp_path / "odd.tif", **{"pixels": scene(64, 64)} | profile)])
    assert "odd.tif" in str(error.value)


def test_no_file_of_a_mosaic_is_replaced_or_skipped(tiles, oto, tmp_path):
    before = tiles[1].read_bytes()
    with pytest.raises(OtoError, match="is the source"):
        geo.restore(tiles[0].parent, tiles[1], overwrite=True)
    assert oto("restore", "--mosaic", "--overwrite", *tiles).status == 1
    assert tiles[1].read_bytes() == before
    assert "no folder" in oto("restore", "--mosaic", *tiles, f"{tmp_path}/out/").err
    tiles[1].write_bytes(before[:100])
    assert "64.tif" in oto("restore", "--mosaic", tiles[0].parent, tmp_path / "out.tif").err
    with pytest.raises(OtoError, match="at least one"):
        geo.open([])


def test_a_result_s_tags_tell_mosaics_apart(tiles, tmp_path):
    def origin(files):
        geo.restore(files, tmp_path / "out.tif", overwrite=True)
        with rasterio.open(tmp_path / "out.tif") as result:
            return result.tags()["OTO_SOURCE"]

    first = origin(tiles)
    assert origin(tiles) == first != origin(tiles[::-1])
    tile(tiles[1], 0, 64, scene(64, 64), **YCBCR)
    assert origin(tiles) != first


def test_a_mosaic_opens_in_another_process(tiles):
    code = "import pickle, sys, rasterio; print(rasterio.open(name := pickle.load(sys.stdin.buffer)).shape)"
    assert subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(joined(tiles))) == b"(64, 128)\n"


def test_stac_items_and_tables_stand_for_their_files(tiles):
    catalogue = pystac.Catalog("all", "All")
    for file in tiles:
        catalogue.add_item(item := pystac.Item(file.stem, None, None, datetime.datetime(2020, 1, 1), {}))
        item.set_self_href(str(file.with_suffix(".json")))
        item.add_asset("rgb", pystac.Asset(f"./{file.name}", media_type=pystac.MediaType.COG))
        item.add_asset("small", pystac.Asset("./small.jpg", roles=["thumbnail"]))
    items, names = list(catalogue.get_items()), [str(file) for file in tiles]
    forms = [
        items,
        catalogue,
        pystac.ItemCollection(items),
        {"features": [item.to_dict() for item in items]},
        [item.assets["rgb"] for item in items],
        geopandas.GeoDataFrame({"Location": names}),
        geopandas.GeoDataFrame({"assets": [{"visual": {"href": name}, "nir": None} for name in names]}),
        geopandas.GeoDataFrame({"mine": names})["mine"],
    ]
    assert [files_in(form) for form in forms] == [names] * len(forms)
    assert geo.open(items).shape == (3, 64, 128)
    remote = {"assets": {"image": {"href": "../a.tif"}}, "links": [{"rel": "self", "href": "s3://b/c/d/item.json"}]}
    assert files_in(remote) == ["/vsis3/b/c/a.tif"]
    items[0].add_asset("nir", pystac.Asset("./nir.tif"))
    with pytest.raises(OtoError, match=r"assets \['rgb', 'small', 'nir'\]"):
        files_in(items)
    with pytest.raises(OtoError, match="column named"):
        files_in(geopandas.GeoDataFrame({"mine": names}))
