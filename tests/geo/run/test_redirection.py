"""Restoring comes first, and then GDAL warps, resamples or rescales. Debian's GDAL programs give the references."""

import json
import shutil
import subprocess

import numpy as np
import pytest
import rasterio
from affine import Affine
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC
from scenes import TRANSFORM, YCBCR, area, gap, read, scene, write

from oto_tf import OtoError, geo
from oto_tf.geo.read.mosaics import warping

pytestmark = pytest.mark.skipif(not shutil.which("gdalwarp"), reason="needs GDAL's programs")


def gdal(program, *arguments):
    subprocess.run([program, "-q", *map(str, arguments)], check=True)
    return arguments[-1]


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """A JPEG file and its restoration."""
    folder = tmp_path_factory.mktemp("pair")
    source = write(folder / "ortho.tif", scene(176, 208), **YCBCR | {"jpeg_quality": 30})
    geo.restore(source, folder / "restored.tif")
    return source, folder / "restored.tif"


def valid(path):
    with rasterio.open(path) as dataset:
        return dataset.dataset_mask() > 0


@pytest.mark.parametrize(
    "command",
    [
        "gdalwarp -t_srs EPSG:3857 -r cubic -dstalpha",
        "gdalwarp -t_srs EPSG:32612 -tr 1.3 1.3 -r bilinear -dstnodata 0",
        "gdal_translate -outsize 50% 50% -r average",
        "gdal_translate -scale 0 255 0 1 -ot Float32 -b 3 -b 1",
    ],
)
def test_a_vrt_changes_restored_pixels(command, pair, tmp_path):
    program, *arguments = command.split()
    vrt = gdal(program, *arguments, "-of", "VRT", pair[0], tmp_path / "changed.vrt")
    expected = read(gdal(program, *arguments, pair[1], tmp_path / "expected.tif"))
    level = 1 / 250 if "-scale" in command else 1
    report = geo.restore(vrt, tmp_path / "out.tif", chunk=96)
    assert report.restored and gap(read(tmp_path / "out.tif"), expected) <= level < gap(read(vrt), expected) / 5
    window = geo.open(vrt)[:, 10:50, 20:60].oto.restore()
    assert gap(window.values.transpose(1, 2, 0), expected[10:50, 20:60]) <= level
    chip = geo.chips(vrt, 32)[1].pixels
    assert gap(chip, expected[:32, 32:64, : chip.shape[2]]) <= level


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ("--crs EPSG:3857", "-t_srs EPSG:3857"),
        ("--crs EPSG:32612 --resampling lanczos", "-t_srs EPSG:32612 -r lanczos"),
        ("--resolution 2 --resampling average", "-tr 2 2 -r average"),
        ("--resolution 0.15,0.4 --resampling cubic", "-tr 0.15 0.4 -r cubic"),
    ],
)
def test_the_options_do_what_gdalwarp_does_and_mask_the_corners(options, arguments, pair, oto, tmp_path):
    expected = gdal("gdalwarp", *arguments.split(), "-dstalpha", pair[1], tmp_path / "expected.tif")
    outcome = oto("restore", pair[0], out := tmp_path / "out.tif", *options.split(), "--chunk", 128)
    assert outcome.status == 0 and "restored jpeg:30" in outcome.err
    assert gap(read(out), read(expected)[..., :3]) <= 1
    assert (valid(out) == valid(expected)).all()
    with rasterio.open(out) as result, rasterio.open(expected) as reference:
        assert result.crs == reference.crs and result.transform.almost_equals(reference.transform, 1e-4)


