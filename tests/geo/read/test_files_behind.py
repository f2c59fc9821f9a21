import json
import os
import zipfile
from pathlib import Path
from urllib.parse import unquote

import pytest
import rasterio.shutil
from rasterio.vrt import WarpedVRT
from scenes import TRANSFORM, area, scene, vrt, write

from oto_tf import OtoError, geo
from oto_tf.geo.read.sources.files_behind import files_behind

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
DIMAP = """<Dimap_Document><Metadata_Id><METADATA_FORMAT version="1.1">DIMAP</METADATA_FORMAT></Metadata_Id>
<Raster_Dimensions><NCOLS>16</NCOLS><NROWS>16</NROWS><NBANDS>3</NBANDS></Raster_Dimensions>
<Data_Access><Data_File><DATA_FILE_PATH href="a.tif"/></Data_File></Data_Access></Dimap_Document>"""


def wrapping(name, relative=1):
    source = f'<SimpleSource><SourceFilename relativeToVRT="{relative}">{name}</SourceFilename></SimpleSource>'
    return f'<VRTDataset rasterXSize="16" rasterYSize="16"><VRTRasterBand>{source}</VRTRasterBand></VRTDataset>'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("behind")
    tile = write(folder / "a.tif", scene(16, 16))
    with rasterio.open(vrt(folder / "mosaic.vrt", (16, 16), [(tile, 0, 0)])) as mosaic, WarpedVRT(mosaic) as warped:
        rasterio.shutil.copy(warped, folder / "warped.vrt", driver="VRT")
    index = area([(0, 0), (16, 0), (16, 16), (0, 16)])
    index.assign(location="a.tif").to_file(folder / "index.gti.gpkg")
    index.assign(path="a.tif").to_file(folder / "own.gpkg")
    (folder / "own.gti").write_text(
        f"<GDALTileIndexDataset><IndexDataset>{folder}/own.gpkg</IndexDataset>"
        "<LocationField>path</LocationField></GDALTileIndexDataset>"
    )
    for name, inner in {"top": "warped.vrt", "part": "GTIFF_DIR:1:a.tif", "tiles": "index.gti.gpkg"}.items():
        (folder / f"{name}.vrt").write_text(wrapping(inner))
    (folder / "loop.vrt").write_text(wrapping("loop.vrt"))
    with zipfile.ZipFile(folder / "all.zip", "w") as archive:
        archive.write(tile, "in/b.tif")
        archive.writestr("out.vrt", wrapping(tile, relative=0))
    place = {"datetime": "2020-01-01T00:00:00Z", "proj:epsg": 32611, "proj:shape": [16, 16]}
    item = {
        "type": "Feature",
        "stac_version": "1.0.0",
        "stac_extensions": ["https://stac-extensions.github.io/projection/v1.0.0/schema.json"],
        "properties": place | {"proj:transform": TRANSFORM[:6]},
        "assets": {"visual": {"href": str(tile), "type": "image/tiff; application=geotiff"}},
    }
    (folder / "items.json").write_text(json.dumps({"type": "FeatureCollection", "features": [item]}))
    for name, driver in {"m.mrf": "MRF", "e.img": "ENVI", "g.gpkg": "GPKG", "z.zarr": "Zarr"}.items():
        rasterio.shutil.copy(tile, folder / name, driver=driver)
    for name in ("x,y=1&z.tif", "12:30 {b}.tif", "masked.tif"):
        write(folder / name, scene(16, 16))
    (folder / "masked.tif.msk").write_text(wrapping("a.tif"))
    (folder / "cache.mrf").write_text(
        f'<MRF_META><CachedSource><Source>{tile}</Source></CachedSource><Raster><Size x="16" y="16" c="3"/></Raster>'
        "</MRF_META>"
    )
    (folder / "sparse.xml").write_text(
        '<VSISparseFile><SubfileRegion><Filename relative="1">a.tif</Filename>'
        f"<RegionLength>{tile.stat().st_size}</RegionLength></SubfileRegion></VSISparseFile>"
    )
    index.assign(location="a.tif").to_file(folder / "s.shp")
    index.assign(path="a.tif").to_file(folder / "field.gti.gpkg")
    option = '<OpenOptions><OOI key="LOCATION_FIELD">path</OOI></OpenOptions></Simple'
    (folder / "options.vrt").write_text(wrapping("field.gti.gpkg").replace("</Simple", option))
    (folder / "p.xml").write_text(DIMAP)
    rasterio.shutil.copy(tile, folder / "a.jpg", driver="JPEG", worldfile=True)
    (folder / "a.wld").rename(folder / "a.jgw")
    return folder


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("a.tif", "a.tif"),
        ("a.jpg", "a.jpg a.jgw"),
        ("top.vrt", "top.vrt warped.vrt mosaic.vrt a.tif"),
        ("part.vrt", "part.vrt a.tif"),
        ("loop.vrt", "loop.vrt"),
        ("tiles.vrt", "tiles.vrt index.gti.gpkg a.tif"),
        ("GTI:index.gti.gpkg", "index.gti.gpkg a.tif"),
        ("own.gti", "own.gti own.gpkg a.tif"),
        ('STACIT:"items.json":asset=visual', "items.json a.tif"),
        ("vrt://mosaic.vrt?bands=1", "mosaic.vrt a.tif"),
        (wrapping("mosaic.vrt", relative=0), "mosaic.vrt a.tif"),
        ("/vsizip/all.zip/in/b.tif", "all.zip"),
        ("/vsizip/{all.zip}/out.vrt", "all.zip a.tif"),
        ("zip://FOLDER/all.zip!in/b.tif", "all.zip"),
        ("/vsisubfile/0,a.tif", "a.tif"),
        ("/vsisubfile/0,x,y=1&z.tif", "x,y=1&z.tif"),
        ("/vsicached?file=12:30%20{b}.tif", "12:30%20{b}.tif"),
        ("/vsisparse/sparse.xml", "sparse.xml a.tif"),
        ("masked.tif", "masked.tif masked.tif.msk a.tif"),
        ("cache.mrf", "cache.mrf a.tif"),
        ("GTI:s.shp", "s.shp s.shx s.dbf s.prj a.tif"),
        ("options.vrt", "options.vrt field.gti.gpkg a.tif"),
        ("vrt://field.gti.gpkg?oo=LOCATION_FIELD=path", "field.gti.gpkg a.tif"),
        ("GPKG:g.gpkg:g", "g.gpkg"),
        ("m.mrf", "m.mrf m.idx m.ppg"),
        ("p.xml", "p.xml a.tif"),
        ("e.img", "e.img e.hdr"),
    ],
)
def test_every_file_is_found_and_none_is_replaced(name, expected, folder, monkeypatch):
    monkeypatch.chdir(folder)
    name = name.replace("FOLDER", str(folder))
    found = {os.path.relpath(file) for file in files_behind(name) if not file.endswith(".aux.xml")}
    assert found == set(map(unquote, expected.split()))
    for file in found:
        with pytest.raises(OtoError, match="is the source"):
            geo.restore(name, file, overwrite=True)


