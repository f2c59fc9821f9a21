"""Each kind of file is restored or left for the right reason: made-up ones always, real ones where they are."""

import json
import sqlite3

import numpy as np
import pytest
import rasterio.shutil
from PIL import Image
from scenes import YCBCR, gap, read, scene, write

import oto_tf
from oto_tf import geo
from oto_tf.codecs import JPEG
from oto_tf.metrics import psnr

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

CLEAN = "not lossy-compressed"
REAL = {
    "all_nodata.tif": CLEAN,
    "band_tags.tif": CLEAN,
    "exif_orientation6.jpg": "restored jpeg:75,mode=420",
    "float_nan.tif": CLEAN,
    "gcps.tif": CLEAN,
    "grey_jpeg_notables.tif": "restored jpeg:75,mode=grey",
    "grey_world.jpg": "restored jpeg:75,mode=grey",
    "jpeg12.jpg": "restored jpeg:75,mode=420,bits=12",
    "jpeg_tiles.gpkg": "restored jpeg:",
    "jpeg_tiles.mbtiles": "restored jpeg:90,mode=420",
    "lossy_grey_geo.jp2": "restored jpeg2000",
    "nitf_j2k_12bit.ntf": "restored jpeg2000",
    "nitf_jpeg_rgb.ntf": "restored jpeg:75,mode=420",
    "no_geo.jpg": "restored jpeg:75,mode=420",
    "ortho_cog_ycbcr_mask.tif": "restored jpeg:75,mode=420",
    "palette.tif": "palette",
    "pix4d_alpha_nodata.tif": CLEAN,
    "rgba_jpeg_4band.tif": "restored jpeg:75,mode=rgb",
    "rgba_uint16.tif": CLEAN,
    "rotated.tif": CLEAN,
    "rpcs.tif": CLEAN,
    "s2_b04_uint16.jp2": "lossless JPEG 2000",
    "scale_offset.tif": CLEAN,
    "usgs_extmask.tif": CLEAN,
    "usgs_ortho_cog_ycbcr.tif": "restored jpeg:75,mode=420",
    "webp.tif": "lossy WebP",
}
Q40 = {"compress": "jpeg", "jpeg_quality": 40}
J2K = {"driver": "JP2OpenJPEG", "resolutions": 4}
# name: bands, how it is written, what is said
MADE_UP = {
    "tiled.tif": (3, YCBCR, "restored jpeg:75,mode=420"),
    "strips.tif": (3, Q40 | {"photometric": "ycbcr", "blockysize": 16}, "restored jpeg:40,mode=420"),
    "no_tables.tif": (1, Q40 | {"jpegtablesmode": 0, "tiled": True}, "restored jpeg:40,mode=grey"),
    "bands_alone.tif": (3, Q40, "restored jpeg:40,mode=rgb"),
    "planar.tif": (3, Q40 | {"interleave": "band"}, "restored jpeg:40,mode=rgb"),
    "rgb_nir.tif": (4, Q40 | {"photometric": "rgb", "alpha": "unspecified"}, "restored jpeg:40,mode=rgb"),
    "multispectral.tif": (6, Q40 | {"interleave": "band"}, "restored jpeg:40,mode=grey"),
    "cog.tif": (3, {"driver": "COG", "compress": "jpeg", "quality": 60, "blocksize": 128}, "restored jpeg:60,mode=420"),
    "world.jpg": (1, {"driver": "JPEG", "worldfile": True}, "restored jpeg:75,mode=grey"),
    "progressive.jpg": (3, {"driver": "JPEG", "progressive": True}, "restored jpeg:75,mode=420"),
    "jpeg.ntf": (3, {"driver": "NITF", "ic": "C3", "blocksize": 64, "crs": None}, "restored jpeg:75,mode=420"),
    "masked.ntf": (1, {"driver": "NITF", "ic": "M3", "blocksize": 64, "crs": None}, "restored jpeg:75,mode=grey"),
    "jpeg2000.ntf": (1, {"driver": "NITF", "ic": "C8", "quality": 10, "crs": None}, "restored jpeg2000"),
    "lossy.jp2": (3, J2K | {"quality": 10}, "restored jpeg2000"),
    "lossless.jp2": (1, J2K | {"quality": 100, "reversible": True}, "lossless JPEG 2000"),
    "tiles.gpkg": (3, {"driver": "GPKG", "tile_format": "JPEG", "blocksize": 64}, "restored jpeg:75,mode=420"),
    "grey.gpkg": (1, {"driver": "GPKG", "tile_format": "JPEG", "blocksize": 64}, "restored jpeg:75,mode=grey"),
    "irregular.gpkg": (3, {"driver": "GPKG", "tile_format": "JPEG", "blocksize": 90}, "restored jpeg:75,mode=420"),
    "png.gpkg": (3, {"driver": "GPKG", "tile_format": "PNG"}, CLEAN),
    "webp.gpkg": (3, {"driver": "GPKG", "tile_format": "WEBP"}, "lossy WebP"),
    "webp.tif": (3, {"compress": "webp"}, "lossy WebP"),
    "lossy.webp": (3, {"driver": "WEBP"}, "lossy WebP"),
    "lerc.tif": (1, {"compress": "lerc", "max_z_error": 2}, "lossy LERC"),
    "deflate.tif": (3, {"compress": "deflate"}, CLEAN),
    "plain.png": (3, {"driver": "PNG"}, CLEAN),
}