def test_a_source_s_mask_is_warped_too(tmp_path):
    mask = np.ones((96, 96), bool)
    mask[20:50, 30:70] = False
    geo.restore(source := write(tmp_path / "a.tif", scene(96, 96), mask, **YCBCR), restored := tmp_path / "b.tif")
    expected = gdal("gdalwarp", "-t_srs", "EPSG:3857", "-r", "bilinear", "-dstalpha", restored, tmp_path / "c.tif")
    geo.restore(source, out := tmp_path / "out.tif", crs=3857, resampling=rasterio.enums.Resampling.bilinear)
    assert (valid(out) == valid(expected)).all() and gap(read(out), read(expected)[..., :3]) <= 1


def test_a_warp_of_an_overview_averages_the_restored_pixels(pair, tmp_path):
    for name, file in zip(("source.tif", "restored.tif"), pair, strict=True):
        with rasterio.open(shutil.copy(file, tmp_path / name), "r+", IGNORE_COG_LAYOUT_BREAK="YES") as dataset:
            dataset.build_overviews([2], rasterio.enums.Resampling.average)
    vrt = gdal("gdalwarp", "-tr", 1, 1, "-of", "VRT", tmp_path / "source.tif", tmp_path / "half.vrt")
    assert "OVERVIEW_LEVEL" in vrt.read_text()
    geo.restore(vrt, out := tmp_path / "out.tif")
    assert gap(read(out), read(gdal("gdalwarp", "-tr", 1, 1, tmp_path / "restored.tif", tmp_path / "e.tif"))) <= 1


@pytest.fixture
def tiles(tmp_path):
    return [
        write(
            tmp_path / f"{left}.tif",
            scene(64, 192)[:, left:][:, :64],
            transform=TRANSFORM @ Affine.translation(left, 0),
            **YCBCR,
        )
        for left in (0, 64, 128)
    ]


def test_a_warped_mosaic_needs_only_the_files_in_the_area(tiles, tmp_path):
    geo.restore(tiles, whole := tmp_path / "whole.tif")
    expected = read(gdal("gdalwarp", "-t_srs", "EPSG:3857", "-r", "cubic", whole, tmp_path / "expected.tif"))
    lazy = geo.open(tiles, crs="EPSG:3857", resampling="cubic").oto.restore()
    assert gap(lazy.values.transpose(1, 2, 0), expected) <= 1
    report = geo.restore(tiles, tmp_path / "part.tif", crs=3857, aoi=area([(5, 5), (30, 5), (30, 40)]))
    assert [(outcome.files, outcome.model) for outcome in report.outcomes] == [(1, "jpeg-fast")]


def test_a_coarser_file_of_a_mosaic_is_restored_too(tiles, tmp_path):
    coarse = write(
        tmp_path / "c.tif",
        scene(32, 32),
        transform=TRANSFORM @ Affine(2, 0, 64, 0, 2, 0),
        **YCBCR | {"jpeg_quality": 30},
    )
    for name, source in {"both": [tiles[0], coarse], "fine": tiles[0], "coarse": coarse}.items():
        geo.restore(source, tmp_path / f"{name}.tif")
    expected = np.hstack([read(tmp_path / "fine.tif"), read(tmp_path / "coarse.tif").repeat(2, 0).repeat(2, 1)])
    assert gap(read(tmp_path / "both.tif"), expected) <= 1 < gap(read(coarse), read(tmp_path / "coarse.tif"))


