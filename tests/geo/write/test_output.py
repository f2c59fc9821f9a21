"""The result is the same map, whatever the chunks."""

import base64
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import rasterio
from PIL import Image, ImageCms
from rasterio.control import GroundControlPoint
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.rpc import RPC
from rio_cogeo import cog_validate
from scenes import CRS, YCBCR, gap, read, scene, write

import oto_tf
from oto_tf import geo
from oto_tf.codecs import JPEG
from oto_tf.geo.read.raster import Raster
from oto_tf.geo.write.cog import creation_options
from oto_tf.inference import models
from oto_tf.metrics import psnr

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
DISC = np.hypot(*np.ogrid[-60:68, -70:90]) < 55


def restored(source, **options):
    return geo.restore(source, source.with_name("out.tif"), overwrite=True, **options).destination


@pytest.mark.parametrize(
    ("shape", "chunks"),
    [
        ((10, 15), (16, 1024)),
        ((600, 600), (200, 512)),
        ((383, 1025), (100, None)),
        ((1500, 9), (17, 300)),
        ((9, 1500), (50, 100_000)),
    ],
)
def test_any_chunk_size_gives_the_whole_image_result(shape, chunks, tmp_path):
    source = write(tmp_path / "in.tif", scene(*shape), **YCBCR)
    (step,) = JPEG(75).passes(3, np.dtype("uint8"))
    whole = models.resolve("jpeg-fast").engine().run(read(source)[None], step.parameters)[0]
    for chunk in chunks:
        result = read(restored(source, chunk=chunk, workers=3))
        assert gap(result, whole) <= 1
    assert gap(result[-8:, -8:], read(source)[-8:, -8:]) > 0


def test_any_network_runs_from_its_file_without_seams(oto, tmp_path):
    model = oto_tf.OTO("RDC", width=2)
    head = model.get_layer("head")
    head.kernel.assign(head.kernel * 20)
    model.save(tmp_path / "own.keras")
    source = write(tmp_path / "in.tif", scene(99, 131), **YCBCR)
    assert oto("restore", source, tmp_path / "out.tif", "--model", tmp_path / "own.keras", "--chunk", 48).status == 0
    result = read(tmp_path / "out.tif")
    assert gap(result, oto_tf.restore(read(source), "jpeg:75", model)) <= 1 < gap(result, read(source))


def test_a_valid_lossless_cog_with_right_overviews(tmp_path):
    path = restored(write(tmp_path / "in.tif", scene(520, 1040), **YCBCR))
    assert cog_validate(path, strict=True, quiet=True) == (True, [], [])
    with rasterio.open(path) as result, rasterio.open(path, overview_level=0) as overview:
        assert (result.compression.name, result.photometric, result.overviews(1)) == ("zstd", None, [2, 4])
        means = result.read().reshape(3, 260, 2, 520, 2).mean(axis=(2, 4))
        assert gap(overview.read(), means) <= 0.5
    assert sorted(file.name for file in tmp_path.iterdir()) == ["in.tif", "out.tif"]


def test_bigtiff_is_used_when_it_may_be_needed(tmp_path):
    source = write(tmp_path / "in.tif", scene(16, 16))
    options = creation_options(Raster.open(source), {}, None) | {"SPARSE_OK": "YES", "OVERVIEWS": "NONE"}
    huge = '<VRTDataset rasterXSize="33000" rasterYSize="33000"><VRTRasterBand dataType="Float32"/></VRTDataset>'
    rasterio.shutil.copy(huge, tmp_path / "huge.tif", driver="COG", **options)
    assert (tmp_path / "huge.tif").read_bytes()[:4] == b"II+\0"
    assert restored(source).read_bytes()[:4] == b"II*\0"


def test_memory_does_not_follow_the_raster(tmp_path):
    pixels = scene(2048, 2048)
    source = write(tmp_path / "in.tif", pixels, **YCBCR)
    restored(write(tmp_path / "small.tif", scene(), **YCBCR))
    tracemalloc.start()
    restored(source, chunk=256, workers=2)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < pixels.nbytes / 3


def test_creation_options(oto, tmp_path):
    source = write(tmp_path / "in.tif", scene(), **YCBCR)
    assert oto("restore", source, tmp_path / "a.tif", "--co", "compress=deflate", "--co", "BLOCKSIZE=128").status == 0
    with rasterio.open(tmp_path / "a.tif") as result:
        assert (result.compression.name, result.block_shapes[0]) == ("deflate", (128, 128))
    deep = write(tmp_path / "deep.tif", scene().astype("uint16"))
    for path, option, said in [
        (source, "COMPRES=LZW", "COMPRES"),
        (source, "COMPRESS=ZIPPY", "ZIPPY"),
        (source, "LZW", "KEY=VALUE"),
        (deep, "COMPRESS=JPEG", "8-bit"),
    ]:
        result = oto("restore", path, tmp_path / "b.tif", "--co", option)
        assert (result.status, len(result.err.splitlines())) == (1, 1) and said in result.err


