import hashlib
import io
import sqlite3
import stat
from contextlib import closing
from itertools import product

import geopandas
import numpy as np
import pytest
import rasterio
import rasterio.shutil
from affine import Affine
from PIL import Image
from runs import fails
from scenes import area, gain, gap, read, scene, write

import oto_tf
from oto_tf import geo
from oto_tf.geo.mirror import databases
from oto_tf.geo.mirror.arrangement import Arrangement, arrangement_of
from oto_tf.geo.mirror.tiles import TileRestorer

SIDE, TRUTH = 64, scene(192, 192)
PLACES = list(product(range(3), range(3)))
NAMES = {
    "xyz": lambda row, column: f"5/{column + 3}/{row + 7}.jpg",
    "tms": lambda row, column: f"5/{column + 3}/{9 - row}@2x.JPEG",
    "wmts": lambda row, column: f"5/{row + 7}/{column + 3}",
}


def cut(pixels, row, column):
    return pixels[row * SIDE : (row + 1) * SIDE, column * SIDE : (column + 1) * SIDE]


def coded(pixels, format="JPEG", mode="RGB"):
    Image.fromarray(pixels).convert(mode).save(stream := io.BytesIO(), format, quality=40)
    return stream.getvalue()


def decoded(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


def stitched(tile):
    return np.vstack([np.hstack([decoded(tile(row, column)) for column in range(3)]) for row in range(3)])


def pyramid(folder, name=NAMES["xyz"]):
    for place in PLACES:
        (file := folder / name(*place)).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(coded(cut(TRUTH, *place)))
    return folder


def tiles_of(file, table="tiles"):
    with closing(sqlite3.connect(file)) as database:
        rows = database.execute(f"SELECT zoom_level, tile_row, tile_column, tile_data FROM {table}")
        return {tuple(place): data for *place, data in rows}


@pytest.fixture
def cache(tmp_path):
    """A deduplicated MBTiles file with tiles of every kind."""
    tiles = {(2, 2 - row, column): coded(cut(TRUTH, row, column)) for row, column in PLACES}
    tiles |= {(2, 3, 0): coded(cut(TRUTH, 0, 0), "PNG"), (2, 3, 1): coded(cut(TRUTH, 0, 1), "WEBP")}
    tiles |= {(2, 3, 2): tiles[2, 0, 0][:700], (2, 0, 3): coded(cut(TRUTH, 1, 1), mode="L")}
    tiles |= dict.fromkeys([(1, 0, 0), (1, 0, 1), (0, 0, 0)], coded(TRUTH[:128:2, :128:2]))
    with closing(sqlite3.connect(tmp_path / "in.mbtiles")) as database, database:
        database.executescript(
            "PRAGMA journal_mode = WAL; CREATE TABLE map (zoom_level, tile_row, tile_column, tile_id);"
            "CREATE TABLE images (tile_id PRIMARY KEY, tile_data);"
            "CREATE VIEW tiles AS SELECT * FROM map JOIN images USING (tile_id)"
        )
        unique = list(dict.fromkeys(tiles.values()))
        database.executemany("INSERT INTO images VALUES (?, ?)", enumerate(unique))
        database.executemany("INSERT INTO map VALUES (?, ?, ?, ?)", [(*at, unique.index(tiles[at])) for at in tiles])
    return tmp_path / "in.mbtiles"


@pytest.mark.parametrize("name", NAMES.values(), ids=NAMES)
def test_tiles_have_their_neighbours_as_context(name, tmp_path, monkeypatch):
    restored, original = {}, TileRestorer._coded

    def watched(self, place, data, decision, before, after):
        restored[data] = after
        return original(self, place, data, decision, before, after)

    monkeypatch.setattr(TileRestorer, "_coded", watched)
    source = pyramid(tmp_path / "in", name)
    assert str(geo.restore(source, tmp_path / "out", format="same", chunk=128)).endswith("9 files: 9 restored.")
    before, after = (
        stitched(lambda *at, top=top: (top / name(*at)).read_bytes()) for top in (source, tmp_path / "out")
    )
    whole = oto_tf.restore(before, "jpeg:40")
    assert gap(restored[(source / name(1, 1)).read_bytes()], cut(whole, 1, 1)) <= 1
    assert gain(TRUTH, before, after) > 0.55 * gain(TRUTH, before, whole) > 0


def test_tiles_that_were_saved_twice_gain_as_those_saved_once(tmp_path):
    once, twice, gains = pyramid(tmp_path / "once"), pyramid(tmp_path / "twice"), []
    for file in twice.rglob("*.jpg"):
        Image.fromarray(decoded(file.read_bytes())).save(file, quality=90)
    for source in (once, twice):
        out = geo.restore(source, source.with_suffix(".out"), format="same").destination
        before, after = (stitched(lambda *at, top=top: (top / NAMES["xyz"](*at)).read_bytes()) for top in (source, out))
        gains.append(gain(TRUTH, before, after))
    assert gains[1] > 0.8 * gains[0] > 0.8


def test_the_chunk_size_does_not_show(tmp_path):
    source, results = pyramid(tmp_path / "in"), []
    for chunk in (64, 1024):
        out = geo.restore(source, tmp_path / str(chunk), format="same", chunk=chunk, creation_options={"QUALITY": 100})
        results.append(stitched(lambda *at, out=out: (out.destination / NAMES["xyz"](*at)).read_bytes()))
    assert gap(*results) <= 1


def test_pictures_that_do_not_continue_each_other_are_no_context():
    assert arrangement_of([{place: cut(TRUTH, *place) for place in PLACES}]) == Arrangement()
    random = np.random.default_rng(0)
    crops = {
        place: cut(np.roll(TRUTH, random.integers(192, size=2), (0, 1)), 0, 0) for place in product(range(5), repeat=2)
    }
    assert arrangement_of([crops]) is None


def test_a_folder_of_tiles_resumes_and_costs_no_original(oto, tmp_path):
    source, out = pyramid(tmp_path / "in"), tmp_path / "out"
    (source / "5/3/10.png").write_bytes(coded(cut(TRUTH, 0, 0), "PNG"))
    (source / "tilemapresource.xml").write_text("<TileMap/>")
    assert oto("restore", source, out, "--format", "same").err.endswith("9 restored, 1 unchanged, 1 copied.\n")
    first = (out / "5/4/8.jpg").read_bytes()
    (out / "5/4/8.jpg").unlink()
    assert oto("restore", source, out, "--format", "same", "--resume").err.endswith("1 unchanged, 9 done before.\n")
    assert (out / "5/4/8.jpg").read_bytes() == first
    assert oto("restore", out, source, "--format", "same", "--overwrite").err.count("looks like a source") == 9
    assert "already restored" in oto("restore", out, tmp_path / "again", "--format", "same").err
    said = oto("restore", source, out, "--format", "same", "--overwrite", "--co", "QUALITY=5").err
    assert "9 of the tiles are no better" in said


@pytest.mark.parametrize(("name", "driver"), [("a.mbtiles", "MBTiles"), ("a.gpkg", "GPKG")])
def test_gdal_reads_every_zoom_level_of_a_mirrored_cache(name, driver, oto, tmp_path):
    place = {"crs": "EPSG:3857", "transform": Affine(size := 40075016.68557849 / 2**26, 0, 0, 0, -size, 0)}
    clean, source, out = write(tmp_path / "clean.tif", scene(512, 512), **place), tmp_path / name, tmp_path / f"b{name}"
    rasterio.shutil.copy(clean, source, driver, tile_format="JPEG", quality=40)
    with rasterio.open(source, "r+", tile_format="JPEG", quality=40) as raster:
        raster.build_overviews([2], rasterio.enums.Resampling.average)
    if driver == "GPKG":
        area([(0, 0), (9, 0), (0, 9)]).to_file(source, layer="plots")
    assert "restored 5 sources" in oto("restore", source, out).err
    with rasterio.open(source) as before, rasterio.open(out) as after:
        assert before.profile == after.profile and before.tags() == after.tags() and after.overviews(1) == [2]
        halves = [each.read((1, 2, 3), out_shape=(256, 256)).transpose(1, 2, 0) for each in (before, after)]
    assert gain(scene(512, 512).reshape(256, 2, 256, 2, 3).mean((1, 3)), *halves) > 0
    assert gain(scene(512, 512), read(source)[..., :3], read(out)[..., :3]) > 0
    assert driver != "GPKG" or len(geopandas.read_file(out, layer="plots")) == 1
    assert not geo.restore(out, tmp_path / "again.tif").restored
    assert "looks like a source" in oto("restore", out, source, "--overwrite").err


def test_a_view_keeps_its_shared_tiles_and_those_of_other_kinds(cache, tmp_path):
    geo.restore(cache, out := tmp_path / "out.mbtiles")
    assert sorted(tmp_path.iterdir()) == [cache, out]
    before, after = tiles_of(cache), tiles_of(out)
    assert [place for place in before if before[place] == after[place]] == [(2, 3, 0), (2, 3, 1), (2, 3, 2)]
    assert after[1, 0, 0] == after[1, 0, 1] == after[0, 0, 0] and Image.open(io.BytesIO(after[2, 0, 3])).mode == "L"
    assert gain(TRUTH, *(stitched(lambda row, column, t=t: t[2, 2 - row, column]) for t in (before, after))) > 0


def test_a_cache_resumes(cache, oto, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(databases, "_write", lambda *_: 1 / 0)
        assert "--resume" in oto("restore", cache, tmp_path / "out.mbtiles").err
    assert geo.restore(cache, tmp_path / "out.mbtiles", resume=True).pixels == 0
    for said in ("1 restored", "1 done before"):
        assert said in oto("restore", cache, f"{tmp_path}/folder/", "--format", "same", "--resume").err
    assert tiles_of(tmp_path / "out.mbtiles") == tiles_of(tmp_path / "folder/in.mbtiles")


def test_a_cache_on_a_cluster(cache, tmp_path):
    distributed = pytest.importorskip("distributed")
    geo.restore(cache, tmp_path / "here.mbtiles")
    with distributed.Client(processes=False, dashboard_address=None, n_workers=1):
        geo.restore(cache, tmp_path / "there.mbtiles")
    assert tiles_of(tmp_path / "there.mbtiles") == tiles_of(tmp_path / "here.mbtiles")


def test_a_damaged_cache_is_refused(cache, oto, tmp_path):
    cache.write_bytes(cache.read_bytes()[:9000])
    fails(oto("restore", cache, tmp_path / "out.mbtiles"), "truncated or damaged", tmp_path / "out.mbtiles")


@pytest.mark.parametrize("spelled", [str.lower, str.upper])
@pytest.mark.parametrize("table", ["images", "tiles_with_hash"])
def test_hashes_match_the_new_tiles(table, spelled, tmp_path):
    def hash_of(data):
        return spelled(hashlib.md5(data).hexdigest())

    tiles = {(10, 1, 0): coded(cut(TRUTH, 0, 0)), (10, 0, 1): coded(cut(TRUTH, 1, 1), "PNG")}
    tiles[9, 0, 0] = tiles[10, 1, 0]
    place = "zoom_level, tile_row, tile_column"
    schemas = {
        "images": f"CREATE TABLE map AS SELECT {place}, tile_hash tile_id FROM tiles_with_hash;"
        "CREATE TABLE images AS SELECT DISTINCT tile_hash tile_id, tile_data FROM tiles_with_hash;"
        "CREATE UNIQUE INDEX ids ON images (tile_id); DROP TABLE tiles_with_hash;"
        "CREATE VIEW tiles AS SELECT *, tile_id tile_hash FROM map JOIN images USING (tile_id);",
        "tiles_with_hash": "CREATE VIEW tiles AS SELECT * FROM tiles_with_hash;",
    }
    with closing(sqlite3.connect(tmp_path / "in.mbtiles")) as database:
        database.execute(f"CREATE TABLE tiles_with_hash ({place}, tile_data, tile_hash)")
        rows = [(*at, data, hash_of(data)) for at, data in tiles.items()]
        database.executemany("INSERT INTO tiles_with_hash VALUES (?, ?, ?, ?, ?)", rows)
        database.executescript(f"{schemas[table]} CREATE TABLE metadata AS SELECT 'agg_tiles_hash' name, '' value")
    geo.restore(tmp_path / "in.mbtiles", out := tmp_path / "out.mbtiles")
    new = tiles_of(out)
    assert new[9, 0, 0] != tiles[9, 0, 0]
    total = b"900%s1001%s1010%s" % (new[9, 0, 0], new[10, 1, 0], new[10, 0, 1])
    with closing(sqlite3.connect(out)) as database:
        assert [
            hash_of(data) == stated for data, stated in database.execute("SELECT tile_data, tile_hash FROM tiles")
        ] == [True] * 3
        assert database.execute("SELECT value FROM metadata").fetchone() == (hash_of(total).upper(),)


def test_a_codec_that_tiles_do_not_take_is_named(cache, oto, tmp_path):
    for source in (cache, pyramid(tmp_path / "in")):
        said = oto("restore", source, tmp_path / f"out{source.suffix}", "--format", "same", "--codec", "jpeg:30").err
        assert "The given codec was not used" in said


def test_a_read_only_cache_with_nothing_to_restore(cache, tmp_path):
    once = geo.restore(cache, tmp_path / "once.mbtiles").destination
    once.chmod(0o444)
    twice = geo.restore(once, tmp_path / "twice.mbtiles").destination
    assert twice.read_bytes() == once.read_bytes()
    assert twice.stat().st_mode & stat.S_IWUSR  # Only root could sync it otherwise.
