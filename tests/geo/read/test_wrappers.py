"""Lossy data is restored alike, whatever lists it, wraps it or names it."""

import json
import shutil
import zipfile

import numpy as np
import pytest
import rasterio.shutil
from affine import Affine
from scenes import TRANSFORM, YCBCR, area, gap, read, scene, vrt, write

from oto_tf import geo
from oto_tf.geo.read.raster import Raster
from oto_tf.geo.run.job import prepare
from oto_tf.metrics import psnr

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
HEIGHT, WIDTH = 48, 52


def restored(name):
    job = prepare(name)
    return job.restore(job.raster.extent).pixels


def codecs_of(name):
    return [str(decision.codec or decision.reason) for decision in prepare(name).decisions.values()]


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """A folder of two tiles side by side, and the result of restoring each on its own and both in a plain VRT."""
    folder, clean = tmp_path_factory.mktemp("tiles"), scene(HEIGHT, 2 * WIDTH)
    for column, quality in enumerate((40, 70)):
        place = {"transform": TRANSFORM @ Affine.translation(column * WIDTH, 0), "jpeg_quality": quality}
        write(folder / f"IMG_R1C{column + 1}.tif", clean[:, column * WIDTH :][:, :WIDTH], **YCBCR | place)
    files = sorted(folder.iterdir())
    mosaic = vrt(folder / "a.vrt", clean.shape[:2], [(files[0], 0, 0), (files[1], 0, WIDTH)])
    return folder, np.hstack([restored(file) for file in files]), restored(mosaic)


@pytest.fixture
def tiles(alone, tmp_path):
    return [tmp_path / shutil.copy(file, tmp_path) for file in sorted(alone[0].glob("*.tif"))]


def index(path, names, lefts=(0, WIDTH), field="location", **columns):
    outlines = ([(x, 0), (x + WIDTH, 0), (x + WIDTH, HEIGHT), (x, HEIGHT)] for x in lefts)
    area(*outlines).assign(**{field: list(map(str, names))}, **columns).to_file(path)
    return path


def gti(tiles):
    return index(tiles[0].with_name("a.gti.gpkg"), [tile.name for tile in tiles])


def gti_by_prefix(tiles):
    return f"GTI:{index(tiles[0].with_name('a.geojson'), tiles)}"


def gti_in_xml(tiles):
    layer = index(tiles[0].with_name("a.gpkg"), [*tiles, "absent.tif"], (0, WIDTH, 0), "path", year=[1, 1, 2])
    settings = f"<IndexDataset>{layer}</IndexDataset><LocationField>path</LocationField><Filter>year = 1</Filter>"
    (path := layer.with_suffix(".gti")).write_text(f"<GDALTileIndexDataset>{settings}</GDALTileIndexDataset>")
    return path


def gti_in_vrt(tiles):
    return vrt(tiles[0].with_name("a.vrt"), (HEIGHT, 2 * WIDTH), [(gti(tiles), 0, 0)])


def stacit(tiles):
    def item(tile):
        with rasterio.open(tile) as raster:
            asset = {"href": str(tile), "proj:shape": raster.shape, "proj:transform": raster.transform[:6]}
        return {
            "type": "Feature",
            "stac_version": "1.0.0",
            "stac_extensions": ["https://stac-extensions.github.io/projection/v1.0.0/schema.json"],
            "properties": {"datetime": "2021-01-01T00:00:00Z", "proj:epsg": 32611},
            "assets": {"visual": asset},
        }

    path = tiles[0].with_name("a.json")
    path.write_text(json.dumps({"type": "FeatureCollection", "features": list(map(item, tiles))}))
    return path


