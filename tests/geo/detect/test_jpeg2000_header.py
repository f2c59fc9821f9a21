import contextlib
import io
import struct

import pytest
import rasterio
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scenes import scene, write

from oto_tf.codecs import JPEG2000
from oto_tf.geo.detect.jpeg2000_header import HeaderError, parse, read_header


def encode(pixels=None, **options):
    stream = io.BytesIO()
    image = Image.fromarray(scene(32, 40) if pixels is None else pixels)
    image.save(stream, "JPEG2000", **{"num_resolutions": 3} | options)
    return stream.getvalue()


def box(name, content, form="short"):
    if form == "long":
        return struct.pack(">I4sQ", 1, name, 16 + len(content)) + content
    return struct.pack(">I4s", 0 if form == "to the end" else 8 + len(content), name) + content


def nitf(*images):
    lengths = b"".join(b"%06d%010d" % (5, len(image)) for image in images)
    header = b"NITF02.10".ljust(354) + b"%06d%03d" % (363 + len(lengths), len(images)) + lengths
    return header + b"".join(b"IM..." + image for image in images)


BARE = encode(no_jp2=True)


@given(
    shape=st.tuples(st.integers(16, 50), st.integers(16, 50)),
    offset=st.tuples(st.integers(0, 20), st.integers(0, 20)),
    colour=st.booleans(),
    levels=st.integers(0, 3),
    reversible=st.booleans(),
    bare=st.booleans(),
)
def test_it_reads_what_the_encoder_was_told(shape, offset, colour, levels, reversible, bare):
    content = encode(
        scene(*shape) if colour else scene(*shape)[..., 0].astype("uint16"),
        offset=offset[::-1],
        tile_size=(128, 96),
        num_resolutions=levels + 1,
        irreversible=not reversible,
        mct=int(colour),
        no_jp2=bare,
    )
    header = parse(io.BytesIO(content))
    assert (header.shape, header.offset) == (shape, offset)
    assert header.tile == (-offset[0], -offset[1], 96 - offset[0], 128 - offset[1])
    assert (header.levels, header.reversible, header.colour_transform) == (levels, reversible, colour)
    assert header.bits == ((8, 8, 8) if colour else (16,))
    assert header.length == len(content) - content.index(b"\xff\x4f\xff\x51")
    assert all((start + first) % 8 == 0 for start, first in zip(offset, header.origin, strict=True))


@given(
    before=st.lists(st.tuples(st.binary(max_size=40), st.sampled_from(["short", "long"])), max_size=4),
    form=st.sampled_from(["short", "long", "to the end"]),
    image=st.none() | st.integers(0, 2),
)
def test_any_wrapping_gives_the_same_header(before, form, image):
    # Each decoy starts as a codestream does, so a search for the marker would stop there.
    boxes = b"".join(box(b"uuid", BARE[:4] + content, kind) for content, kind in before)
    content = box(b"jP  ", b"\r\n\x87\n") + boxes + box(b"jp2c", BARE, form)
    if image is not None:
        content = nitf(*[b"other"] * image, content, b"other")
    assert parse(io.BytesIO(content), image or 0) == parse(io.BytesIO(BARE))


@settings(max_examples=400)
@given(
    original=st.sampled_from([(BARE, 0), (encode(), 0), (nitf(BARE), 340)]),
    damage=st.lists(st.tuples(st.integers(0, 170), st.integers(0, 255)), max_size=6),
    cut=st.none() | st.integers(0, 170),
)
def test_damage_gives_a_usable_header_or_our_error(original, damage, cut):
    content, start = bytearray(original[0]), original[1]
    for position, value in damage:
        content[start + position] = value
    with contextlib.suppress(HeaderError):
        header = parse(io.BytesIO(content if cut is None else content[: start + cut]))
        assert header.bits_per_sample > 0 and header.codec.ratio >= 1


def test_a_dataset_gives_its_codec(tmp_path):
    jp2 = write(tmp_path / "a.jp2", scene(256, 256), driver="JP2OpenJPEG", quality=10, resolutions=4)
    with rasterio.open(jp2) as lossy, rasterio.open(write(tmp_path / "a.tif", scene())) as other:
        codec = read_header(lossy).codec
        assert read_header(other) is None
    assert codec == JPEG2000(codec.ratio, levels=3, colour_transform=True)
    assert codec.ratio == pytest.approx(10, rel=0.05)
