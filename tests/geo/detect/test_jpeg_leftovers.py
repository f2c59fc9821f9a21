import io

import numpy as np
import pytest
from PIL import Image
from scenes import scene

from oto_tf import OtoError, geo
from oto_tf.geo.detect.jpeg_leftovers import check_no_leftovers
from oto_tf.geo.read.raster import Raster


def jpeg(pixels, **options):
    Image.fromarray(pixels).save(stream := io.BytesIO(), "JPEG", **options)
    return stream.getvalue()


@pytest.mark.parametrize("seed", range(40))
def test_a_whole_file_passes_whatever_its_size_and_whatever_follows_it(seed, tmp_path):
    random = np.random.default_rng(seed)
    shape = random.integers(1, (20, 1100)[seed % 2], 2)
    pixels = scene(*shape) * np.uint8(seed % 5 != 0)
    options = random.choice([{}, {"progressive": True}, {"optimize": True}, {"restart_marker_rows": 1}])
    stream = jpeg(pixels, quality=int(random.integers(5, 101)), subsampling=seed % 3, **options)
    padded = stream[:-2] + bytes(random.integers(2) * 999) + stream[-2:]
    (tmp_path / "a.jpg").write_bytes(padded + jpeg(scene(32, 32)) * int(random.integers(2)))
    assert check_no_leftovers(Raster.open(tmp_path / "a.jpg")) is None


@pytest.mark.parametrize("side", [64, 1030])
def test_data_that_is_left_over_is_an_error(side, tmp_path):
    stream = jpeg(scene(side, side))
    (tmp_path / "a.jpg").write_bytes(stream[:-2] + b"left over" * 9 + stream[-2:])
    with pytest.raises(OtoError, match="extraneous bytes"):
        geo.restore(tmp_path / "a.jpg", tmp_path / "out.tif")
    assert not (tmp_path / "out.tif").exists()
