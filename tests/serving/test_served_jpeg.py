"""The signature that takes JPEG files."""

import io
import struct

import numpy as np
import pytest
import tensorflow as tf
from exports import decoded, exported, jpeg_file, restored_locally, run_in_c, tiny
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scenes import gap, scene

import oto_tf
from oto_tf.codecs.jpeg import JPEG, MODES
from oto_tf.inference.engines.served.contract import Manifest
from oto_tf.restorers import BlindRestorer, JpegRestorer
from oto_tf.serving.jpeg_file import read_header
from oto_tf.serving.signatures import _jpeg_signature, _takes_jpeg_files
from oto_tf.serving.tiles import TiledRestorer, trace

pytestmark = pytest.mark.usefixtures("keras_engine")

PLAIN = jpeg_file()
FRAME, SCAN = PLAIN.index(b"\xff\xc0"), PLAIN.index(b"\xff\xda")


def segment(marker, content):
    return bytes([0xFF, marker]) + struct.pack(">H", len(content) + 2) + content


def inserted(extra, at=2):
    return PLAIN[:at] + extra + PLAIN[at:]


def changed(at, new):
    return PLAIN[:at] + new + PLAIN[at + len(new) :]


def thumbnail():
    """An EXIF segment whose second directory holds a JPEG with other tables and another subsampling."""
    small = jpeg_file(scene(16, 16), quality=95, subsampling=0)
    tags = struct.pack("<HHHIIHHIII", 2, 0x201, 4, 1, 44, 0x202, 4, 1, len(small), 0)
    return segment(0xE1, b"Exif\0\0II*\0" + struct.pack("<IHI", 8, 0, 14) + tags + small)


def in_one_segment():
    first = PLAIN.index(b"\xff\xdb")
    luma, chroma = PLAIN[first + 4 : first + 69], PLAIN[first + 73 : first + 138]
    return PLAIN[:first] + segment(0xDB, chroma + luma) + PLAIN[first + 138 :]


def cmyk():
    file = io.BytesIO()
    Image.new("CMYK", (8, 8)).save(file, "JPEG")
    return file.getvalue()


FILES = {
    "baseline": (PLAIN, "420"),
    "progressive": (jpeg_file(progressive=True), "420"),
    "grey": (jpeg_file(scene(67, 93)[..., 1]), "grey"),
    "4:4:4": (jpeg_file(subsampling=0), "444"),
    "4:2:2": (jpeg_file(subsampling=1), "422"),
    "rgb": (jpeg_file(keep_rgb=True, subsampling=0), "rgb"),
    "thumbnail first": (inserted(thumbnail()), "420"),
    "thumbnail after the tables": (inserted(thumbnail(), SCAN), "420"),
    "tables in one segment": (in_one_segment(), "420"),
    "a table defined twice": (inserted(segment(0xDB, b"\0" + b"\1" * 64)), "420"),
    "16-bit tables": (jpeg_file(quality=-1, qtables=[list(range(20, 340, 5))] * 2), "420"),
    "restart markers": (jpeg_file(restart_marker_blocks=2), "420"),
    "fill bytes": (inserted(b"\xff" * 3000, FRAME), "420"),
    "a long profile": (jpeg_file(icc_profile=b"\xff\xdb" * 100_000), "420"),
    "a second image after it": (PLAIN + jpeg_file(quality=90), "420"),
    "one strip": (jpeg_file(scene(3, 1700)), "420"),
}
REFUSED = {
    "empty": (b"", "not a JPEG file"),
    "png": (b"\x89PNG\r\n\x1a\n" + bytes(99), "not a JPEG file"),
    "cut in the header": (PLAIN[:100], "cut short or damaged"),
    "cut in the scan": (PLAIN[:-400], "cut short: it has no end marker"),
    "cut after a thumbnail's end": (inserted(thumbnail())[:-400], "cut short: it has no end marker"),
    "endless segments": (inserted(segment(0xFE, b"") * 3000), "more than 2048 segments"),
    "huge": (
        changed(FRAME + 5, struct.pack(">HH", 60_000, 50_000)),
        "64,000,000 pixels, and at most 65,500 a side. Received: 50000 x 60000",
    ),
    "12-bit": (changed(FRAME + 4, b"\x0c"), "8 bits a sample. Received: 12"),
    "lossless": (changed(FRAME + 1, b"\xc3"), "Lossless"),
    "no table": (changed(FRAME + 12, b"\3"), "lacks a quantisation table"),
    "cmyk": (cmyk(), "not CMYK. Received: 4"),
}


