"""Reading a JPEG file inside the graph: its header first, so that a refusal costs nothing, and then its pixels."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf

from ..blocks.base import Tensor
from ..codecs.jpeg import MODES
from ..codecs.transforms import ZIGZAG
from .checks import after, check_size

MAX_FILE_BYTES = 256_000_000
MAX_HEADER_STEPS = 2048
"""The most segments and tables before the first scan."""

_DQT, _SOS, _EOI, _APP0, _APP14 = 0xDB, 0xDA, 0xD9, 0xE0, 0xEE
_FRAMES = [0xC0, 0xC1, 0xC2, 0xC3, 0xC5, 0xC6, 0xC7, 0xC9, 0xCA, 0xCB, 0xCD, 0xCE, 0xCF]
_READABLE_FRAMES = [0xC0, 0xC1, 0xC2, 0xC9, 0xCA]
_WITHOUT_LENGTH = [0x01, *range(0xD0, 0xD9)]
_FRAME_BYTES = 15
_SEARCH_BYTES = 1024
_FROM_ZIGZAG = np.argsort(ZIGZAG)


class _Header(NamedTuple):
    """What a walk over the header has found so far.

    Attributes:
        position: Where the walk goes on.
        tables_end: The end of the last segment of tables. Before it, `position` is at a table.
        marker: The last marker, or 0.
        tables: (4, 64) steps in zigzag order, by slot; zeros where none is defined.
        frame: The frame's marker and the first bytes of its segment; zeros if there is none.
        jfif: Whether a JFIF segment says that three components are YCbCr.
        adobe_transform: What an Adobe segment says (0 for RGB), or -1.
    """

    position: Tensor
    tables_end: Tensor
    marker: Tensor
    tables: Tensor
    frame: Tensor
    jfif: Tensor
    adobe_transform: Tensor


def decode_jpeg(content: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
    """A file's (height, width, 1 or 3) pixels, as libjpeg-turbo decodes by default, and its `tables` and `mode`."""
    content, parameters = read_header(content)
    return tf.io.decode_jpeg(content, dct_method="INTEGER_ACCURATE"), parameters


