import io
import json
import os
import shutil
import struct
import subprocess

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from PIL import Image, ImageCms
from runs import fails
from scenes import YCBCR, gain, gap, read, scene, write

from oto_tf import geo
from oto_tf.geo.errors import FileError

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
SAME = ("--format", "same")
TRUTH = scene(96, 128)


def jpeg(pixels=TRUTH, mode="RGB", format="JPEG", **options):
    Image.fromarray(pixels).convert(mode).save(stream := io.BytesIO(), format, **{"quality": 40} | options)
    return stream.getvalue()


def made(folder, contents):
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def contents_of(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def is_better(source, result):
    """Pillow is the reader, as in most loaders of data sets."""
    with Image.open(source) as before, Image.open(result) as after:
        assert (before.format, before.mode, before.size) == (after.format, after.mode, after.size)
        truth = np.asarray(Image.fromarray(TRUTH).convert(before.mode))
        return gain(truth, np.asarray(before), np.asarray(after)) > 0


def test_only_imagery_changes(oto, tmp_path):
    blocks = np.random.default_rng(0).integers(0, 255, (12, 16, 3), "uint8").repeat(8, 0).repeat(8, 1)
    decoded = np.asarray(Image.open(io.BytesIO(jpeg())))
    imagery = {
        "images/a.JPG": jpeg(),
        "images/grey.jpeg": jpeg(mode="L"),
        "images/progressive.jpg": jpeg(progressive=True),
        "images/adobe.jpg": jpeg(keep_rgb=True),
        "images/misnamed.png": jpeg(),
        "images/once.png": jpeg(decoded, format="PNG"),
    }
    others = {
        "labels/a.txt": b"0 0.5 0.5 0.1 0.1\n",
        "masks/blocks.png": jpeg(blocks, format="PNG"),
        "masks/classes.png": jpeg(TRUTH // 64, "L", "PNG"),
        "masks/palette.png": jpeg(blocks, "P", "PNG"),
        "masks/bits.png": jpeg(blocks, "1", "PNG"),
        "images/cmyk.jpg": jpeg(mode="CMYK"),
        "images/other.webp": jpeg(format="WEBP"),
        "images/empty.jpg": b"",
        "images/._a.JPG": b"\0\5\x16\7",
        ".thumbnails/a.jpg": jpeg(),
        "raw.DNG": write(tmp_path / "raw.tif", TRUTH, **YCBCR).read_bytes(),
    }
    source, out = made(tmp_path / "in", imagery | others), tmp_path / "out"
    (source / "empty").mkdir()
    result = oto("restore", source, out, *SAME)
    assert result.err.splitlines()[-1] == "17 files: 6 restored, 5 unchanged, 6 copied."
    written = contents_of(out)
    assert {name: written[name] for name in written.keys() - imagery} == others and (out / "empty").is_dir()
    assert all(is_better(source / name, out / name) for name in imagery)
    assert not geo.restore(out, tmp_path / "again", format="same").restored
    assert contents_of(tmp_path / "again") == written


def test_a_named_codec_does_not_reach_label_masks(tmp_path):
    source = made(tmp_path / "in", {"mask.png": jpeg(TRUTH // 64 * 64, format="PNG")})
    geo.restore(source, tmp_path / "out", format="same", codec="jpeg2000:20")
    assert contents_of(tmp_path / "out") == contents_of(source)


@pytest.mark.skipif(not shutil.which("exiftool"), reason="exiftool is not installed")
@pytest.mark.parametrize("name", ["DJI_0001.JPG", "a.png", "a.jp2"])
def test_exiftool_reads_the_same_tags(name, tmp_path):
    def tags(file):
        found = subprocess.check_output(["exiftool", "-j", "-a", "-G1", "-b", "-n", "-ee", file])
        coding = (
            "SourceFile",
            "System:",
            "File:YCbCr",
            "File:Encoding",
            "MPImageStart",
            "ThumbnailOffset",
            "MPImage1:MPImageLength",
            "OTO_",
        )
        return {key: value for key, value in json.loads(found)[0].items() if not any(each in key for each in coding)}

    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    maker = b"\xff\xe5\0\x09secret!"
    content = {
        "DJI_0001.JPG": jpeg(
            format="MPO", icc_profile=profile, save_all=True, append_images=[Image.new("RGB", (9, 9))]
        ),
        "a.png": jpeg(np.asarray(Image.open(io.BytesIO(jpeg()))), format="PNG", icc_profile=profile),
        "a.jp2": jpeg(format="JPEG2000", irreversible=True, quality_layers=[20], mct=1),
    }[name]
    content = content[:2] + maker + content[2:] + b"trailer" if name.endswith("JPG") else content
    source = made(tmp_path / "in", {name: content}) / name
    (thumbnail := tmp_path / "thumbnail.jpg").write_bytes(jpeg(TRUTH[:16, :16]))
    added = [
        "-Make=DJI",
        "-Orientation#=6",
        "-GPSLatitude=47.5",
        "-GPSLatitudeRef=N",
        "-XMP-drone-dji:GimbalYawDegree=3",
    ]
    subprocess.run(
        ["exiftool", "-q", "-overwrite_original", *added, f"-ThumbnailImage<={thumbnail}", source], check=True
    )
    assert geo.restore(source.parent, tmp_path / "out", format="same").restored
    before, result = tags(source), tmp_path / "out" / name
    assert tags(result) == before and before["GPS:GPSLatitude"] == 47.5 and is_better(source, result)
    if name.endswith("JPG"):
        assert maker in result.read_bytes() and result.read_bytes().endswith(b"trailer")
        with Image.open(result) as picture:
            picture.seek(1)
            assert np.asarray(picture).shape == (9, 9, 3)


def test_pycocotools_loads_a_mirrored_set(tmp_path):
    coco = pytest.importorskip("pycocotools.coco")
    annotations = {
        "images": [{"id": 1, "file_name": "a.jpg", "height": 96, "width": 128}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "segmentation": [[0, 0, 20, 0, 20, 20]]}],
        "categories": [{"id": 1, "name": "tree"}],
    }
    source = made(tmp_path / "in", {"train/a.jpg": jpeg(), "instances.json": json.dumps(annotations).encode()})
    geo.restore(source, tmp_path / "out", format="same")
    mirrored = coco.COCO(tmp_path / "out/instances.json")
    name = f"train/{mirrored.loadImgs(1)[0]['file_name']}"
    assert is_better(source / name, tmp_path / "out" / name)
    assert mirrored.annToRLE(mirrored.loadAnns(1)[0])["size"] == list(read(tmp_path / "out" / name).shape[:2])


@pytest.mark.parametrize(
    ("bands", "profile", "compression"),
    [
        (3, YCBCR, "jpeg"),
        (3, YCBCR | {"nodata": 0}, "deflate"),
        (1, {"compress": "jpeg"}, "jpeg"),
        (4, {"compress": "jpeg", "photometric": "rgb", "alpha": "unspecified"}, "jpeg"),
        (4, {"compress": "jpeg", "photometric": "rgb", "alpha": "yes"}, "deflate"),
    ],
)
def test_a_tiff_keeps_a_codec_that_its_readers_know(bands, profile, compression, oto, tmp_path):
    source = write(tmp_path / "in.tif", truth := scene(bands=bands), **profile | {"jpeg_quality": 40})
    assert oto("restore", source, tmp_path / "out.tif", *SAME).status == 0
    with rasterio.open(source) as before, rasterio.open(tmp_path / "out.tif") as after:
        assert after.compression.name == compression and gain(truth, read(source), read(after.name)) > 0
        assert all(getattr(before, key) == getattr(after, key) for key in ("transform", "nodata", "colorinterp"))


def test_a_picture_brings_its_sidecars_and_its_mask(oto, tmp_path):
    mask = np.arange(128) < 70 + np.zeros((96, 1))
    plain = write(tmp_path / "plain.tif", TRUTH, mask)
    rasterio.shutil.copy(plain, source := tmp_path / "in.jpg", "JPEG", quality=40, worldfile=True)
    for destination, result in ((tmp_path / "b.jpg",) * 2, (f"{tmp_path}/out/", tmp_path / "out/in.jpg")):
        assert oto("restore", source, destination, *SAME).status == 0
        with rasterio.open(source) as before, rasterio.open(result) as after:
            assert (before.crs, before.transform, len(before.files)) == (after.crs, after.transform, len(after.files))
            assert gap(after.dataset_mask(), mask * 255) == 0 and is_better(source, result)


def test_links_and_a_destination_inside_the_source(oto, tmp_path):
    source, elsewhere = made(tmp_path / "in", {"train/a.jpg": jpeg()}), made(tmp_path / "other", {"b.jpg": jpeg()})
    links = {"val": source / "train", "more": elsewhere, "c.jpg": elsewhere / "b.jpg", "gone": "nowhere", "up": ".."}
    for name, place in links.items():
        (source / name).symlink_to(place)
    (elsewhere / "loop").symlink_to(source)
    os.mkfifo(source / "pipe.jpg")
    for options in ([], ["--overwrite"], ["--resume"]):
        assert oto("restore", source, out := source / "out", *SAME, *options).status == 0
    assert {each.name for each in out.iterdir()} == {"train", *links}
    assert [(out / name).resolve() for name in ("val", "more/loop", "up")] == [out / "train", out, tmp_path]
    assert all(is_better(source / name, out / name) for name in ("val/a.jpg", "more/b.jpg", "c.jpg"))
    assert (elsewhere / "b.jpg").read_bytes() == jpeg()


def test_resuming_and_overwriting_cost_no_original(oto, tmp_path):
    originals = {"a.jpg": jpeg(), "b.jpg": jpeg(), "a.txt": b"one"}
    source, out = made(tmp_path / "in", originals), tmp_path / "out"
    assert oto("restore", source, out, *SAME).status == 0
    assert "not empty" in oto("restore", source, out, *SAME).err
    (out / "b.jpg").unlink()
    assert oto("restore", source, out, *SAME, "--resume").err.endswith("1 restored, 2 done before.\n")
    assert oto("restore", source, out, *SAME, "--resume", "--co", "QUALITY=90").err.count("other settings") == 2
    assert oto("restore", out, source, *SAME, "--overwrite").err.count("looks like a source") == 2
    for place in (source, tmp_path):
        assert "is the source" in oto("restore", source, place, *SAME, "--overwrite").err
    assert contents_of(source) == originals
    (out / "a.txt").write_text("edited")
    assert "differs" in oto("restore", source, out, *SAME, "--resume").err
    assert oto("restore", source, out, *SAME, "--overwrite").err.endswith("2 restored, 1 copied.\n")


def test_a_damaged_picture_is_reported_and_copied(tmp_path):
    source = made(tmp_path / "in", {"a.jpg": jpeg()[:900], "b.jpg": jpeg()})
    with pytest.raises(FileError, match="1 restored, 1 failed"):
        geo.restore(source, tmp_path / "out", format="same")
    assert contents_of(tmp_path / "out").keys() == {"a.jpg", "b.jpg"}
    assert (tmp_path / "out/a.jpg").read_bytes() == jpeg()[:900]


@pytest.mark.parametrize(
    ("options", "said"),
    [(["--crs", "EPSG:3857"], "keeps its grid"), (["--mosaic"], "--mosaic"), (["--co", "LEVEL=1"], "takes QUALITY")],
)
def test_what_would_break_the_labels_is_refused(options, said, oto, tmp_path):
    source = made(tmp_path / "in", {"a.jpg": jpeg()})
    fails(oto("restore", source, tmp_path / "out", *SAME, *options), said, tmp_path / "out")


@pytest.mark.parametrize(("external", "compress"), [(False, "JPEG"), (True, "JPEG"), (True, "DEFLATE")])
def test_a_tiff_keeps_its_overviews_and_lossy_ones_are_renewed(external, compress, tmp_path):
    source = write(tmp_path / "in.tif", TRUTH, **YCBCR)
    with rasterio.Env(TIFF_USE_OVR=external, COMPRESS_OVERVIEW=compress), rasterio.open(source, "r+") as raster:
        raster.build_overviews([2, 4], rasterio.enums.Resampling.average)
    result = geo.restore(source, tmp_path / "out.tif", format="same").destination
    with rasterio.open(source) as before, rasterio.open(result) as after:
        assert after.overviews(1) == [2, 4] and (tmp_path / "out.tif.ovr").exists() == external
        halves = [each.read(out_shape=(48, 64)).transpose(1, 2, 0) for each in (before, after)]
    assert gain(TRUTH.reshape(48, 2, 64, 2, 3).mean((1, 3)), *halves) > 0 if compress == "JPEG" else gap(*halves) == 0


def test_what_a_given_compression_costs_a_tiff_is_named(tmp_path):
    source = write(tmp_path / "in.tif", TRUTH, **YCBCR, nodata=0)
    report = geo.restore(source, tmp_path / "out.tif", format="same", creation_options={"COMPRESS": "JPEG"})
    assert "Not kept: the nodata value, which became a mask." in report.note


@pytest.mark.parametrize(("band_tags", "mode"), [({}, "r+"), ({"NM": "650"}, "r+"), ({"NM": "650"}, "sidecar")])
def test_a_tiff_keeps_tags_of_every_domain(band_tags, mode, tmp_path):
    with rasterio.open(source := write(tmp_path / "in.tif", TRUTH, **YCBCR), "r+") as raster:
        raster.update_tags(1, **band_tags)
        if mode == "r+":
            raster.update_tags(ns="FLIGHT", M="120")
    if mode == "sidecar":
        flight = '<Metadata domain="FLIGHT"><MDI key="M">120</MDI></Metadata>'
        (tmp_path / "in.tif.aux.xml").write_text(f"<PAMDataset>{flight}</PAMDataset>")
    report = geo.restore(source, tmp_path / "out.tif", format="same")
    assert report.restored == (mode == "sidecar" or not band_tags)
    with rasterio.open(report.destination) as result:
        assert (result.tags(1), result.tags(ns="FLIGHT")) == (band_tags, {"M": "120"})


@pytest.mark.skipif(not shutil.which("exiftool"), reason="exiftool is not installed")
@pytest.mark.parametrize("make", ["SONY", "PENTAX"])
def test_a_maker_note_still_finds_its_preview(make, tmp_path):
    """Sony's offset leads to a header, and counts from the EXIF's start. Pentax's counts from the note's."""
    preview, exif, tiff_start = jpeg(TRUTH[:16, :16]), Image.Exif(), len(b"\xff\xd8\xff\xe1..Exif\0\0")
    trailer, start = (bytes(32) + preview, b"SONY DSC \0\0\0") if make == "SONY" else (preview, b"PENTAX \0MM")

    def photo(offset):
        entries = {
            "SONY": [(0x2001, 7, len(trailer), offset)],
            "PENTAX": [(3, 4, 1, len(trailer)), (4, 4, 1, offset)],
        }[make]
        directory = b"".join(struct.pack(">HHII", *entry) for entry in entries)
        exif[0x010F], exif[0x8769] = make, {0x927C: start + len(entries).to_bytes(2) + directory + bytes(4)}
        return b"\xff\xd8\xff\xe1" + (len(exif.tobytes()) + 2).to_bytes(2) + exif.tobytes() + jpeg()[2:]

    base = tiff_start if make == "SONY" else photo(0).index(start)
    source = made(tmp_path / "in", {"a.jpg": photo(len(photo(0)) - base) + trailer})
    assert geo.restore(source, tmp_path / "out", format="same").restored
    for folder in (source, tmp_path / "out"):
        assert subprocess.check_output(["exiftool", "-b", "-PreviewImage", folder / "a.jpg"]) == preview
