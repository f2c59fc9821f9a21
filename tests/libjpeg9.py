"""What IJG libjpeg 9 makes of an image. Many programs decode with it, but no package that we install has it."""

import numpy as np
from scipy.fft import dctn, idctn

from oto_tf.codecs import JPEG
from oto_tf.codecs.jpeg_tables import standard_tables
from oto_tf.codecs.transforms import FROM_YCC, TO_YCC


def libjpeg9(clean, quality):
    """The codec and the decoded pixels of a 4:2:0 JPEG of RGB whose sides are multiples of 16."""
    luma, chroma = standard_tables(quality)
    tables = luma, (luma[0], *chroma[1:])
    y, cb, cr = np.moveaxis(np.rint((clean - 128.0) @ TO_YCC), -1, 0)
    planes = _coded(y, tables[0], 8), _coded(cb, tables[1], 16), _coded(cr, tables[1], 16)
    return JPEG(tables=tables), np.rint(np.dstack(planes) @ FROM_YCC + 128).clip(0, 255).astype("uint8")


def _coded(plane, table, side):
    """Chroma is not resampled: it keeps the lowest 8 x 8 frequencies of blocks of 16 px."""
    blocks = plane.reshape(-1, side, plane.shape[1] // side, side)
    steps = np.reshape(table, (8, 1, 8)) * side / 8
    stored = np.rint(dctn(blocks, axes=(1, 3), norm="ortho")[:, :8, :, :8] / steps) * steps
    return np.rint(idctn(stored, s=(side, side), axes=(1, 3), norm="ortho")).clip(-128, 127).reshape(plane.shape)
