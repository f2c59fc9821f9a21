import json
import zipfile
from concurrent.futures import ThreadPoolExecutor

import geopandas
import numpy as np
import pytest
import rasterio
import rasterio.features
import shapely
from rasterio.rpc import RPC
from scenes import CRS, SITE, TRANSFORM, YCBCR, area, gap, read, scene, write

from oto_tf import OtoError, geo
from oto_tf.geo.errors import AreaError
from oto_tf.geo.read.area import Area
from oto_tf.geo.read.raster import Raster
from oto_tf.geometry import Box

TRIANGLE = [(21.2, 13.3), (130.6, 40.1), (60.7, 110.9)]


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "in.tif", scene(), **YCBCR)


def check(source, aoi, truth, **options):
    full = read(geo.restore(source, source.with_name("full.tif"), overwrite=True).destination)
    geo.restore(source, source.with_name("part.tif"), aoi=aoi, overwrite=True, **options)
    with rasterio.open(source) as whole, rasterio.open(source.with_name("part.tif")) as part:
        inside = rasterio.features.geometry_mask(truth.geometry, whole.shape, whole.transform, invert=True)
        left, top = (round(value) for value in ~whole.transform @ (part.transform.c, part.transform.f))
        crop = np.s_[top : top + part.height, left : left + part.width]
        assert inside[crop].sum() == inside.sum() > 0
        valid = inside[crop] & (whole.dataset_mask()[crop] > 0)
        np.testing.assert_array_equal(part.dataset_mask() > 0, valid)
        assert gap(part.read().transpose(1, 2, 0)[valid], full[crop][valid]) <= 1
        return top, left, *part.shape


@pytest.mark.parametrize(("name", "crs"), [("a.geojson", 4326), ("a.gpkg", 3857), ("a.shp", CRS), (None, 4326)])
def test_cropped_masked_and_equal_to_the_full_run(name, crs, source, tmp_path):
    aoi = area(TRIANGLE).to_crs(crs)
    if name:
        aoi.to_file(aoi := tmp_path / name)
    assert check(source, aoi, area(TRIANGLE), chunk=32) == (13, 21, 98, 110)


@pytest.mark.parametrize("marking", ["nodata", "alpha", "mask", "fifth band"])
def test_the_outside_is_marked_as_the_source_marks_it(marking, tmp_path):
    pixels, half = scene(bands={"alpha": 4, "fifth band": 5}.get(marking, 3)), np.tri(128, 160, dtype=bool)
    pixels[..., 3:] = 255 * half[..., None]
    options = {"nodata": {"nodata": 255}, "alpha": {"alpha": "yes"}, "mask": {"mask": half}}.get(marking, {})
    source = write(tmp_path / "in.tif", pixels, compress="jpeg", interleave="band", **options)
    if marking == "fifth band":
        with rasterio.open(source, "r+") as raster:
            raster.colorinterp = [*raster.colorinterp[:4], rasterio.enums.ColorInterp.alpha]
    check(source, area(TRIANGLE), area(TRIANGLE), chunk=16)


def test_rotation_and_rpcs_follow_the_crop(tmp_path):
    rotated, ones = TRANSFORM @ rasterio.Affine.rotation(30), [1.0] + [0.0] * 19
    rpcs = RPC(1, 2, 3, 4, ones, ones, 50, 6, 7, 8, ones, ones, 90, 10)
    source = write(tmp_path / "in.tif", scene(), transform=rotated, rpcs=rpcs, **YCBCR)
    aoi = area(TRIANGLE, transform=rotated)
    assert check(source, aoi.to_crs(4326), aoi) == (13, 21, 98, 110)
    with rasterio.open(tmp_path / "part.tif") as part:
        assert (part.rpcs.line_off, part.rpcs.samp_off) == (50 - 13, 90 - 21)


def test_an_invalid_polygon_is_repaired_and_a_huge_one_is_cut(source):
    bow_tie = area([(10, 10.1), (90, 70.1), (90, 10.1), (10, 70.1)])
    check(source, bow_tie, bow_tie.make_valid())
    world = geopandas.GeoSeries([shapely.box(-180, -90, 180, 90)], crs=4326)
    assert check(source, world, area([(0, 0), (160, 0), (160, 128), (0, 128)])) == (0, 0, 128, 160)


@pytest.mark.filterwarnings("error")
def test_threads_that_mask_at_once_give_no_warning(source):
    triangle, box = Area(area(TRIANGLE), Raster.open(source)), Box(0, 0, 128, 160)
    with ThreadPoolExecutor(4) as pool:
        assert len({inside.sum() for inside in pool.map(triangle.inside, [box] * 400)}) == 1


def test_a_site_grid(tmp_path):
    area(TRIANGLE).set_crs(SITE, allow_override=True).to_file(tmp_path / "pit.gpkg")
    check(write(tmp_path / "in.tif", scene(), crs=SITE, **YCBCR), tmp_path / "pit.gpkg", area(TRIANGLE))