def dimap(tiles):
    names = [tile.rename(tile.with_name(name)).name for tile, name in zip(tiles, ("z.tif", "a.tif"), strict=True)]
    files = "".join(
        f'<Data_File tile_R="1" tile_C="{column}"><DATA_FILE_PATH href="{name}"/></Data_File>'
        for column, name in enumerate(names, 1)
    )
    (path := tiles[0].with_name("DIM_a.XML")).write_text(
        '<Dimap_Document><Metadata_Identification><METADATA_FORMAT version="2.0">DIMAP</METADATA_FORMAT>'
        f"</Metadata_Identification><Raster_Data><Data_Access><Data_Files>{files}</Data_Files></Data_Access>"
        f"<Raster_Dimensions><NROWS>{HEIGHT}</NROWS><NCOLS>{2 * WIDTH}</NCOLS><NBANDS>3</NBANDS><Tile_Set>"
        f'<Regular_Tiling><NTILES_SIZE nrows="{HEIGHT}" ncols="{WIDTH}"/></Regular_Tiling></Tile_Set>'
        "</Raster_Dimensions></Raster_Data></Dimap_Document>"
    )
    return path


def til(tiles):
    lines = ["numTiles = 2;"]
    for number, tile in enumerate(tiles):
        lines += [f"BEGIN_GROUP = TILE_{number + 1}", f'filename = "{tile.name}";', "ULRowOffset = 0;"]
        lines += [f"ULColOffset = {number * WIDTH};", f"LRColOffset = {number * WIDTH + WIDTH - 1};"]
        lines += [f"LRRowOffset = {HEIGHT - 1};", f"END_GROUP = TILE_{number + 1}"]
    (path := tiles[0].with_name("a.TIL")).write_text("\n".join([*lines, "END;"]))
    path.with_suffix(".IMD").write_text(f"numRows = {HEIGHT};\nnumColumns = {2 * WIDTH};\nbitsPerPixel = 8;\nEND;\n")
    return path


def side_by_side(tiles, **options):
    return vrt(tiles[0].with_name("a.vrt"), (HEIGHT, 2 * WIDTH), [(tiles[0], 0, 0), (tiles[1], 0, WIDTH)], **options)


def vrt_that_averages(tiles):
    return side_by_side(tiles, kind="AveragedSource")


def vrt_with_a_kernel(tiles):
    path = side_by_side(tiles)
    path.write_text(path.read_text().replace("<SimpleSource>", '<SimpleSource resampling="cubic">'))
    return path


def vrt_with_open_options(tiles):
    return side_by_side(tiles, extra='<OpenOptions><OOI key="NUM_THREADS">2</OOI></OpenOptions>')


def vrt_in_latin_1(tiles):
    path = side_by_side(tiles, band_extra="<Description>Grün</Description>")
    path.write_text(path.read_text(), "latin-1")
    return path


@pytest.mark.parametrize(
    "wrap",
    [
        *(gti, gti_by_prefix, gti_in_xml, gti_in_vrt, stacit, dimap, til),
        *(vrt_that_averages, vrt_with_a_kernel, vrt_with_open_options, vrt_in_latin_1),
    ],
)
def test_each_tile_of_any_mosaic_is_restored_as_in_a_plain_vrt(wrap, tiles, alone):
    result, far_from_the_join = restored(wrap(tiles)), np.r_[:16, -16:0]
    assert gap(result, alone[2]) <= 1 and gap(result[:, far_from_the_join], alone[1][:, far_from_the_join]) <= 1


def test_a_tile_index_opens_only_the_tiles_that_are_needed(tiles, alone, tmp_path):
    mosaic = index(tmp_path / "a.gti.gpkg", [*tiles, "absent.tif"], (0, WIDTH, 400))
    result = geo.restore(mosaic, tmp_path / "out.tif", aoi=area([(0, 0), (3, 0), (3, 40), (0, 40)]))
    assert gap(read(result.destination), alone[1][:40, :3]) <= 1


