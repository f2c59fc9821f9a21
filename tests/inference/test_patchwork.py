import numpy as np
from scenes import scene

from oto_tf.codecs import JPEG
from oto_tf.geometry import Box
from oto_tf.inference import patchwork
from oto_tf.inference.models import choose
from oto_tf.inference.patchwork import Patch
from oto_tf.inference.restoration import Restoration


def test_the_strips_of_files_that_lie_apart_go_through_the_model_a_file_at_a_time(monkeypatch):
    pixels = JPEG(50).degrade(np.tile(scene(96, 96), (1, 4, 1)))
    extent, files = Box.of_shape(pixels.shape), [Box(0, 0, 96, 96), Box(0, 288, 96, 384)]
    restoration, boxes, original = Restoration(JPEG(50), choose("tiny", JPEG(50)), extent), [], Restoration.restore
    whole = restoration.restore(extent, pixels)
    monkeypatch.setattr(Restoration, "restore", lambda self, box, *a: boxes.append(box) or original(self, box, *a))
    strips = [Patch(strip, restoration) for file in files for strip in file.tiles(16, 96)]
    result = patchwork.restore(strips, extent, extent, pixels, None)
    assert boxes == files
    whole[:, 96:288] = pixels[:, 96:288]
    assert np.abs(result.astype(int) - whole).max() <= 1