def test_a_feature_without_a_geometry_is_reported(source, tmp_path):
    geopandas.GeoSeries([*area(TRIANGLE).geometry, None], crs=CRS).to_file(tmp_path / "a.gpkg")
    with pytest.warns(UserWarning, match="1 of the 2 features"):
        geo.restore(source, tmp_path / "out.tif", aoi=tmp_path / "a.gpkg")


def test_only_touched_chunks_are_read(tmp_path, monkeypatch):
    source, boxes, original = write(tmp_path / "in.tif", scene(640, 640), **YCBCR), [], Raster.read
    monkeypatch.setattr(Raster, "read", lambda raster, box: boxes.append(box) or original(raster, box))
    corners = area([(0, 0), (30, 0), (0, 30)], [(640, 640), (610, 640), (640, 610)])
    geo.restore(source, tmp_path / "out.tif", aoi=corners, chunk=64)
    # A few fixed windows come first, in which an earlier JPEG is looked for.
    assert len(boxes) <= 3 + 2 and sum(box.area for box in boxes[3:]) < 0.1 * 640**2


def test_a_feature_without_a_geometry_is_no_fault_even_beside_other_warnings(source, tmp_path):
    collection = json.loads(area(TRIANGLE, TRIANGLE).to_json())
    collection["features"][1]["geometry"] = None
    for feature in collection["features"]:
        feature["id"] = 1
    (tmp_path / "ids.geojson").write_text(json.dumps(collection))
    given = geo.restore(source, tmp_path / "a.tif", aoi=tmp_path / "ids.geojson")
    assert given.pixels == geo.restore(source, tmp_path / "b.tif", aoi=area(TRIANGLE)).pixels


def test_a_useless_area_names_its_fault(source, tmp_path):
    good = area(TRIANGLE)
    for layer in ("fields", "roads"):
        good.to_file(tmp_path / "two.gpkg", layer=layer)
    (tmp_path / "text.geojson").write_text("not JSON")
    (tmp_path / "bad.geojson").write_text(area(TRIANGLE, TRIANGLE).to_json().replace("Polygon", "Polygn", 1))
    for aoi, said in [
        (tmp_path / "bad.geojson", "geometry that cannot be read"),
        (good.set_crs(None, allow_override=True), "has no CRS"),
        (good.iloc[:0], "is empty"),
        (good.translate(5000, 0), "does not overlap"),
        (good.set_crs(4326, allow_override=True), "does not overlap.*true CRS"),
        (area([(0, 0), (9, 0), (0, np.inf)]), "not a finite number"),
        (good.set_crs(SITE, allow_override=True), "cannot be converted"),
        (good.centroid, "no polygons, only Point"),
        (good.geometry[0], "so that it has a CRS"),
        (tmp_path / "two.gpkg", "one layer.*fields, roads"),
        (tmp_path / "text.geojson", "cannot be read"),
        (tmp_path / "absent.shp", "cannot be read"),
    ]:
        with pytest.raises(OtoError, match=said):
            geo.restore(source, tmp_path / "out.tif", aoi=aoi)
    with pytest.raises(OtoError, match=r"bare\.tif has no CRS"):
        geo.restore(write(tmp_path / "bare.tif", scene(), crs=None), tmp_path / "out.tif", aoi=good)
    assert not (tmp_path / "out.tif").exists()


@pytest.mark.parametrize("name", ["nested.zip", "folders.kml", "folders.kmz"])
def test_an_area_is_found_in_an_archive_and_among_empty_layers(name, tmp_path):
    raster, polygon = Raster.open(write(tmp_path / "a.tif", scene())), area([(10.2, 20.2), (59.8, 20.2), (10.2, 69.8)])
    polygon.to_file(tmp_path / "a.shp")
    polygon.to_crs(4326).to_file(tmp_path / "a.kml", driver="KML")
    text = (tmp_path / "a.kml").read_text().replace("</Document>", "<Folder><name>none</name></Folder></Document>")
    (tmp_path / "folders.kml").write_text(text)
    with zipfile.ZipFile(tmp_path / "folders.kmz", "w") as archive:
        archive.writestr("doc.kml", text)
    with zipfile.ZipFile(tmp_path / "nested.zip", "w") as archive:
        archive.writestr("__MACOSX/2024/._a.shp", "a resource fork")
        for suffix in ("shp", "shx", "dbf", "prj"):
            archive.write(tmp_path / f"a.{suffix}", f"farm/2024/a.{suffix}")
    assert Area(tmp_path / name, raster).box == (20, 10, 70, 60)


@pytest.mark.parametrize(("good", "bad"), [('"Polygon"', '"Polygon."'), ("400005.0", "null"), ("400005.0", '"n/a"')])
def test_a_malformed_polygon_among_good_ones_is_refused(good, bad, tmp_path):
    area([(10, 20), (60, 20), (10, 70)], [(90, 20), (99, 20), (90, 70)]).to_file(path := tmp_path / "a.geojson")
    path.write_text(path.read_text().replace(good, bad, 1))
    with pytest.raises(AreaError, match="geometry"):
        Area(path, Raster.open(write(tmp_path / "a.tif", scene())))