def test_the_chunks_of_a_store_are_found(folder):
    chunks = {str(file) for file in (folder / "z.zarr/z").iterdir()}
    assert len(chunks) > 1 and chunks <= set(files_behind(f'ZARR:"{folder}/z.zarr":/z'))


def test_a_source_is_not_deleted_as_a_sidecar_or_scratch_file(tmp_path):
    (tmp_path / ".out.tif.partial").mkdir()
    for name in ("out.tif.ovr", ".out.tif.partial/pixels.tif"):
        with pytest.raises(OtoError, match="is the source"):
            geo.restore(write(tmp_path / name, scene(16, 16)), tmp_path / "out.tif")


def test_one_source_of_a_folder_does_not_replace_a_part_of_another(oto, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("in", "out"):
        Path(name).mkdir()
        write(Path(name, "a.tif"), scene(16, 16))
    Path("in/b.vrt").write_text(wrapping("../out/a.tif"))
    assert "part of one" in oto("restore", "in", "out", "--overwrite").err


def test_a_name_that_cannot_be_parsed_stops_no_other_file(oto, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    write(Path("in/z.tif"), scene(16, 16))
    Path("in/a.vrt").write_text(wrapping("http://[unclosed/a.tif", relative=0))
    for option, outcome in (("--overwrite", "1 unchanged, 1 failed"), ("--resume", "1 done before, 1 failed")):
        said = oto("restore", "in", "out", option).err
        assert outcome in said and "not a valid URL" in said
