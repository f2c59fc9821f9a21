from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import rasterio
from affine import Affine
from scenes import CRS, YCBCR, area, gap, read, scene, vrt, write

from oto_tf import geo
from oto_tf.geo.read.raster import Raster
from oto_tf.geo.run import compositing
from oto_tf.inference import models
from oto_tf.metrics import psnr


def restored(source, **options):
    return read(geo.restore(source, source.with_name("out.tif"), overwrite=True, **options).destination)


@pytest.fixture
def tile(tmp_path):
    return write(tmp_path / "tile.tif", scene(72, 90), **YCBCR)


def test_reading_a_tile_changes_nothing_for_other_threads(tile):
    def seen():
        with rasterio.open(tile) as dataset:
            return dataset.crs, rasterio.env.get_gdal_config("GDAL_NUM_THREADS")

    before = seen()
    with Raster.open(tile, in_mosaic=True).dataset(), ThreadPoolExecutor(1) as pool:
        assert pool.submit(seen).result() == before
    assert seen() == before and before[0] == CRS


def test_a_users_own_gdal_setting_holds_in_every_thread(tile):
    def threads():
        with Raster.open(tile).dataset():
            return rasterio.env.get_gdal_config("GDAL_NUM_THREADS")

    with rasterio.Env(GDAL_NUM_THREADS="3"), ThreadPoolExecutor(1) as pool:
        assert threads() == pool.submit(threads).result() == 3
    assert threads() == "ALL_CPUS"


def test_each_source_has_its_own_tables_and_grid(oto, tmp_path):
    clean, edges = scene(101, 330), [0, 83, 170, 261, 330]
    codings = [YCBCR | {"jpeg_quality": quality} for quality in (50, 75, 90)] + [{}]
    files = [write(tmp_path / f"{i}.tif", clean[:, edges[i] : edges[i + 1]], **codings[i]) for i in range(4)]
    inner = vrt(tmp_path / "inner.vrt", (101, 178), [(files[1], 0, 0), (files[2], 0, 87)])
    mosaic = vrt(tmp_path / "outer.vrt", (104, 330), [(files[0], 3, 0), (inner, 3, 83), (files[3], 3, 261)])
    one_by_one = np.hstack([restored(file) for file in files])
    result, far_from_joins = restored(mosaic), np.abs(np.arange(330)[:, None] - edges[1:-1]).min(axis=1) > 32
    assert gap(result[3:, far_from_joins], one_by_one[:, far_from_joins]) <= 1 and not result[:3].any()
    assert gap(restored(mosaic, chunk=48), result) <= 1
    assert psnr(clean, result[3:]) > psnr(clean, one_by_one) - 0.02
    assert gap(result[3:, 261:], clean[:, 261:]) == 0
    assert psnr(clean, result[3:]) > psnr(clean, read(mosaic)[3:]) + 0.5
    assert "restore 3 sources of" in (said := oto("info", mosaic).out) and "leave 1 source unchanged" in said


def test_a_regular_grid_is_pasted_without_gdal_composing_it(tile, tmp_path, monkeypatch):
    places = [(tile, top, left) for top in (0, 72) for left in (0, 90)]
    mosaic = vrt(tmp_path / "a.vrt", (144, 180), places, band_extra="<NoDataValue>100</NoDataValue>")
    with monkeypatch.context() as patch:
        patch.setattr(compositing, "_is_tiled_by", lambda *_: False)
        composed = restored(mosaic, chunk=112)
    read_file = Raster.read
    monkeypatch.setattr(Raster, "read", lambda raster, box: None if raster.is_mosaic else read_file(raster, box))
    assert gap(restored(mosaic, chunk=112), composed) == 0
    np.testing.assert_array_equal(composed == 100, read(mosaic) == 100)


def test_the_gap_of_a_nested_vrt_hides_what_lies_below(tile, tmp_path):
    inner = vrt(tmp_path / "inner.vrt", (72, 180), [(tile, 0, 90)])
    mosaic = vrt(tmp_path / "a.vrt", (72, 180), [(tile, 0, 0), (inner, 0, 0)])
    assert gap(restored(mosaic)[:, :90], read(mosaic)[:, :90]) == 0