def test_metadata_survives_and_stale_statistics_do_not(tmp_path):
    rotated = rasterio.Affine(0.4, 0.3, 400_000, 0.3, -0.4, 4_100_000)
    source = write(tmp_path / "in.tif", scene(64, 64), transform=rotated, **YCBCR)
    ones, awkward = [1.0] + [0.0] * 19, 'a <b> & "c" = é'
    with rasterio.open(source, "r+") as raster:
        raster.update_tags(NOTE=awkward, AREA_OR_POINT="Point", TIFFTAG_COPYRIGHT="Survey")
        raster.update_tags(ns="OWN", KEY="value")
        raster.update_tags(2, WAVELENGTH="560", STATISTICS_MEAN="3")
        raster.scales, raster.offsets, raster.units = (0.5, 1, 2), (1, 0, -1), ("m", "K", "sr")
        raster.descriptions = ("red", awkward, "blue")
        raster.rpcs = RPC(1, 2, 3, 4, ones, ones, 5, 6, 7, 8, ones, ones, 9, 10)
    with rasterio.open(source) as before, rasterio.open(restored(source)) as after:
        for fact in ("crs", "transform", "scales", "offsets", "units", "descriptions", "rpcs", "colorinterp"):
            assert getattr(before, fact) == getattr(after, fact)
        assert after.tags().items() >= before.tags().items()
        assert (after.tags(ns="OWN"), after.tags(2)) == ({"KEY": "value"}, {"WAVELENGTH": "560"})
        recorded = [after.tags()[f"OTO_{key}"] for key in ("MODEL", "MODEL_VERSION", "CODEC")]
        assert recorded == ["jpeg-fast", "1", "jpeg:75,mode=420"]


def test_unusual_domains_need_no_sidecar_without_band_tags(tmp_path):
    with rasterio.open(source := write(tmp_path / "in.tif", scene(16, 16)), "r+") as raster:
        raster.update_tags(ns="OWN", KEY="value")
    with rasterio.open(restored(source)) as result:
        assert (result.tags(ns="OWN"), len(result.files)) == ({"KEY": "value"}, 1)


def test_xmp_bit_depth_band_domains_and_a_palettes_transparency_survive(tmp_path):
    packet = '<?xpacket begin=""?><x:xmpmeta xmlns:x="adobe:ns:meta/" xmlns:drone="d" drone:Yaw="+1.5"/>'
    Image.fromarray(scene(16, 16)).save(tmp_path / "drone.jpg", xmp=packet.encode())
    with rasterio.open(restored(tmp_path / "drone.jpg")) as result:
        assert result.tags(ns="xml:XMP") == {"xml:XMP": packet}
    with rasterio.open(source := write(tmp_path / "in.tif", scene(16, 16).astype("uint16"), nbits=12), "r+") as raster:
        raster.update_tags(1, PLAIN="1")
        raster.update_tags(2, ns="OWN", KEY="value")
    with rasterio.open(restored(source)) as result:
        assert (result.tags(1), result.tags(2, ns="OWN")) == ({"PLAIN": "1"}, {"KEY": "value"})
        assert result.tags()["SOURCE_NBITS"] == "12"
    Image.fromarray(scene(16, 16)).quantize(4).save(tmp_path / "map.png", transparency=bytes([0, 99, 255, 255]))
    with rasterio.open(restored(tmp_path / "map.png")) as result:
        assert [result.colormap(1)[index][3] for index in range(3)] == [0, 99, 255]


@pytest.mark.parametrize(("name", "profile"), [("a.jpg", {"driver": "JPEG"}), ("a.tif", {"compress": "jpeg"})])
def test_whole_rows_are_read_from_the_top_down_into_a_cache_that_holds_them(name, profile, tmp_path, monkeypatch):
    source, tops, original = write(tmp_path / name, scene(96, 4200, 1), **profile), [], Raster.read
    monkeypatch.setattr(Raster, "read", lambda raster, box: tops.append(box.bottom) or original(raster, box))
    restored(source, chunk=32, workers=1)
    assert tops == sorted(tops) and len(tops) > 300
    assert replace(Raster.open(source), shape=(9, 10**5), block_shape=(1, 10**5)).cache_for(256) >= 640 * 10**5


def test_gcps_and_the_icc_profile_survive(tmp_path):
    points = [GroundControlPoint(row, column, 10.0 * column, -10.0 * row) for row, column in [(0, 0), (9, 0), (5, 7)]]
    with rasterio.open(restored(write(tmp_path / "in.tif", scene(), transform=None, gcps=points, **YCBCR))) as result:
        assert [(p.row, p.col, p.x, p.y) for p in result.gcps[0]] == [(p.row, p.col, p.x, p.y) for p in points]
        assert result.gcps[1] == CRS
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(scene()).save(tmp_path / "photo.jpg", icc_profile=profile)
    with rasterio.open(restored(tmp_path / "photo.jpg")) as result:
        assert base64.b64decode(result.tags(ns="COLOR_PROFILE")["SOURCE_ICC_PROFILE"]) == profile
        assert result.crs is None and result.transform.is_identity
    with Image.open(restored(tmp_path / "photo.jpg", creation_options={"COMPRESS": "LZW"})) as picture:
        assert picture.info["icc_profile"] == profile


