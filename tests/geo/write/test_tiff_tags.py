import io
import struct
from contextlib import suppress

import numpy as np
import pytest
import rasterio
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from rio_cogeo import cog_validate
from runs import restored
from scenes import area, gap, read, scene, write

from oto_tf import geo
from oto_tf.geo.read.metadata.tiff_directory import Field, Tiff, serialise

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
EXIF, GPS = 0x8769, 0x8825


def exif_block(order=">", orientation=6):
    exif = Image.Exif()
    exif.endian = order
    exif.update({271: "Maker", 272: "Model", 274: orientation})
    exif.get_ifd(GPS).update({1: "N", 2: (37.0, 2.0, 3.5)})
    exif.get_ifd(EXIF).update({0x920A: 8.8, 0x927C: bytes(range(255)), 0x8827: 400})
    return exif.tobytes()


def facts(path):
    with Image.open(path) as picture:
        exif = picture.getexif()
        return exif.get(271), exif.get(272), exif.get(274), exif.get_ifd(GPS), exif.get_ifd(EXIF)


@pytest.mark.parametrize(
    ("suffix", "order", "options"),
    [("jpg", ">", {}), ("jpg", "<", {"BIGTIFF": "YES"}), ("png", ">", {}), ("webp", "<", {}), ("tif", "<", {})],
)
def test_exif_is_kept_as_real_tags_in_a_valid_cog(suffix, order, options, tmp_path):
    source, grey = tmp_path / f"photo.{suffix}", np.full((130, 260, 3), 99, "uint8")
    Image.fromarray(grey).save(source, exif=exif_block(order), quality=100 if suffix != "tif" else None)
    result = restored(source, creation_options={"BLOCKSIZE": 128} | options)
    assert facts(result) == facts(source) and facts(result)[3][2] == (37, 2, 3.5)
    assert cog_validate(result, strict=True, quiet=True) == (True, [], [])
    assert gap(read(result), read(source)) <= 1 and b"FILLER" not in result.read_bytes()


def test_private_tags_pass_beside_georeferencing_and_a_mask(tmp_path):
    extra = [(274, "H", 1, 4), (50714, "H", 4, (1, 2, 3, 4)), (33723, "B", 8, b"\x1c\x02\x78\0\x03abc")]
    place = [(33550, "d", 3, (0.5, 0.5, 0)), (33922, "d", 6, (0, 0, 0, 400_000, 4_100_000, 0))]
    tifffile.imwrite(tmp_path / "in.tif", scene(32, 32), byteorder=">", extratags=extra + place)
    with rasterio.open(tmp_path / "in.tif", "r+") as raster:
        raster.write_mask(np.tri(32, dtype=bool))
    with tifffile.TiffFile(result := restored(tmp_path / "in.tif")) as tiff:
        assert [tiff.pages[0].tags[tag].value for tag, *_ in extra] == [value for *_, value in extra]
    with rasterio.open(result) as raster:
        assert raster.transform.c == 400_000 and (raster.dataset_mask() > 0).sum() == 32 * 33 / 2


def test_what_cannot_be_kept_is_named(tmp_path):
    def note(name, destination="out.tif"):
        return geo.restore(tmp_path / name, tmp_path / destination, overwrite=True).note

    first, *others = (Image.fromarray(np.full((16, 16, 3), level, "uint8")) for level in (0, 99, 200))
    for name in ("frames.png", "frames.gif", "frames.mpo"):
        first.save(tmp_path / name, save_all=True, append_images=others)
        assert note(name) == "Not kept: 2 further images."
    first.save(tmp_path / "cut.png", exif=exif_block()[:30])
    assert note("cut.png") == "Not kept: damaged EXIF tags."
    first.save(tmp_path / "photo.png", exif=exif_block(orientation=0))
    assert not note("photo.png") and facts(tmp_path / "out.tif")[1:3] == ("Model", None)
    assert "EXIF" in note("photo.png", "out.zarr")
    write(tmp_path / "both.gpkg", scene(16, 16), driver="GPKG", tile_format="PNG")
    assert not note("both.gpkg")
    area([(0, 0), (9, 0), (0, 9)]).to_file(tmp_path / "both.gpkg", layer="parcels")
    assert note("both.gpkg") == "Not kept: the vector layer parcels."


values = st.binary(max_size=40).map(lambda data: Field(7, len(data), data))
directories = st.dictionaries(st.integers(1, 30_000), values, max_size=6)


@given(directories, directories, st.booleans(), st.integers(0, 400), st.integers(0, 255))
def test_a_directory_round_trips_and_damage_is_a_plain_error(main, exif, is_big, place, byte):
    def parsed(content):
        tiff = Tiff(io.BytesIO(content))
        return tiff.directory(tiff.first, lambda _: True)[0]

    header = b"II+\0\x08\0\0\0" + struct.pack("<Q", 16) if is_big else b"II*\0\x08\0\0\0"
    content = bytearray(header + serialise(main | {EXIF: exif}, len(header), is_big))
    found = parsed(content)
    for before, after in ((exif, found.pop(EXIF)), (main, found)):
        assert {tag: field._replace(offset=0) for tag, field in after.items()} == before
    content[place % len(content)] = byte
    with suppress(ValueError, struct.error):
        serialise(parsed(content), 16, is_big=True)
