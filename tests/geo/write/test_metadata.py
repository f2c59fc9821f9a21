import base64

import pytest
import rasterio
from PIL import Image, ImageCms
from rasterio.control import GroundControlPoint
from rasterio.rpc import RPC
from runs import restored
from scenes import CRS, YCBCR, area, scene, write

from oto_tf import geo

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")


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
        assert recorded == ["jpeg-fast", "5", "jpeg:75,mode=420"]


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


def with_sidecar(path, content):
    Image.fromarray(scene(16, 16)).save(path)
    path.with_name(f"{path.name}.aux.xml").write_bytes(b"<PAMDataset>" + content + b"</PAMDataset>")
    return path


@pytest.mark.parametrize(
    "band", [b"", b'<PAMRasterBand band="1"><Metadata><MDI key="A">1</MDI></Metadata></PAMRasterBand>']
)
def test_documents_and_line_ends_survive(band, tmp_path):
    content = (
        b'<Metadata><MDI key="NOTE">one\r\ntwo</MDI></Metadata>'
        b'<Metadata domain="xml:ESRI" format="xml"><own:Lineage>survey</own:Lineage></Metadata>'
        b'<Metadata domain="json:OWN" format="json">{"a": 1}</Metadata>'
    )
    source = with_sidecar(tmp_path / "in.png", content + band)
    with rasterio.open(source) as before, rasterio.open(restored(source)) as after:
        assert after.tags()["NOTE"] == "one\r\ntwo"
        for domain in ("xml:ESRI", "json:OWN"):
            assert after.tags(ns=domain) == before.tags(ns=domain) != {}


def test_text_that_is_not_utf8_is_kept_as_escapes(tmp_path):
    Image.fromarray(scene(16, 16)).save(tmp_path / "in.jpg", xmp=b"<owner>B\xfcro</owner>", quality=100)
    with rasterio.open(restored(tmp_path / "in.jpg")) as result:
        assert result.tags(ns="xml:XMP") == {"xml:XMP": r"<owner>B\xfcro</owner>"}
    band = b'<PAMRasterBand band="2"><Description>Gr\xfcn</Description></PAMRasterBand>'
    own = b'<Metadata domain="OWN"><MDI key="K">B\xfcro</MDI></Metadata>'
    loose = b'<Metadata domain="xml:OWN" format="xml"><a x="1" x="2"><Metadata><b/></Metadata></a></Metadata>'
    with rasterio.open(restored(with_sidecar(tmp_path / "in.png", own + loose + band))) as result:
        assert result.tags(ns="OWN") == {"K": r"B\xfcro"} and 'x="2"' in result.tags(ns="xml:OWN")["xml:OWN"]
        assert result.descriptions[1] == r"Gr\xfcn"


def test_control_points_beside_a_transform_are_kept_or_named(tmp_path):
    place = b"<GeoTransform>5, 1, 0, 9, 0, -1</GeoTransform>"
    place += b'<GCPList Projection="EPSG:4326"><GCP Id="1" Pixel="1" Line="2" X="3" Y="4"/></GCPList>'
    with rasterio.open(restored(with_sidecar(tmp_path / "in.png", place))) as result:
        assert (result.transform.c, result.gcps[0][0].y, result.gcps[1]) == (5, 4, "EPSG:4326")
    source = with_sidecar(tmp_path / "in.png", b"<SRS>EPSG:32611</SRS>" + place)
    assert "Not kept: control points" in geo.restore(source, tmp_path / "both.tif").note
    with rasterio.open(tmp_path / "both.tif") as result:
        assert (result.transform.c, result.crs) == (5, CRS)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.prj", b"EPSG:32611\n"),
        ("a.prj", b"+proj=utm +zone=11 +datum=WGS84"),
        ("a.prj", rasterio.CRS.from_string(CRS).to_wkt().encode("utf-16")),
        ("a.png.prj", rasterio.CRS.from_string(CRS).to_wkt().encode()),
    ],
    ids=["code", "proj", "utf-16", "after the suffix"],
)
def test_other_forms_of_a_prj(name, content, tmp_path):
    Image.fromarray(scene(16, 16)).save(source := tmp_path / "a.png")
    (tmp_path / "a.pgw").write_text("1\n0\n0\n-1\n400000\n4100000\n")
    (tmp_path / name).write_bytes(content)
    with rasterio.open(restored(source)) as result:
        assert result.crs.to_epsg() == 32611


def test_a_catalogue_record_beside_the_source_is_named(tmp_path):
    (tmp_path / "a.tif.xml").write_text("<metadata/>")
    report = geo.restore(write(tmp_path / "a.tif", scene(16, 16)), tmp_path / "out.tif")
    assert report.note == "Not kept: the metadata in a.tif.xml."


def test_a_jpg_from_a_jpg_keeps_further_images_and_names_only_its_sidecars(tmp_path):
    picture = Image.fromarray(scene(32, 32))
    picture.save(source := tmp_path / "a.jpg", "MPO", save_all=True, append_images=[picture])
    (tmp_path / "a.qmd").write_text("<qgis/>")
    assert "Not kept: the metadata in a.qmd." in geo.restore(source, tmp_path / "out.jpg").note
    assert "Not kept: the metadata in a.qmd; 1 further image." in geo.restore(source, tmp_path / "out.tif").note


def test_a_jpg_from_another_format_keeps_exif_and_the_icc_profile(tmp_path):
    profile, exif = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), Image.Exif()
    exif[271] = "A maker"
    Image.fromarray(scene(32, 32)).save(source := tmp_path / "a.png", icc_profile=profile, exif=exif)
    with Image.open(geo.restore(source, tmp_path / "out.jpg").destination) as result:
        assert result.info["icc_profile"] == profile and result.getexif()[271] == "A maker"


def test_a_prj_beside_a_world_file_gives_the_crs(tmp_path):
    Image.fromarray(scene(16, 16)).save(source := tmp_path / "sheet.png")
    (tmp_path / "sheet.pgw").write_text("0.5\n0\n0\n-0.5\n400000.25\n4099999.75\n")
    (tmp_path / "sheet.prj").write_text(rasterio.CRS.from_string(CRS).to_wkt(version="WKT1_ESRI"))
    with rasterio.open(restored(source, aoi=area([(0, 0), (8, 0), (8, 8), (0, 8)]).to_crs(4326))) as result:
        assert (result.crs.to_epsg(), result.shape) == (32611, (8, 8))
    assert geo.open(source).rio.crs == CRS
    (tmp_path / "sheet.prj").write_text("Projection UTM")
    assert "Not kept: the .prj" in geo.restore(source, tmp_path / "plain.tif").note
