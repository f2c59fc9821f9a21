import numpy as np
import pytest
import rasterio
import rasterio.shutil
from PIL import Image
from runs import fails
from scenes import CRS, TRANSFORM, YCBCR, area, gain, gap, read, scene, write

from oto_tf import geo
from oto_tf.geo.write.encoders import jpeg, png
from oto_tf.geo.write.staged import StagedOutput

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
COARSE = YCBCR | {"jpeg_quality": 40}
LOSSY = [("a.jpg", {}), ("a.JP2", {}), ("a.tif", {"COMPRESS": "JPEG"}), ("a.tif", {"COMPRESS": "WEBP"})]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return write(tmp_path_factory.mktemp("source") / "in.tif", scene(200, 280), **COARSE)


@pytest.fixture(scope="module")
def lossless(source):
    return geo.restore(source, source.with_name("lossless.tif")).destination


@pytest.mark.parametrize(("name", "options"), [("a.png", {}), *LOSSY])
def test_a_format_keeps_the_place_and_most_of_the_gain(name, options, source, lossless, tmp_path):
    report = geo.restore(source, result := tmp_path / name, creation_options=options)
    whole, kept = (gain(scene(200, 280), read(source), read(each)) for each in (lossless, result))
    assert kept == whole if name == "a.png" else kept > 0.55 * whole > 0 and "of the gain" in report.note
    with rasterio.open(result) as raster:
        assert (raster.crs, raster.transform) == (CRS, TRANSFORM)
    again = geo.restore(result, tmp_path / "again.tif")
    assert not again.restored and gap(read(again.destination), read(result)) == 0


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_a_world_file_alone_gives_the_place(name, source, tmp_path):
    geo.restore(source, tmp_path / name)
    (tmp_path / f"{name}.aux.xml").unlink()
    with rasterio.open(tmp_path / name) as raster:
        assert raster.transform == TRANSFORM


def test_a_result_that_is_compressed_again_is_restored_again(source, tmp_path):
    geo.restore(source, tmp_path / "a.tif", creation_options={"COMPRESS": "JPEG"})
    rasterio.shutil.copy(tmp_path / "a.tif", tmp_path / "b.tif", compress="jpeg", jpeg_quality=30)
    assert geo.restore(tmp_path / "b.tif", tmp_path / "c.tif").restored


@pytest.mark.parametrize(("name", "options"), LOSSY)
def test_a_given_quality_is_obeyed_and_its_harm_is_named(name, options, source, tmp_path):
    report = geo.restore(source, tmp_path / name, creation_options=options | {"QUALITY": 2})
    assert "QUALITY=2, the result is no better than its source" in str(report)
    assert gain(scene(200, 280), read(source), read(tmp_path / name)) < 0


