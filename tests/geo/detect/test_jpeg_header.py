import contextlib
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scenes import scene

from oto_tf.geo.detect.jpeg_header import JpegHeaderError, parse

tables = st.lists(st.integers(1, 255), min_size=64, max_size=64)


def encoded(**options):
    stream = io.BytesIO()
    Image.fromarray(scene(16, 16)).save(stream, "JPEG", **options)
    return stream.getvalue()


@given(tables, tables, st.sampled_from([(0, (1, 1)), (1, (2, 1)), (2, (2, 2))]), st.booleans(), st.binary(max_size=40))
def test_reads_back_what_was_written(luma, chroma, subsampling, progressive, comment):
    data = encoded(qtables=[luma, chroma], subsampling=subsampling[0], progressive=progressive, comment=comment)
    header = parse(io.BytesIO(data))
    assert header.tables == (tuple(luma), tuple(chroma), tuple(chroma))
    assert (header.sampling[0], header.bits, header.ycbcr) == (subsampling[1], 8, True)


def test_a_thumbnail_padding_and_stray_bytes_change_nothing():
    data = encoded(quality=80)
    with_thumbnail = encoded(quality=80, exif=b"Exif\0\0" + encoded(quality=10))
    untidy = data.replace(b"\xff\xdb", b"\x00\x07\xff\xff\xff\xdb")
    assert parse(io.BytesIO(with_thumbnail)) == parse(io.BytesIO(untidy)) == parse(io.BytesIO(data))


def test_wide_tables_rgb_and_shared_tables():
    assert parse(io.BytesIO(encoded(qtables=[[300] * 64]))).tables[0] == (300,) * 64
    assert not parse(io.BytesIO(encoded(keep_rgb=True))).ycbcr
    assert parse(io.BytesIO(encoded(streamtype=2)), encoded(streamtype=1)) == parse(io.BytesIO(encoded()))
    with pytest.raises(JpegHeaderError, match="tables"):
        parse(io.BytesIO(encoded(streamtype=2)))


@given(st.dictionaries(st.integers(0, 200), st.integers(0, 255), max_size=6), st.integers(0, 700))
def test_damage_gives_a_header_or_our_error(changes, length):
    data = bytearray(encoded())
    for position, value in changes.items():
        data[position] = value
    with contextlib.suppress(JpegHeaderError):
        assert all(len(table) == 64 and min(table) >= 1 for table in parse(io.BytesIO(data[:length])).tables)