def test_a_vrt_of_a_warp_and_a_derived_band(pair, tmp_path):
    def difference(file):
        sources = (f"<SourceFilename>{file}</SourceFilename><SourceBand>{band}</SourceBand>" for band in (1, 2))
        return (
            '<VRTDataset rasterXSize="208" rasterYSize="176"><GeoTransform>0, 1, 0, 9, 0, -1</GeoTransform>'
            '<VRTRasterBand dataType="Int16" subClass="VRTDerivedRasterBand">'
            "<PixelFunctionType>diff</PixelFunctionType>"
            f"{''.join(f'<SimpleSource>{each}</SimpleSource>' for each in sources)}</VRTRasterBand></VRTDataset>"
        )

    (tmp_path / "derived.vrt").write_text(difference(pair[0]))
    geo.restore(tmp_path / "derived.vrt", tmp_path / "derived.tif")
    assert gap(read(tmp_path / "derived.tif"), -np.diff(read(pair[1])[..., :2].astype(int))) == 0
    warp, shrink = ("gdalwarp", "-t_srs", "EPSG:3857", "-r", "bilinear"), ("gdal_translate", "-tr", 1, 1, "-r", "cubic")
    geo.restore(gdal(*shrink, gdal(*warp, pair[0], tmp_path / "a.vrt"), tmp_path / "b.vrt"), tmp_path / "nested.tif")
    assert (
        gap(
            read(tmp_path / "nested.tif"),
            read(gdal(*shrink, gdal(*warp, pair[1], tmp_path / "a.tif"), tmp_path / "b.tif")),
        )
        <= 1
    )


def test_info_and_preview_count_the_source_s_pixels(pair, tiles, oto, tmp_path):
    def work(*arguments):
        return json.loads(oto("info", "--json", *arguments).out)["multiply_adds"]

    assert work(pair[0], "--resolution", 4) == pytest.approx(work(pair[0]), rel=0.01)
    half = gdal("gdal_translate", "-outsize", "50%", "50%", pair[0], tmp_path / "half.vrt")
    assert work(half) == work(pair[0])
    assert geo.preview(half).estimated_gain == geo.preview(pair[0]).estimated_gain > 0
    assert "the mosaic" in oto("preview", *tiles, tmp_path / "page.html").out


def test_a_warp_neither_replaces_a_source_nor_reads_a_failure_as_data(tiles, tmp_path):
    with pytest.raises(OtoError, match="is the source"):
        geo.restore(tiles, tiles[1], crs=3857, overwrite=True)
    source = write(tmp_path / "large.tif", scene(64, 2048), **YCBCR | {"blockxsize": 64, "blockysize": 64})
    with rasterio.open(source) as dataset:
        start = int(dataset.get_tag_item("BLOCK_OFFSET_0_0", "TIFF", bidx=1))  # It is in no sampled window.
    with source.open("r+b") as file:
        file.seek(start)
        file.write(bytes(64))
    with pytest.raises(OtoError, match=r"large\.tif cannot be read"):
        geo.restore(source, tmp_path / "out.tif", crs=3857)
    assert not (tmp_path / "out.tif").exists()


def term(number, factor=1):
    return [factor * (at == number) for at in range(20)]


RPCS = RPC(0, 1, 40, 1e-3, term(0), term(2, -1), 88, 88, 10, 4e-3, term(0), term(1), 420, 420)
POINTS = [GroundControlPoint(y, x, 10 + x / 1e5 + y / 4e5, 40 - y / 1e5 + x / 4e5) for y in (0, 176) for x in (0, 840)]


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
@pytest.mark.parametrize(
    ("place", "flag"),
    [
        ({"gcps": POINTS, "crs": "EPSG:4326", "transform": None}, "-order 1"),
        ({"rpcs": RPCS, "crs": None, "transform": None}, "-rpc"),
        ({"rpcs": RPCS, "crs": "EPSG:4326", "transform": Affine.identity()}, "-rpc"),
    ],
    ids=["control points", "RPCs", "RPCs beside a stored identity"],
)
def test_a_source_with_no_geotransform_is_warped_by_its_points(place, flag, tmp_path):
    source = write(tmp_path / "in.tif", scene(176, 840), **place, **YCBCR | {"jpeg_quality": 30})
    restored = geo.restore(source, tmp_path / "restored.tif").destination
    # gdalwarp would cut a turned source into pieces, and size its kernel anew for each.
    arguments = f"{flag} -t_srs EPSG:3857 -tr 1.5 1.5 -r cubic -et 0 -wo SRC_FILL_RATIO_HEURISTICS=NO".split()
    expected = read(gdal("gdalwarp", *arguments, restored, tmp_path / "expected.tif"))
    report = geo.restore(source, tmp_path / "out.tif", crs=3857, resolution=1.5, resampling="cubic")
    assert report.restored and gap(read(tmp_path / "out.tif"), expected) <= 1