def test_the_top_source_wins(tile, tmp_path):
    lossless = write(tmp_path / "lossless.tif", read(tile)[20:40, 30:50])
    result = restored(vrt(tmp_path / "a.vrt", (72, 90), [(tile, 0, 0), (lossless, 20, 30)]))
    expected = restored(tile)
    assert gap(restored(vrt(tmp_path / "b.vrt", (72, 90), [(lossless, 20, 30), (tile, 0, 0)])), expected) == 0
    expected[20:40, 30:50] = read(lossless)
    assert gap(result, expected) == 0


def test_masked_tiles_meet_without_a_dark_line(tmp_path):
    clean, left = scene(64, 128), np.tri(64, 128, 30, dtype=bool)
    masks = left, ~left
    files = [write(tmp_path / f"{i}.tif", clean * m[..., None], mask=m, **YCBCR) for i, m in enumerate(masks)]
    sources = [(file, 0, 0) for file in files]
    mosaic = vrt(tmp_path / "a.vrt", (64, 128), sources, kind="ComplexSource", extra="<UseMaskBand>true</UseMaskBand>")
    result, seam = restored(mosaic), np.tri(64, 128, 32, dtype=bool) & ~np.tri(64, 128, 28, dtype=bool)
    assert gap(result, np.where(left[..., None], *map(restored, files))) == 0
    assert result[seam].mean() > read(mosaic)[seam].mean() - 0.5


def test_a_sources_nodata_shows_what_lies_below(tile, tmp_path):
    holed = scene(72, 90)[::-1].copy()
    holed[:, :48] = 0
    top = write(tmp_path / "top.tif", holed, **YCBCR)
    options = {"kind": "ComplexSource", "extra": "<NODATA>0</NODATA>", "band_extra": "<NoDataValue>0</NoDataValue>"}
    mosaic = vrt(tmp_path / "a.vrt", (80, 90), [(tile, 0, 0), (top, 0, 0)], **options)
    result = restored(mosaic)
    assert gap(result[:72, :32], restored(write(tile, scene(72, 90), nodata=0, **YCBCR))[:, :32]) == 0
    np.testing.assert_array_equal(result == 0, read(mosaic) == 0)


def test_bands_may_be_reordered_or_stacked(tile, tmp_path):
    expected = restored(tile)
    assert gap(restored(vrt(tmp_path / "a.vrt", (72, 90), [(tile, 0, 0, (3, 1))], bands=2)), expected[..., [2, 0]]) == 0
    grey = write(tmp_path / "grey.tif", scene(72, 90, 1), compress="jpeg", jpeg_quality=30)
    stack = vrt(tmp_path / "b.vrt", (72, 90), [(grey, 0, 0, (1, None)), (tile, 0, 0, (None, 2))], bands=2)
    assert gap(restored(stack), np.dstack([restored(grey), expected[..., 1]])) == 0


@pytest.mark.parametrize("left", [2.3, 2.5, 2.7, 2.9999999])
def test_a_shift_by_part_of_a_pixel_is_followed(left, tile, tmp_path):
    mosaic = vrt(tmp_path / "a.vrt", (72, 100), [(tile, 0, left)])
    shift = next(s for s in (2, 3) if gap(read(mosaic)[:, s + 1 : s + 89], read(tile)[:, 1:89]) == 0)
    assert gap(restored(mosaic)[:, shift + 1 : shift + 89], restored(tile)[:, 1:89]) == 0


@pytest.mark.parametrize("coding", [YCBCR, {"tiled": True, "compress": "deflate"}])
def test_a_crop_between_whole_pixels_is_read_alike_in_any_chunk(coding, tmp_path, monkeypatch):
    file = write(tmp_path / "tile.tif", scene(300, 600), **coding | {"blockxsize": 64, "blockysize": 64})
    mosaic = vrt(tmp_path / "a.vrt", (280, 590), [(file, 0, 0)])
    text = mosaic.read_text().replace(
        '<SrcRect xOff="0" yOff="0" xSize="600" ySize="300"', '<SrcRect xOff="3.4" yOff="9.7" xSize="590" ySize="280"'
    )
    mosaic.write_text(text.replace('xSize="600" ySize="300"', 'xSize="590" ySize="280"'))
    assert gap(read(mosaic), read(file)[10:290, 3:593]) == 0
    monkeypatch.setenv("GDAL_NUM_THREADS", "2")
    assert gap(restored(mosaic, chunk=128), restored(file)[10:290, 3:593]) <= 1


