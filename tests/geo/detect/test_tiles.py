"""Each stored tile is restored with its own header."""

import io
import sqlite3
from contextlib import closing

import numpy as np
import pytest
import rasterio.shutil
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from runs import restored
from scenes import gain, gap, read, scene, write

from oto_tf import geo
from oto_tf.geo.detect.headers import detect

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


def encoded(pixels, quality, mode=2):
    """A tile as PNG if it has no quality, or else as JPEG: "grey", or with one of Pillow's subsamplings."""
    stream, image = io.BytesIO(), Image.fromarray(pixels[..., 0] if mode == "grey" else pixels)
    options = {"format": "JPEG", "quality": quality, "subsampling": 0 if mode == "grey" else mode}
    image.save(stream, **options if quality else {"format": "PNG"})
    return stream.getvalue()


def row_of(kind, folder, streams, side):
    """A file of one row of tiles."""
    path, shape = folder / f"tiles.{kind}", (side, side * len(streams), 3)
    if kind == "tif":
        layout = {"tile": (side, side), "compression": "jpeg", "photometric": "ycbcr", "subsampling": (2, 2)}
        with tifffile.TiffWriter(path) as tiff:
            tiff.write(
                iter(streams), shape=shape, dtype="uint8", **layout | {"compression": "deflate", "subsampling": (1, 1)}
            )
        with tifffile.TiffFile(path, mode="r+") as tiff:
            tiff.pages[0].tags["Compression"].overwrite(7)
            tiff.pages[0].tags["YCbCrSubSampling"].overwrite((2, 2))
        return path
    clean = write(folder / "clean.tiff", scene(*shape))
    if kind == "gpkg":
        rasterio.shutil.copy(clean, path, driver="GPKG", tile_format="JPEG", blocksize=side)
        with closing(sqlite3.connect(path)) as database, database:
            database.executemany(
                "UPDATE tiles SET tile_data = ? WHERE tile_column = ?", zip(streams, range(99), strict=False)
            )
    elif kind == "mrf":
        rasterio.shutil.copy(clean, path, driver="MRF", compress="JPEG", blocksize=side)
        sizes = np.array([len(stream) for stream in streams])
        path.with_suffix(".pjg").write_bytes(b"".join(streams))
        path.with_suffix(".idx").write_bytes(np.stack([sizes.cumsum() - sizes, sizes], 1).astype(">u8").tobytes())
    else:
        rasterio.shutil.copy(write(clean, scene(*shape), crs=None), path, driver="NITF", ic="C3", blocksize=side)
        content, data = path.read_bytes(), b"".join(streams)
        head = bytearray(content[: content.index(b"\xff\xd8\xff")])
        head[342:354], head[369:379] = b"%012d" % (len(head) + len(data)), b"%010d" % len(data)
        path.write_bytes(head + data)
    return path


@pytest.mark.parametrize("kind", ["tif", "gpkg", "mrf", "ntf"])
def test_one_tile_among_many_has_its_own_tables(kind, tmp_path):
    tiles, results = np.hsplit(scene(32, 32 * 20), 20), []
    for name, qualities in {"coarse": [30] * 20, "mixed": [30] * 7 + [98] + [30] * 12}.items():
        (tmp_path / name).mkdir()
        source = row_of(kind, tmp_path / name, list(map(encoded, tiles, qualities, strict=True)), 32)
        before, after = read(source), read(restored(source))
        assert gain(tiles[7], *(np.hsplit(image, 20)[7] for image in (before, after))) > -0.1
        results.append(after)
    assert gap(*(result[:, 320:] for result in results)) == 0 < gap(before[:, 320:], after[:, 320:])
    assert gap(read(restored(source, chunk=112)), after) <= 1


@pytest.mark.parametrize("kind", ["tif", "gpkg"])
@pytest.mark.parametrize(("qualities", "mixed"), [([30, 70, 30, 85], True), ([30] * 4, False)])
def test_reports_say_whether_the_tiles_differ(qualities, mixed, kind, tmp_path, oto):
    source = row_of(kind, tmp_path, list(map(encoded, np.hsplit(scene(32, 128), 4), qualities, strict=True)), 32)
    for text in (str(geo.restore(source, tmp_path / "out.tif")), geo.preview(source).summary, oto("info", source).out):
        assert "jpeg:30" in text and ("parts with other settings" in text) == mixed


def test_one_coarse_tile_is_found_among_many_that_are_too_fine(tmp_path):
    tiles = np.hsplit(scene(32, 32 * 20), 20)
    source = row_of("gpkg", tmp_path, [encoded(tile, 30 if i == 7 else 100, 0) for i, tile in enumerate(tiles)], 32)
    before, after = (np.hsplit(read(path), 20) for path in (source, restored(source)))
    assert [i for i in range(20) if gap(before[i], after[i])] == [7]


@pytest.mark.parametrize(
    ("qualities", "side", "is_uniform"),
    [
        ([30], 36, True),
        ([30, 30, 30], 32, True),
        ([30, 30, 30], 36, False),
        ([30, 30, 60], 32, False),
        ([30, None, 30], 32, False),
        ([30] * 20, 32, False),
    ],
)
def test_headers_are_read_only_once_if_all_were_seen_to_agree(qualities, side, is_uniform, tmp_path):
    streams = [encoded(scene(side, side), quality) for quality in qualities]
    with rasterio.open(row_of("gpkg", tmp_path, streams, side)) as dataset:
        assert (detect(dataset).tiles is None) == is_uniform


TILES = st.tuples(
    st.sampled_from([None, 10, 30, 60, 75, 85, 92, 100]), st.sampled_from([0, 1, 2, "grey"]), st.booleans()
)


@settings(max_examples=6)
@given(tiles=st.lists(TILES, min_size=3, max_size=3), side=st.sampled_from([256, 250]))
def test_no_tile_of_a_mixture_loses(tiles, side, tmp_path_factory):
    clean = np.hsplit(scene(side, 3 * side), 3)
    for tile, (_, mode, flipped) in zip(clean, tiles, strict=True):
        tile[:] = tile[:: -1 if flipped else 1, :, [1, 1, 1] if mode == "grey" else [0, 1, 2]]
    streams = [encoded(tile, quality, mode) for tile, (quality, mode, _) in zip(clean, tiles, strict=True)]
    source = row_of("gpkg", tmp_path_factory.mktemp("mixture"), streams, side)
    before, after = (np.hsplit(read(path)[..., :3], 3) for path in (source, restored(source)))
    for (quality, _, _), *versions in zip(tiles, clean, before, after, strict=True):
        assert gain(*versions) > (0.1 if quality <= 75 else -0.1) if quality else gap(*versions[1:]) == 0