def made(path, pixels, driver="GTiff", crs="EPSG:32611", **options):
    rasterio.shutil.copy(write(path.with_name("clean.tiff"), pixels, crs=crs), path, driver=driver, **options)
    return path


def check(oto, source, destination, said):
    result = oto("restore", source, destination)
    assert (result.status, result.out, len(result.err.splitlines())) == (0, "", 1)
    assert said in result.err
    restored = said.startswith("restored")
    assert json.loads(oto("info", source, "--json").out)["action"] == ("restore" if restored else "copy")
    with rasterio.open(source) as before, rasterio.open(destination) as after:
        assert np.array_equal(before.read(), after.read(), equal_nan=True) != restored
        np.testing.assert_array_equal(before.read_masks(), after.read_masks())
        for fact in ("shape", "dtypes", "crs", "transform", "nodatavals", "scales", "offsets", "descriptions", "rpcs"):
            assert repr(getattr(before, fact)) == repr(getattr(after, fact)) or getattr(before, fact) == getattr(
                after, fact
            )
        assert len(before.gcps[0]) == len(after.gcps[0])
        assert before.colorinterp == after.colorinterp or before.driver == "NITF"
        assert ("OTO_MODEL" in after.tags()) == restored


@pytest.mark.parametrize("name", REAL)
def test_real_files(name, shared, oto, tmp_path):
    check(oto, shared / "data/files" / name, tmp_path / "out.tif", REAL[name])


def test_the_table_has_every_real_file(shared):
    assert {p.name for p in (shared / "data/files").iterdir() if p.suffix not in (".csv", ".jgw", ".msk")} == set(REAL)


@pytest.mark.parametrize("name", MADE_UP)
def test_made_up_files(name, oto, tmp_path):
    bands, options, said = MADE_UP[name]
    clean = scene(192, 256, bands)
    source = made(tmp_path / name, clean, **options)
    check(oto, source, tmp_path / "out.tif", said)
    if said.startswith("restored"):
        before, after = (read(path)[..., :bands] for path in (source, tmp_path / "out.tif"))
        assert psnr(clean, after) > psnr(clean, before) + 0.05


def test_twelve_bits(oto, tmp_path):
    clean = scene().astype("uint16") * 16
    source = made(tmp_path / "deep.jpg", clean, "JPEG", quality=10)
    check(oto, source, tmp_path / "out.tif", "restored jpeg:10,mode=420,bits=12")
    assert psnr(clean, read(tmp_path / "out.tif"), peak=4095) > psnr(clean, read(source), peak=4095)


@pytest.mark.parametrize("dtype", ["uint16", "int16"])
def test_deep_jpeg2000_has_one_scaling(dtype, tmp_path):
    clean = (scene(256, 320, 4).astype(int) * 30 + (5000 if dtype == "uint16" else -3000)).astype(dtype)
    source = made(tmp_path / "deep.jp2", clean, **J2K, quality=6)
    geo.restore(source, tmp_path / "whole.tif")
    geo.restore(source, tmp_path / "parts.tif", chunk=160)
    whole = read(tmp_path / "whole.tif")
    assert gap(whole, read(tmp_path / "parts.tif")) <= 1
    assert psnr(clean, whole, peak=65535) > psnr(clean, read(source), peak=65535) + 0.1


def test_custom_tables_come_from_the_file(tmp_path):
    codec = JPEG(mode="422", tables=[np.arange(10, 74), np.arange(94, 30, -1)])
    Image.fromarray(scene()).save(tmp_path / "custom.jpg", qtables=codec.tables, subsampling=1)
    assert "jpeg:custom,mode=422" in str(geo.restore(tmp_path / "custom.jpg", tmp_path / "out.tif"))
    assert gap(read(tmp_path / "out.tif"), oto_tf.restore(read(tmp_path / "custom.jpg"), codec)) == 0


def test_cmyk_is_left(oto, tmp_path):
    Image.fromarray(scene()).convert("CMYK").save(tmp_path / "print.jpg")
    check(oto, tmp_path / "print.jpg", tmp_path / "out.tif", "CMYK")


def test_a_sparse_file_is_read_from_its_one_tile(tmp_path):
    profile = YCBCR | {"sparse_ok": True, "blockxsize": 64, "blockysize": 64, "dtype": "uint8"}
    with rasterio.open(tmp_path / "sparse.tif", "w", "GTiff", 640, 640, 3, **profile) as sparse:
        sparse.write(scene(64, 64).transpose(2, 0, 1), window=((448, 512), (320, 384)))
    assert geo.restore(tmp_path / "sparse.tif", tmp_path / "out.tif").restored