def test_hidden_nodata_stays_hidden(tile, tmp_path):
    hidden = "<NoDataValue>100</NoDataValue><HideNoDataValue>1</HideNoDataValue>"
    mosaic = vrt(tmp_path / "a.vrt", (72, 300), [(tile, 0, 0)], band_extra=hidden)
    assert gap(restored(mosaic, chunk=96)[:, 90:], read(mosaic)[:, 90:]) == 0
    with rasterio.open(tmp_path / "out.tif") as result:
        assert result.nodata is None


def test_a_nested_vrt_of_any_name_and_a_relative_part(tile, tmp_path):
    inner = vrt(tmp_path / "inner.xml", (72, 90), [(tile, 0, 0)])
    inner.write_text(inner.read_text().replace(">tile.tif", ">GTIFF_DIR:1:tile.tif"))
    assert gap(restored(vrt(tmp_path / "a.vrt", (72, 90), [(inner, 0, 0)])), restored(tile)) == 0


def test_a_file_with_a_nodata_value_for_each_band_is_one_source(tile, tmp_path):
    mosaic = vrt(tmp_path / "a.vrt", (72, 90), [(tile, 0, 0)], kind="ComplexSource", extra="<NODATA>0</NODATA>")
    mosaic.write_text(mosaic.read_text().replace("<NODATA>0<", "<NODATA>255<", 1))
    assert [outcome.files for outcome in geo.restore(mosaic, tmp_path / "b.tif").outcomes] == [1]


def test_a_thousand_sources(tmp_path, monkeypatch):
    # One file repeated is a lattice, and the back-test's cells do not have its period.
    monkeypatch.setattr("oto_tf.inference.checks.Checks.apply", lambda *_: None)
    file = write(tmp_path / "small.tif", scene(9, 9, 1), compress="jpeg")
    places = [(file, 9 * row, 9 * column) for row in range(25) for column in range(40)]
    mosaic = vrt(tmp_path / "a.vrt", (225, 360), places, bands=1)
    inner = restored(mosaic)[45:180, 45:315]
    assert gap(inner, np.tile(inner[:9, :9], (15, 30, 1))) <= 1 < gap(inner, read(mosaic)[45:180, 45:315])


def test_resampled_or_rescaled_sources_are_restored_first(tile, tmp_path):
    geo.restore(tile, alone := tmp_path / "alone.tif")
    for size, extra in (((36, 45), ""), (None, "<ScaleRatio>0.9</ScaleRatio>")):
        mosaic, expected = (
            vrt(file.with_suffix(".vrt"), (72, 90), [(file, 0, 0, (1, 2, 3), size)], kind="ComplexSource", extra=extra)
            for file in (tile, alone)
        )
        assert geo.restore(mosaic, tmp_path / "out.tif", overwrite=True).restored
        assert gap(read(tmp_path / "out.tif"), read(expected)) <= 1 < gap(read(mosaic), read(expected))


def test_sources_are_checked_before_work_starts(oto, tile, tmp_path):
    gone = write(tmp_path / "gone.tif", scene(8, 8))
    mosaic = vrt(tmp_path / "a.vrt", (72, 98), [(tile, 0, 0), (gone, 0, 90)])
    assert "is the source, or part of it" in oto("restore", mosaic, tile, "--overwrite").err
    gone.unlink()
    result = oto("restore", mosaic, tmp_path / "out.tif")
    assert result.status == 1 and "gone.tif does not exist" in result.err
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a.vrt", "tile.tif"]