@pytest.mark.parametrize("internal", [True, False])
def test_a_mask_is_kept_and_what_it_hides_does_not_bleed(internal, tmp_path):
    decoded, results = JPEG(50).degrade(scene()), []
    for hidden, chunk in ((0, None), (255, None), (255, 32)):
        with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=internal):
            source = write(tmp_path / "in.tif", np.where(DISC[..., None], decoded, np.uint8(hidden)), mask=DISC)
        with rasterio.open(restored(source, codec="jpeg:50", chunk=chunk)) as result:
            assert result.mask_flag_enums[0] == [MaskFlags.per_dataset] and len(result.files) == 1
            np.testing.assert_array_equal(result.dataset_mask() > 0, DISC)
            assert (result.read()[:, ~DISC] == hidden).all()
            results.append(result.read()[:, DISC])
    assert gap(results[0], results[1]) == 0 and gap(results[1], results[2]) <= 1


def test_lossy_alpha_is_kept_and_near_infrared_is_not_alpha(tmp_path):
    clean = scene(bands=4)
    source = write(tmp_path / "nir.tif", clean, compress="jpeg", photometric="rgb", alpha="unspecified")
    with rasterio.open(restored(source)) as result:
        assert result.colorinterp[3] == ColorInterp.undefined and result.dataset_mask().all()
        assert psnr(clean[..., 3], result.read(4)) > psnr(clean[..., 3], read(source)[..., 3])
    clean[..., 3] = DISC * 255
    source = write(tmp_path / "alpha.tif", clean, compress="jpeg", photometric="rgb", alpha="yes")
    before, after = read(source), read(restored(source))
    assert len(np.unique(before[..., 3])) > 2
    assert gap(before[..., 3], after[..., 3]) == gap(*(x[before[..., 3] == 0] for x in (before, after))) == 0
    assert gap(before[DISC], after[DISC]) > 0


@pytest.mark.parametrize("nodata", [0, 100, 255])
def test_nodata_neither_grows_nor_shrinks_nor_darkens_the_edge(nodata, tmp_path):
    clean = np.where(DISC[..., None], scene(), np.uint8(nodata))
    source = write(tmp_path / "in.tif", clean, nodata=nodata, **YCBCR)
    before, after = read(source), read(restored(source))
    np.testing.assert_array_equal(before == nodata, after == nodata)
    rim = DISC & (np.hypot(*np.ogrid[-60:68, -70:90]) > 51)
    assert abs(after[rim].mean() - before[rim].mean()) < 1
    assert psnr(clean, after) > psnr(clean, before)


def test_nan_is_kept(tmp_path):
    pixels = JPEG(50).degrade(scene()).astype("float32")
    pixels[~DISC], pixels[60, 70, 0] = np.nan, np.nan
    after = read(restored(write(tmp_path / "in.tif", pixels, nodata=np.nan), codec="jpeg:50", chunk=32))
    np.testing.assert_array_equal(np.isnan(after), np.isnan(pixels))
    assert np.nanmax(np.abs(after - pixels)) > 1


@pytest.mark.parametrize("level", [0, 255])
def test_a_collar_that_no_mask_declares_stays_flat(level, tmp_path):
    clean = scene()
    clean[:, :70] = level
    source = write(tmp_path / "in.tif", clean, **YCBCR)
    assert (read(restored(source))[:, :56] == level).all()


def test_empty_chunks_reach_neither_the_network_nor_the_disk(tmp_path, monkeypatch):
    mask = np.zeros((512, 512), bool)
    mask[:64, :64] = True
    source = write(tmp_path / "in.tif", scene(512, 512) * mask[..., None], mask=mask, **YCBCR)
    engine, runs, writes = models.resolve("jpeg-fast").engine(), [], []
    run, store = engine.run, geo.scratch.TileFile.write
    monkeypatch.setattr(engine, "run", lambda *arguments: runs.append(1) or run(*arguments))
    monkeypatch.setattr(geo.scratch.TileFile, "write", lambda *arguments: writes.append(1) or store(*arguments))
    restored(source, chunk=128)
    assert (len(runs), len(writes)) == (1, 2)


@pytest.mark.parametrize(("block", "swath"), [(256, 4096), (1024, 16384), (2048, 8192), (8192, 4096)])
def test_large_blocks_get_wide_swaths_as_far_as_the_cache_affords(block, swath, tmp_path):
    raster = Raster.open(write(tmp_path / "a.tif", scene(), **YCBCR))
    assert replace(raster, shape=(10**5, 10**5), block_shape=(block, block)).swath == swath