def test_a_tile_index_follows_its_sort_field_and_restores_what_it_resamples(tiles, alone, tmp_path):
    coarse = write(tmp_path / "coarse.tif", scene(HEIGHT // 2, WIDTH), transform=TRANSFORM @ Affine.scale(2), **YCBCR)
    outlines = ([(0, 0), (x, 0), (x, HEIGHT), (0, HEIGHT)] for x in (WIDTH, 2 * WIDTH))
    layer = area(*outlines).assign(location=[str(tiles[0]), str(coarse)], rank=[2, 1])
    layer.to_file(mosaic := tmp_path / "a.gti.gpkg", layer_metadata={"SORT_FIELD": "rank"})
    enlarged = restored(coarse).repeat(2, 0).repeat(2, 1)
    assert gap(restored(mosaic), np.hstack([alone[1][:, :WIDTH], enlarged[:, WIDTH:]])) <= 1


@pytest.mark.parametrize(
    ("place", "settings", "nested"),
    [
        ({"transform": TRANSFORM @ Affine.translation(0.4, 0.3)}, {"RESAMPLING": "cubic"}, False),
        ({}, {"RESAMPLING": "average", "RESX": "1", "RESY": "1", "MASK_BAND": "YES"}, False),
        ({}, {"RESAMPLING": "bilinear", "RESX": "0.3", "RESY": "0.3", "NODATA": "7"}, True),
        ({"crs": "+proj=tmerc +lon_0=-117 +k=0.9996 +x_0=500003.3 +datum=WGS84"}, {"RESAMPLING": "cubic"}, False),
    ],
)
def test_a_tile_index_resamples_and_warps_restored_pixels(place, settings, nested, tmp_path):
    def mosaic_of(tile):
        if nested:
            rasterio.shutil.copy(tile, tile := tile.with_suffix(".vrt"), driver="VRT")
        layer = area([(0, 0), (WIDTH, 0), (WIDTH, HEIGHT), (0, HEIGHT)]).assign(location=tile.name)
        layer.to_file(path := tile.with_suffix(".gti.gpkg"), layer_metadata={"RESX": "0.5", "RESY": "0.5"} | settings)
        return path

    source = write(tmp_path / "a.tif", scene(HEIGHT, WIDTH), **YCBCR | place | {"jpeg_quality": 30})
    expected = read(mosaic_of(write(tmp_path / "b.tif", restored(source), **place)))
    geo.restore(mosaic := mosaic_of(source), out := tmp_path / "out.tif", chunk=32)
    assert gap(read(out), expected) <= 1 < gap(read(mosaic), expected) / 5


def test_a_kmz_is_restored_at_its_finest_level(tmp_path):
    clean = scene(300, 420)
    source = write(tmp_path / "a.tif", clean, crs="EPSG:4326", transform=Affine(1e-5, 0, 10, 0, -1e-5, 50))
    rasterio.shutil.copy(source, tmp_path / "a.kmz", driver="KMLSUPEROVERLAY", format="JPEG")
    assert codecs_of(tmp_path / "a.kmz") == ["jpeg:75,mode=420"] * 4
    assert psnr(clean, restored(tmp_path / "a.kmz")[..., :3]) > psnr(clean, read(tmp_path / "a.kmz")[..., :3]) + 0.3


@pytest.mark.parametrize(
    ("options", "codec"),
    [
        ({}, "jpeg:60,mode=420"),
        ({"interleave": "BAND"}, "jpeg:60,mode=rgb"),
        ({"compress": "JPNG"}, "jpeg:60,mode=420"),
    ],
)
def test_an_mrf_gives_its_tables(options, codec, tmp_path):
    options = {"compress": "JPEG", "quality": 60, "blocksize": 64} | options
    bands = 4 if options["compress"] == "JPNG" else 3
    pixels = np.dstack([scene(128, 128), np.full((128, 128), 255, "uint8")])[..., :bands]
    rasterio.shutil.copy(write(tmp_path / "a.tif", pixels), tmp_path / "a.mrf", driver="MRF", **options)
    assert codecs_of(tmp_path / "a.mrf") == [codec]


@pytest.mark.parametrize(
    "name",
    [
        *("GPKG:{}/a.gpkg:B", 'GPKG:"{}/a.gpkg":B', "gpkg:{}/a.gpkg:B", "vrt://{}/a.gpkg?oo=TABLE=B"),
        *('GPKG:"/vsizip/{}/a.gpkg.zip/a.gpkg":B', "{}/b.gpkg.zip", "zip://{}/b.gpkg.zip!b.gpkg"),
        *("GTIFF_RAW:{}/a.tif", "gtiff_dir:1:{}/a.tif", "GTIFF_DIR:off:8:{}/a.tif", "JPEG_SUBFILE:3,99999,{}/a.bin"),
    ],
)
def test_any_name_that_gdal_opens_gives_the_tables(name, tmp_path):
    clean, store = write(tmp_path / "clean.tif", scene(64, 64)), {"driver": "GPKG", "tile_format": "JPEG"}
    rasterio.shutil.copy(clean, tmp_path / "a.gpkg", raster_table="A", quality=30, **store)
    for file in ("a.gpkg", "b.gpkg"):
        rasterio.shutil.copy(clean, tmp_path / file, raster_table="B", quality=97, append_subdataset="YES", **store)
        with zipfile.ZipFile(tmp_path / f"{file}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write(tmp_path / file, file)
    rasterio.shutil.copy(clean, tmp_path / "a.tif", **YCBCR | {"jpeg_quality": 97})
    rasterio.shutil.copy(clean, tmp_path / "a.jpg", quality=97)
    (tmp_path / "a.bin").write_bytes(b"abc" + (tmp_path / "a.jpg").read_bytes())
    assert codecs_of(name.format(tmp_path)) == ["jpeg:97,mode=420"]


def test_an_overview_has_its_own_tables_or_no_grid(tmp_path):
    cog = {"driver": "COG", "compress": "jpeg", "quality": 80, "overview_quality": 40, "blocksize": 128}
    rasterio.shutil.copy(write(tmp_path / "clean.tif", scene(256, 256)), tmp_path / "a.tif", **cog)
    rasterio.shutil.copy(tmp_path / "clean.tif", tmp_path / "a.jp2", quality=10, resolutions=3)
    assert codecs_of(f"vrt://{tmp_path}/a.tif?oo=OVERVIEW_LEVEL=0") == ["jpeg:40,mode=420"]
    assert "reduced resolution" in codecs_of(f"vrt://{tmp_path}/a.jp2?oo=OVERVIEW_LEVEL=0")[0]


def test_a_format_whose_codec_is_hidden_is_not_called_lossless(tmp_path):
    rasterio.shutil.copy(
        write(tmp_path / "a.tif", scene()), tmp_path / "a.rsw", "RMF", compress="JPEG", jpeg_quality=99
    )
    assert "RMF is not known" in codecs_of(tmp_path / "a.rsw")[0]


def test_text_that_is_not_utf_8_is_read_with_escapes(tiles):
    srs = '<SRS>LOCAL_CS["Gauß",UNIT["metre",1]]</SRS><GeoTransform>0, 1, 0, 0, 0, -1</GeoTransform>'
    bands = '<PAMRasterBand band="2"><Description>Grün</Description><UnitType>µW</UnitType></PAMRasterBand>'
    points = '<GCPList><GCP Id="Süd" Pixel="1" Line="2" X="3" Y="4"/></GCPList>'
    packet = '<Metadata domain="xml:XMP" format="xml"><a>Büro</a></Metadata>'
    tiles[0].with_suffix(".tif.aux.xml").write_text(f"<PAMDataset>{srs}{bands}{packet}</PAMDataset>", "latin-1")
    tiles[1].with_suffix(".tif.aux.xml").write_text(f"<PAMDataset>{points}</PAMDataset>", "latin-1")
    with Raster.open(tiles[0]).dataset() as dataset:
        assert (dataset.descriptions, dataset.units[1]) == ((None, r"Gr\xfcn", None), r"\xb5W")
        assert r"Gau\xdf" in dataset.crs.to_wkt() and r"B\xfcro" in dataset.tags(ns="xml:XMP")["xml:XMP"]
    with Raster.open(tiles[1]).dataset() as dataset:
        assert [(point.col, point.y) for point in dataset.gcps[0]] == [(1, 4)]
    assert all(geo.open(tile).shape == (3, HEIGHT, WIDTH) for tile in tiles)