def test_limits_are_refused_at_once(oto, tile, tmp_path):
    loop = vrt(tmp_path / "loop.vrt", (72, 90), [(tile, 0, 0)])
    loop.write_text(loop.read_text().replace("tile.tif", "loop.vrt"))
    wide, huge = vrt(tmp_path / "wide.vrt", (1, 1), [], bands=513), vrt(tmp_path / "huge.vrt", (10**9, 10**9), [])
    for source, said in ((loop, "VRTs deep"), (wide, "513 bands; the limit is 512"), (huge, "pixels; the limit")):
        result = oto("restore", source, tmp_path / "out.tif")
        assert result.status == 1 and said in result.err


def cut_up(folder, clean, side, holes=(), **coding):
    """A mosaic of square files."""
    places = [(top, left) for top in range(0, len(clean), side) for left in range(0, clean.shape[1], side)]
    sources = [
        (write(folder / f"{top}-{left}.tif", clean[top : top + side, left : left + side], **coding), top, left)
        for top, left in places
        if (top, left) not in holes
    ]
    return vrt(folder / "a.vrt", clean.shape[:2], sources)


def test_alike_files_go_through_the_model_together_and_come_out_as_one_file(tmp_path, monkeypatch):
    clean, coding = scene(96, 144), YCBCR | {"blockxsize": 48, "blockysize": 48, "jpeg_quality": 30}
    expected, mosaic = restored(write(tmp_path / "whole.tif", clean, **coding)), cut_up(tmp_path, clean, 48, **coding)
    assert gap(restored(mosaic, chunk=32), expected) <= 1
    engine, shapes = models.resolve("jpeg-fast").engine(), []
    run = engine.run
    monkeypatch.setattr(engine, "run", lambda pixels, *rest: shapes.append(pixels.shape) or run(pixels, *rest))
    assert gap(restored(mosaic), expected) == 0
    assert shapes == [(1, 96, 144, 3)]


@pytest.mark.parametrize("side", [48, 45])
def test_joins_and_gaps_are_the_same_in_any_chunk_area_or_slice(side, tmp_path):
    clean = scene(3 * side, 4 * side)
    mosaic = cut_up(tmp_path, clean, side, holes=[(side, side), (0, 3 * side)], **YCBCR)
    whole = restored(mosaic)
    assert gap(restored(mosaic, chunk=32), whole) <= 1
    assert not whole[side : 2 * side, side : 2 * side].any() and not whole[:side, 3 * side :].any()
    corners = [(2 * side, 0), (3 * side, 0), (3 * side, side), (2 * side, side)]
    part = restored(mosaic, aoi=area(corners, transform=Affine(1, 0, 0, 0, -1, 0)))
    assert gap(part, whole[:side, 2 * side : 3 * side]) <= 1
    assert gap(geo.open(mosaic)[:, 2:9, 3:side].oto.restore().values.transpose(1, 2, 0), whole[2:9, 3:side]) <= 1


def test_overlapping_files_keep_their_own_pixels_as_context(tmp_path):
    clean = scene(64, 200)
    files = [(write(tmp_path / f"{left}.tif", clean[:, left : left + 120], **YCBCR), 0, left) for left in (0, 80)]
    mosaic = vrt(tmp_path / "a.vrt", (64, 200), files)
    whole = restored(mosaic)
    assert gap(whole[:, :80], restored(files[0][0])[:, :80]) <= 1
    assert gap(restored(mosaic, chunk=32), whole) <= 1


def test_a_tile_is_opened_without_its_georeferencing_but_with_its_sidecars(tmp_path):
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK="NO"):
        tile = write(tmp_path / "tile.tif", scene(32, 32), mask=np.eye(32, dtype=bool), **YCBCR)
    bands = "".join(f'<PAMRasterBand band="{band}"><NoDataValue>7</NoDataValue></PAMRasterBand>' for band in "123")
    tile.with_suffix(".tif.aux.xml").write_text(f"<PAMDataset>{bands}</PAMDataset>")
    part, alone = Raster.open(tile, in_mosaic=True), Raster.open(tile)
    assert (part.nodata, part.has_mask) == ((7, 7, 7), True)
    np.testing.assert_array_equal(part.read(part.extent).mask, np.eye(32))
    with part.dataset() as unplaced, alone.dataset() as placed:
        assert (unplaced.crs, placed.crs) == (None, CRS)