@pytest.fixture(scope="module")
def in_c(tmp_path_factory):
    files = {label: [content] for label, (content, _) in (FILES | REFUSED).items()}
    files["together"] = [FILES["grey"][0], FILES["one strip"][0]]
    calls = {label: ("jpeg", {"jpeg_bytes": np.array(contents, object)}) for label, contents in files.items()}
    return run_in_c({exported("jpeg-fast") / "1": calls}, tmp_path_factory.mktemp("c"))


@pytest.fixture(scope="module")
def header():
    traced = trace(lambda content: read_header(content)[1], tf.TensorSpec([], "string"))
    return lambda content: {name: value.numpy() for name, value in traced(tf.constant(content)).items()}


@pytest.mark.parametrize("label", FILES)
def test_a_file_gives_what_restore_makes_of_pillows_pixels(in_c, label):
    content, mode = FILES[label]
    (png,) = in_c[label]["png_bytes"]
    expected = restored_locally(content, mode)
    assert png.startswith(b"\x89PNG") and gap(expected, decoded(content)) > 2
    assert gap(decoded(png), expected) <= 1


@pytest.mark.parametrize("label", REFUSED)
def test_other_bytes_are_refused_in_words(in_c, label):
    assert REFUSED[label][1] in in_c[label]


def test_files_of_a_batch_may_differ(in_c):
    assert list(in_c["together"]["png_bytes"]) == [in_c[label]["png_bytes"][0] for label in ("grey", "one strip")]


def test_a_model_that_lost_on_its_held_out_imagery_changes_nothing():
    harmful = JpegRestorer(oto_tf.load("jpeg-fast").network, provenance={"gain": -1.0})
    (png,) = _jpeg_signature(TiledRestorer(harmful, 1024))(tf.constant([PLAIN]))["png_bytes"].numpy()
    assert gap(decoded(png), decoded(PLAIN)) == 0


@pytest.mark.filterwarnings("ignore:The image was left")
@pytest.mark.parametrize(
    ("provenance", "restored"), [({}, [True, True, True, False]), ({"codec": "jpeg:30"}, [True, False, False, False])]
)
def test_a_network_that_is_told_nothing_takes_the_files_that_it_takes_locally(provenance, restored):
    model = BlindRestorer(tiny(), provenance=provenance | {"dtype": "uint8"})
    signature = _jpeg_signature(TiledRestorer(model, 512))
    for codec, changed in zip((JPEG(30), JPEG(75), JPEG(100), JPEG(100, "444")), restored, strict=True):
        content = jpeg_file(quality=codec.quality, subsampling=":".join(codec.mode))
        (png,) = signature(tf.constant([content]))["png_bytes"].numpy()
        assert gap(decoded(png), oto_tf.restore(decoded(content), codec, model)) <= 1
        assert (gap(decoded(png), decoded(content)) > 0) == changed


@pytest.mark.parametrize(("trained", "takes"), [("jpeg", True), ("spiht:16", False), ("unknown", False)])
def test_a_network_for_another_codec_takes_no_files(trained, takes):
    card = BlindRestorer(tiny(), provenance={"codec": trained, "dtype": "uint8"}).card
    assert _takes_jpeg_files(Manifest(card, "digest", False, [1, 3], {})) == takes


@given(
    tables=st.lists(st.lists(st.integers(1, 2000), min_size=64, max_size=64), min_size=3, max_size=3),
    subsampling=st.integers(0, 2),
    comment=st.binary(max_size=200),
)
def test_any_tables_are_read(header, tables, subsampling, comment):
    found = header(jpeg_file(scene(8, 8), quality=-1, qtables=tables, subsampling=subsampling, comment=comment))
    assert found["tables"].tolist() == [tables[0], np.minimum(*tables[1:]).tolist()]
    assert MODES[found["mode"]] == ("444", "422", "420")[subsampling]


@pytest.mark.parametrize(("factors", "mode"), [(0x12, "422"), (0x41, "420"), (0x42, "420")])
def test_rare_subsamplings_take_the_nearest_mode(header, factors, mode):
    assert MODES[header(changed(FRAME + 11, bytes([factors])))["mode"]] == mode


@given(at=st.integers(0, SCAN + 4), new=st.binary(min_size=1, max_size=4), keep=st.integers(0, 2 * SCAN))
def test_a_damaged_header_is_read_or_refused_in_words(header, at, new, keep):
    try:
        found = header(changed(at, new)[:keep] + PLAIN[-2:])
    except tf.errors.InvalidArgumentError as error:
        assert "assertion failed" in error.message
    else:
        assert found["tables"].min() >= 1