def read_header(content: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
    """The content, once it is known to be a JPEG within the limits, and its `tables` and `mode`."""
    size = tf.strings.length(content)
    is_jpeg = tf.strings.substr(content, 0, 3) == b"\xff\xd8\xff"
    content = after(content, is_jpeg, "The bytes are not a JPEG file: they do not start with FF D8 FF.")
    content = after(content, size <= MAX_FILE_BYTES, f"A JPEG file has at most {MAX_FILE_BYTES:,} bytes.", size)
    header = _walk(content)
    kind, bits, components = header.frame[0], header.frame[1], header.frame[6]
    whole = (header.marker == _SOS) & (kind > 0)
    damaged = f"The JPEG header is cut short or damaged, or has more than {MAX_HEADER_STEPS} segments."
    content = after(content, whole, damaged)
    content = after(content, _is_in(kind, _READABLE_FRAMES), "Lossless and hierarchical JPEG cannot be restored.")
    content = after(content, bits == 8, "The JPEG must have 8 bits a sample.", bits)
    wrong_components = "The JPEG must have 1 or 3 components: grey or colour, not CMYK."
    content = after(content, _is_in(components, [1, 3]), wrong_components, components)
    content = check_size(content, _word(header.frame[2:]), _word(header.frame[4:]))

    names, sampling, slots = tf.unstack(tf.reshape(header.frame[7:], (3, 3)), axis=1)
    # As in libjpeg, JFIF decides the colour space, then the Adobe segment, then the components' names.
    named_rgb = tf.reduce_all(names == list(b"RGB"))
    rgb = ~header.jfif & tf.where(header.adobe_transform < 0, named_rgb, header.adobe_transform == 0)
    samples = (sampling // 16) * (sampling % 16)
    # A rarer subsampling counts as the common one that keeps about as much chroma.
    mode = tf.where(samples[0] > samples[1], MODES.index("422"), MODES.index("444"))
    mode = tf.where(samples[0] > 2 * samples[1], MODES.index("420"), mode)
    mode = tf.where(components == 1, MODES.index("grey"), tf.where(rgb, MODES.index("rgb"), mode))
    steps = tf.gather(header.tables, tf.where(components == 1, slots[0], slots) % 4)
    # Components that share one of the model's tables get the finer steps, which can only do less.
    tables = tf.where(rgb, tf.reduce_min(steps, axis=0), tf.stack([steps[0], tf.reduce_min(steps[1:], axis=0)]))
    tables = tf.gather(tables, _FROM_ZIGZAG, axis=1)
    content = after(content, tf.reduce_all(tables > 0), "The JPEG header lacks a quantisation table.")
    scans = tf.strings.substr(content, tf.minimum(header.position, size), size)
    ends = tf.size(tf.raw_ops.StringSplitV2(input=scans[None], sep=bytes([0xFF, _EOI]), maxsplit=1).values) > 1
    content = after(content, ends, "The JPEG file is cut short: it has no end marker.")
    return content, {"tables": tf.cast(tables, "float32"), "mode": mode}


def _walk(content: Tensor) -> _Header:
    """Goes from segment to segment up to the first scan. Skipping them by length also skips any thumbnail."""
    size = tf.strings.length(content)

    def read(position: Tensor, count: int) -> Tensor:
        """`count` bytes as integers, with zeros past the end."""
        piece = tf.strings.substr(content, tf.minimum(position, size), count)
        return tf.cast(tf.io.decode_raw(piece, tf.uint8, fixed_length=count), "int32")

    def read_table(header: _Header) -> _Header:
        data = read(header.position, 129)
        wide, slot = data[0] >= 16, data[0] % 16
        steps = tf.where(wide, data[1::2] * 256 + data[2::2], data[1:65])
        # A step of 0 is not valid, but decoders accept it.
        tables = tf.where(tf.range(4)[:, None] == slot, tf.maximum(steps, 1), header.tables)
        return header._replace(position=header.position + tf.where(wide, 129, 65), tables=tables)

    def read_segment(header: _Header) -> _Header:
        # Decoders skip fill bytes and garbage between segments.
        ahead = read(header.position, _SEARCH_BYTES)
        starts = (ahead[:-1] == 0xFF) & (ahead[1:] != 0xFF) & (ahead[1:] != 0)
        found = tf.reduce_any(starts)
        start = header.position + tf.reduce_min(tf.where(starts, tf.range(_SEARCH_BYTES - 1), _SEARCH_BYTES - 1))
        data = read(start, 4 + _FRAME_BYTES)
        marker, body = tf.where(found, data[1], 0), data[4:]
        end = start + tf.where(found, 2 + tf.where(_is_in(marker, _WITHOUT_LENGTH), 0, _word(data[2:])), 0)
        is_adobe = (marker == _APP14) & tf.reduce_all(body[:5] == list(b"Adobe"))
        # The decoder allocates by the first frame, so that is the one to check.
        is_frame = _is_in(marker, _FRAMES) & (header.frame[0] == 0)
        return _Header(
            position=tf.where(marker == _DQT, start + 4, end),
            tables_end=tf.where(marker == _DQT, end, 0),
            marker=marker,
            tables=header.tables,
            frame=tf.where(is_frame, tf.concat([[marker], body], 0), header.frame),
            jfif=header.jfif | ((marker == _APP0) & tf.reduce_all(body[:5] == list(b"JFIF\0"))),
            adobe_transform=tf.where(is_adobe, body[11], header.adobe_transform),
        )

    def step(header: _Header) -> list[_Header]:
        return [tf.cond(header.position < header.tables_end, lambda: read_table(header), lambda: read_segment(header))]

    def unfinished(header: _Header) -> Tensor:
        return (header.position < size) & ~_is_in(header.marker, [_SOS, _EOI])

    empty = _Header(2, 0, 0, tf.zeros((4, 64), "int32"), tf.zeros(1 + _FRAME_BYTES, "int32"), False, -1)
    return tf.while_loop(unfinished, step, [empty], parallel_iterations=1, maximum_iterations=MAX_HEADER_STEPS)[0]


def _word(data: Tensor) -> Tensor:
    return data[0] * 256 + data[1]


def _is_in(value: Tensor, choices: list[int]) -> Tensor:
    return tf.reduce_any(value == choices)
