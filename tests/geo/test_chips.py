import pickle

import geopandas
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from scenes import CRS, SITE, TRANSFORM, YCBCR, gap, read, scene, write

import oto_tf
from oto_tf import geo


def on_map(left, top, right, bottom):
    return shapely.box(*(TRANSFORM @ (left, bottom)), *(TRANSFORM @ (right, top)))


@pytest.fixture(scope="module")
def ortho(tmp_path_factory):
    return write(tmp_path_factory.mktemp("chips") / "ortho.tif", scene(100, 150), **YCBCR | {"jpeg_quality": 30})


@pytest.fixture(scope="module")
def expected(ortho):
    return read(geo.restore(ortho, ortho.with_name("restored.tif")).destination)


def test_grid_chips_are_windows_of_the_restored_file(ortho, expected):
    chips = geo.chips(ortho, 64, stride=50)
    assert len(chips) == len(chips.footprints) == 6
    for number, chip in enumerate(chips):
        left, top = map(round, ~TRANSFORM @ (chip.transform @ (0, 0)))
        assert (chip.number, top, left) == (number, (0, 36)[number // 3], (0, 50, 86)[number % 3])
        assert gap(chip.pixels, expected[top : top + 64, left : left + 64]) <= 1
        assert chip.valid.all()
        assert chips.footprints.geometry[number].equals(on_map(left, top, left + 64, top + 64))
    assert gap(chips[-1].pixels, chip.pixels) <= 1
    assert chips[4:].footprints.geometry[1].equals(chips.footprints.geometry[5])


@given(st.integers(8, 200), st.floats(0.3, 1))
def test_a_grid_covers_every_pixel_with_no_chip_twice(ortho, size, share):
    footprints = geo.chips(ortho, size, stride=int(size * share)).footprints
    assert footprints.union_all().covers(on_map(0, 0, 150, 100))
    assert not footprints.geometry.duplicated().any()


def test_an_area_keeps_only_its_chips(ortho):
    area = geopandas.GeoSeries([on_map(10, 10, 30, 30), on_map(110, 70, 140, 90)], crs=CRS)
    footprints = geo.chips(ortho, 32, aoi=area).footprints
    assert footprints.union_all().covers(area.union_all())
    assert footprints.intersects(area.union_all()).all()


def test_features_keep_their_index_and_columns_and_may_overhang(ortho, expected):
    places = [on_map(40, 30, 60, 50), shapely.Point(TRANSFORM @ (900, 900)), shapely.Point(TRANSFORM @ (4, 50)), None]
    features = geopandas.GeoDataFrame({"use": list("abcd")}, geometry=places, crs=CRS).set_axis([7, 5, 3, 1])
    with pytest.warns(UserWarning, match="2 of 4 features"):
        chips = geo.chips(ortho, 32, features=features.to_crs(4326))
    assert chips.footprints["use"].to_dict() == {7: "a", 3: "c"}
    inside, overhanging = chips
    assert gap(inside.pixels, expected[24:56, 34:66]) <= 1
    assert gap(overhanging.pixels[:, 12:], expected[34:66, :20]) <= 1
    assert overhanging.valid[:, 12:].all()
    assert not (overhanging.valid[:, :12].any() or overhanging.pixels[:, :12].any())


def test_without_a_size_a_chip_is_its_features_bounding_box(ortho, expected, tmp_path):
    geopandas.GeoSeries([on_map(40, 30, 61, 45)], crs=CRS).to_file(tmp_path / "one.gpkg")
    (pixels,) = geo.chips(ortho, None, features=tmp_path / "one.gpkg").dataset().as_numpy_iterator()
    assert gap(pixels, expected[30:45, 40:61]) <= 1


def test_features_are_placed_on_a_site_grid_and_no_layer_is_guessed(tmp_path):
    source, path = write(tmp_path / "pit.tif", scene(), crs=SITE), tmp_path / "faces.gpkg"
    faces = geopandas.GeoSeries([on_map(40, 30, 61, 45)], crs=SITE)
    faces.to_file(path, layer="faces")
    assert geo.chips(source, None, features=path).footprints.geometry[0].equals(faces[0])
    faces.to_file(path, layer="roads")
    with pytest.raises(oto_tf.OtoError, match="faces, roads"):
        geo.chips(source, None, features=path)


def test_the_dataset_is_in_the_order_of_the_footprints(ortho):
    chips = geo.chips(ortho, 64)
    dataset = chips.dataset()
    assert (len(dataset), dataset.element_spec.shape) == (len(chips), (64, 64, 3))
    np.testing.assert_array_equal(next(iter(dataset.batch(99))), [chip.pixels for chip in chips])


def test_masks_are_reported(tmp_path):
    mask = np.tri(64, dtype=bool)
    (chip,) = geo.chips(write(tmp_path / "masked.tif", scene(64, 64), mask, **YCBCR), 64)
    np.testing.assert_array_equal(chip.valid, mask)


def test_boxes_come_back_on_the_map(ortho):
    chips = geo.chips(ortho, 64)
    found = chips.to_map([0, 4], [(1, 2, 11, 22), (0, 0, 5, 6)], score=[0.9, 0.5])
    assert found.geom_equals(geopandas.GeoSeries([on_map(1, 2, 11, 22), on_map(64, 36, 69, 42)], crs=CRS)).all()
    assert (found["chip"].tolist(), found["score"].tolist()) == ([0, 4], [0.9, 0.5])
    assert chips.to_map(0, []).empty
    for numbers in ([0, -1], [0, len(chips)], [0, 1, 2]):
        with pytest.raises(oto_tf.OtoError, match="needs a chip's number"):
            chips.to_map(numbers, [(0, 0, 1, 1)] * 2)


def test_chips_are_picked_by_their_numbers_or_their_footprints(ortho):
    places = geopandas.GeoSeries([on_map(x, 40, x + 8, 48) for x in (20, 60, 100)], index=[7, 5, 3], crs=CRS)
    chips = geo.chips(ortho, 16, features=places)
    for picked in chips[[0, 2]], chips[chips.footprints.disjoint(places[5])]:
        assert picked.footprints.index.tolist() == [7, 3]
        np.testing.assert_array_equal(picked[1].pixels, chips[2].pixels)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"size": 0}, "whole number"),
        ({"size": None}, "needs a size"),
        ({"size": 10**5}, "at most"),
        ({"features": "absent.gpkg"}, "cannot be read"),
        ({"features": geopandas.GeoSeries([shapely.Point(0, 0)])}, "has no CRS"),
        ({"features": geopandas.GeoSeries([shapely.Point(0, 0)], crs=SITE)}, "cannot be converted"),
        ({"features": geopandas.GeoSeries([shapely.Point(0, 0)], crs=CRS)}, "None of the features"),
    ],
)
def test_bad_arguments(ortho, options, words):
    with pytest.raises(oto_tf.OtoError, match=words):
        geo.chips(ortho, **options)


def test_a_chip_has_its_stored_pixels_too_and_a_copy_needs_no_file(tmp_path):
    source = write(tmp_path / "small.tif", scene(40, 48), **YCBCR)
    chip, stored = geo.chips(source, 64)[0], np.pad(read(source), ((0, 24), (0, 16), (0, 0)))
    copy = pickle.dumps(chip)
    source.unlink()
    assert gap(pickle.loads(copy).unrestored, stored) == gap(chip.unrestored, stored) == 0 < gap(chip.pixels, stored)