def test_resuming_a_folder_notices_another_grid(tiles, oto, tmp_path):
    arguments = "restore", tiles[0], f"{tmp_path}/out/", "--resume", "--crs"
    assert oto(*arguments, "EPSG:3857").status == 0
    assert "1 done before" in oto(*arguments, "EPSG:3857").err
    assert "Add --overwrite" in oto(*arguments, "EPSG:4326").err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"crs": "EPSG:1"}, "A CRS is"),
        ({"crs": 'LOCAL_CS["Quarry",UNIT["metre",1]]'}, "cannot be warped"),
        ({"resolution": 0}, "above 0"),
        ({"resolution": "fine"}, "above 0"),
        ({"resampling": "cubic"}, "needs a CRS or a resolution"),
        ({"resolution": 1, "resampling": "best"}, "methods are near"),
    ],
)
def test_a_bad_grid_is_refused(options, message, pair):
    with pytest.raises(OtoError, match=message):
        geo.open(pair[0], **options)


@pytest.mark.parametrize("options", [{"resolution": 1e-6}, {"resolution": 1e-9}, {"resolution": 1e-6, "crs": 3857}])
def test_too_fine_a_grid_is_refused_before_gdal_walks_its_edges(options, pair, monkeypatch):
    def warp_to_vrt(name, arguments, real=warping.warp_to_vrt):
        assert "-tr" not in arguments
        return real(name, arguments)

    monkeypatch.setattr(warping, "warp_to_vrt", warp_to_vrt)
    with pytest.raises(OtoError, match="past the limit"):
        geo.open(pair[0], **options)


def test_metres_that_are_taken_for_degrees_are_refused(tmp_path):
    with pytest.raises(OtoError, match="limit is 256"):
        geo.open(write(tmp_path / "a.tif", scene(600, 600, 1)), crs=4326, resolution=0.003)


def test_a_pansharpened_vrt_with_relative_paths(pair, tmp_path):
    def sharpened(colours):
        source = '<{0}{1}><SourceFilename relativeToVRT="1">{2}</SourceFilename><SourceBand>{3}</SourceBand></{0}>'
        shutil.copy(colours, tmp_path)
        bands = "".join(source.format("SpectralBand", f' dstBand="{n}"', colours.name, n) for n in (1, 2, 3))
        pan = source.format("PanchroBand", "", "pan.tif", 1)
        options = f"<PansharpeningOptions>{pan}{bands}</PansharpeningOptions>"
        path = tmp_path / f"{colours.stem}.vrt"
        path.write_text(f'<VRTDataset subClass="VRTPansharpenedDataset">{options}</VRTDataset>')
        return path

    write(tmp_path / "pan.tif", scene(176, 208, 1).repeat(2, 0).repeat(2, 1), transform=TRANSFORM @ Affine.scale(0.5))
    geo.restore(vrt := sharpened(pair[0]), out := tmp_path / "out.tif", chunk=192)
    expected = read(sharpened(pair[1]))
    assert gap(read(out), expected) <= 1 < gap(read(vrt), expected) / 5


def test_a_warp_of_deeper_pixels_is_within_one_level_too(tmp_path):
    place = {"crs": "EPSG:32611", "transform": TRANSFORM @ Affine.scale(20)}
    source = write(tmp_path / "a.tif", scene(64, 400, 1).astype("uint16") * 250, **place)
    geo.restore(source, out := tmp_path / "out.tif", crs=4326, resampling="bilinear")
    expected = gdal("gdalwarp", "-t_srs", "EPSG:4326", "-r", "bilinear", "-et", 0, source, tmp_path / "expected.tif")
    assert gap(read(out), read(expected)) <= 1