def test_a_geopackage_keeps_its_grid_and_its_lossless_tiles(tmp_path):
    source = made(tmp_path / "mixed.gpkg", scene(160, 192), "GPKG", blocksize=64, quality=40)
    geo.restore(source, tmp_path / "whole.tif")
    before, whole = read(source), read(tmp_path / "whole.tif")
    # The last row of tiles is only part full, so GDAL stores it as PNG.
    assert gap(before[128:], whole[128:]) == 0 < gap(before[:128], whole[:128])
    with sqlite3.connect(source) as database:
        database.execute("UPDATE gpkg_contents SET min_x = min_x + 1.5, max_y = max_y - 2.5")
    geo.restore(source, tmp_path / "cropped.tif")
    assert gap(read(tmp_path / "cropped.tif")[40:, 40:], whole[45:, 43:]) <= 1


def test_mbtiles(oto, tmp_path):
    half = 20037508.342789244
    transform = rasterio.transform.from_bounds(0, 0, half, half, 256, 256)
    clean = write(tmp_path / "clean.tif", scene(256, 256), crs="EPSG:3857", transform=transform)
    rasterio.shutil.copy(clean, tmp_path / "map.mbtiles", driver="MBTiles", tile_format="JPEG", quality=50)
    check(oto, tmp_path / "map.mbtiles", tmp_path / "out.tif", "restored jpeg:50,mode=420")


def test_a_cropped_jpeg_is_found_in_its_pixels_and_restored_once(oto, tmp_path):
    clean, crop = scene(256, 320), np.s_[5:, 11:]
    original = write(tmp_path / "original.tif", clean, **YCBCR)
    cropped = write(tmp_path / "cropped.tif", read(original)[crop], compress="deflate")
    geo.restore(original, tmp_path / "reference.tif")
    check(oto, cropped, tmp_path / "out.tif", "restored jpeg:75,mode=420 (found in the pixels)")
    assert (
        psnr(clean[crop], read(tmp_path / "out.tif")) > psnr(clean[crop], read(tmp_path / "reference.tif")[crop]) - 0.2
    )

    assert "already restored" in oto("restore", tmp_path / "out.tif", tmp_path / "again.tif").err
    assert gap(read(tmp_path / "again.tif"), read(tmp_path / "out.tif")) == 0
    check(oto, write(tmp_path / "untagged.tif", read(tmp_path / "out.tif")), tmp_path / "third.tif", CLEAN)


def test_a_result_that_went_through_jpeg_again_is_restored_despite_its_tags(oto, tmp_path):
    result = geo.restore(write(tmp_path / "in.tif", scene(256, 320), **YCBCR), tmp_path / "result.tif").destination
    rasterio.shutil.copy(result, tmp_path / "jpeg.tif", **YCBCR | {"jpeg_quality": 50})
    rasterio.shutil.copy(tmp_path / "jpeg.tif", tmp_path / "decoded.tif", compress="deflate")
    with rasterio.open(tmp_path / "decoded.tif") as decoded:
        assert "OTO_MODEL" in decoded.tags()
    check(oto, tmp_path / "decoded.tif", tmp_path / "out.tif", "restored jpeg:50,mode=420 (found in the pixels)")


def test_fine_steps_in_a_result_do_not_get_it_restored_twice(oto, tmp_path):
    source = write(tmp_path / "in.tif", JPEG(90).degrade(scene(256, 320)))
    assert "(found in the pixels)" in oto("info", source).out
    with rasterio.open(source, "r+") as raster:
        raster.update_tags(OTO_MODEL="jpeg-fast")
    assert "already restored" in oto("info", source).out


def test_a_given_codec_overrides_detection_but_not_a_palette(oto, tmp_path):
    source = write(tmp_path / "clean.tif", JPEG(30).degrade(scene(64, 64, 1)))
    assert "jpeg:30,mode=420 (as given)" in oto("restore", source, tmp_path / "a.tif", "--codec", "jpeg:30").err
    with rasterio.open(source, "r+") as raster:
        raster.write_colormap(1, {value: (value, 0, 255 - value, 255) for value in range(256)})
    assert "palette" in oto("restore", source, tmp_path / "b.tif", "--codec", "jpeg:30").err
    with rasterio.open(tmp_path / "b.tif") as result:
        assert result.colormap(1)[7] == (7, 0, 248, 255)
    deep = write(tmp_path / "deep.tif", scene().astype("uint16") * 50)
    assert "from 0 to 255" in oto("restore", deep, tmp_path / "c.tif", "--codec", "jpeg:30").err
    assert "one JPEG quality" in oto("restore", write(source, scene()), tmp_path / "c.tif", "--codec", "jpeg").err


def test_a_band_that_is_left_is_named(oto, tmp_path):
    clean = np.dstack([scene(256, 256), np.full((256, 256), 9, "uint8")])
    source = write(tmp_path / "a.jp2", clean, quality=5, **J2K)
    said = oto("restore", source, tmp_path / "out.tif").err
    assert "restored jpeg2000" in said and "left band 4 unchanged" in said
    before, after = read(source), read(tmp_path / "out.tif")
    assert gap(before[..., 3], after[..., 3]) == 0 < gap(before[..., :3], after[..., :3])