@pytest.mark.parametrize(
    ("name", "pixels", "said"),
    [
        ("a.jpg", scene(16, 16).astype("uint16"), "8 bits"),
        ("a.jpg", scene(16, 16, 4), "no alpha"),
        ("a.jpg", np.zeros((1, 65_501, 1), "uint8"), "65,500 px"),
        ("a.png", scene(16, 16, 5), "one or three bands"),
        ("a.jp2", scene(16, 16).astype("float32"), "integers"),
        ("a.webp", scene(16, 16), "is named .tif"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(name, pixels, said, oto, tmp_path):
    fails(oto("restore", write(tmp_path / "in.tif", pixels), tmp_path / name), said, tmp_path / name)
    assert [each.name for each in tmp_path.iterdir()] == ["in.tif"]


@pytest.mark.parametrize(("name", "options"), [("a.png", {}), *LOSSY])
@pytest.mark.parametrize("marking", ["nodata", "alpha", "area"])
def test_empty_places_stay_exactly_empty(marking, name, options, tmp_path):
    once = read(write(tmp_path / "once.tif", scene(), **COARSE)).clip(1)
    valid = np.arange(160) < 100 + np.zeros((128, 1))
    pixels = np.dstack([once, np.uint8(255) * valid]) if marking == "alpha" else once * valid[..., None]
    source = write(tmp_path / "in.tif", pixels, nodata=0 if marking == "nodata" else None)
    aoi = area([(0, 0), (160, 0), (0, 128)]) if marking == "area" else None
    if (marking, name) != ("alpha", "a.jpg"):
        geo.restore(source, tmp_path / name, aoi=aoi, creation_options=options)
        geo.restore(source, tmp_path / "lossless.tif", aoi=aoi)
        with rasterio.open(tmp_path / name) as result, rasterio.open(tmp_path / "lossless.tif") as expected:
            assert gap(result.dataset_mask(), expected.dataset_mask()) == 0 and not result.dataset_mask().all()


@pytest.mark.parametrize("name", ["a.png", "a.jp2"])
def test_sixteen_bits(name, tmp_path):
    truth = scene(bands=1).astype("uint16") * 16
    source = write(tmp_path / "in.jp2", truth, driver="JP2OpenJPEG", quality=8, resolutions=4)
    result = read(geo.restore(source, tmp_path / name).destination)
    assert result.dtype == np.uint16 and gain(truth, read(source), result) > 0


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.jp2"])
@pytest.mark.parametrize("shape", [(1, 1), (3, 300), (257, 20)])
def test_odd_shapes_with_nothing_to_restore(name, shape, tmp_path):
    geo.restore(write(tmp_path / "in.tif", scene(*shape)), tmp_path / name)
    assert gap(read(tmp_path / name), scene(*shape)) <= (4 if name == "a.jpg" else 0)


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("bands", [1, 2, 3, 4])
def test_a_png_in_strips_is_exact(bands, dtype, tmp_path, monkeypatch):
    monkeypatch.setattr(png, "_STRIP_PIXELS", 100)
    pixels = np.random.default_rng(0).integers(np.iinfo(dtype).max, size=(20, 30, bands), dtype=dtype, endpoint=True)
    source = write(tmp_path / "in.tif", pixels, photometric="rgb" if bands > 2 else "minisblack", alpha="yes")
    assert gap(read(geo.restore(source, tmp_path / "a.png").destination), pixels) == 0
    Image.open(tmp_path / "a.png").load()


def test_a_png_keeps_a_palette(tmp_path):
    with rasterio.open(source := write(tmp_path / "in.tif", scene(16, 16, 1)), "r+") as raster:
        raster.write_colormap(1, colours := {index: (index, 0, 255 - index, 255) for index in range(256)})
    with rasterio.open(geo.restore(source, tmp_path / "a.png", creation_options={"ZLEVEL": 9}).destination) as result:
        assert result.colormap(1) == colours and gap(read(result.name), read(source)) == 0


def test_a_smooth_part_is_not_sacrificed_to_the_rest(tmp_path):
    truth = scene(1024, 768)
    truth[256:512, 256:512] = truth[256:512, 256:512] // 4 + 90
    source, part = write(tmp_path / "in.tif", truth, **YCBCR), np.s_[256:512, 256:512]
    result = read(geo.restore(source, tmp_path / "a.jpg", model="tiny").destination)
    assert gain(truth[part], read(source)[part], result[part]) > -0.1


def test_a_jpeg_in_strips_has_the_pixels_of_one_piece(source, tmp_path, monkeypatch):
    geo.restore(source, tmp_path / "whole.jpg")
    monkeypatch.setattr(jpeg, "_STRIP_PIXELS", 1000)
    geo.restore(source, tmp_path / "strips.jpg", chunk=64)
    assert gap(read(tmp_path / "strips.jpg"), np.asarray(Image.open(tmp_path / "whole.jpg"))) == 0


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.jp2"])
def test_a_run_resumes(name, source, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(StagedOutput, "publish", lambda *_: 1 / 0)
        geo.restore(source, tmp_path / name, chunk=128)
    assert geo.restore(source, tmp_path / name, resume=True).resumed == 6


@pytest.mark.parametrize("format", ["png", "jpg", "jp2"])
def test_a_folder_takes_a_format_and_knows_its_results(format, source, oto, tmp_path):
    command = ["restore", source, f"{tmp_path}/", "--format", format]
    assert oto(*command).status == 0 and (tmp_path / f"in.{format}").exists()
    assert "1 done before" in oto(*command, "--resume").err
    assert "1 restored" in oto(*command, "--overwrite").err
    fails(
        oto("restore", source, tmp_path / "b.tif", "--format", format), f"name the result .{format}", tmp_path / "b.tif"
    )


def test_a_jpeg_that_new_coding_cannot_better_keeps_its_own(tmp_path):
    Image.fromarray(scene() // 8 + 100).save(source := tmp_path / "in.jpg", quality=94, subsampling=0)
    report = geo.restore(source, tmp_path / "a.jpg")
    assert not report.restored and gap(read(tmp_path / "a.jpg"), read(source)) == 0
    assert "would lose the gain" in str(report) and geo.restore(tmp_path / "a.jpg", tmp_path / "a.tif").restored


def test_an_exact_copy_claims_no_gain(tmp_path):
    source = write(tmp_path / "in.tif", np.full((16, 16, 1), 90, "uint8"))
    assert geo.restore(source, tmp_path / "a.jpg").note == ""
