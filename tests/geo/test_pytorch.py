"""PyTorch's DataLoader and modules. They run in one program of their own, as Keras takes one backend a process."""

import os
import subprocess
import sys
import textwrap
from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")

LOADER = """
import numpy as np
from oto_tf import geo

if __name__ == "__main__":
    from affine import Affine
    from scenes import TRANSFORM, YCBCR, gap, read, scene, write
    from torch.utils.data import DataLoader

    coding = YCBCR | {"blockxsize": 16, "blockysize": 16}
    places = {f"{x}.tif": TRANSFORM @ Affine.translation(x, 0) for x in (0, 96)}
    files = [write(name, scene(96, 96), transform=place, **coding) for name, place in places.items()]
    for source, method in ((files[0], "fork"), (files, "fork"), (files, "forkserver"), (files, "spawn")):
        restored = read(geo.restore(source, "restored.tif", overwrite=True).destination)
        stored, chips = np.hstack([read(file) for file in files]), geo.chips(source, 32)
        chips[0].unrestored  # The parent now has open files, GDAL's threads and an engine.
        numbers = []
        for batch in DataLoader(chips, 4, shuffle=True, num_workers=2, multiprocessing_context=method, timeout=300):
            assert batch.pixels.shape[1:] == (32, 32, 3) and batch.valid.all()
            numbers += batch.number.tolist()
            for pixels, unrestored, transform in zip(batch.pixels, batch.unrestored, batch.transform, strict=True):
                left, top = map(round, ~TRANSFORM @ (transform.c, transform.f))
                window = np.s_[top : top + 32, left : left + 32]
                assert gap(pixels.numpy(), restored[window]) <= 1 < gap(pixels.numpy(), stored[window])
                assert gap(unrestored.numpy(), stored[window]) == 0
        assert sorted(numbers) == list(range(len(chips)))
"""

MODULE = """
import os
import pytest
import torch
import oto_tf
from oto_tf.codecs import JPEG, JPEG2000
from oto_tf.layers import Restore
from scenes import gap, scene

image = JPEG(30).degrade(scene(40, 48))
wanted, images = oto_tf.restore(image, "jpeg:30"), torch.from_numpy(image[None])
layer, head = Restore("jpeg:30"), torch.nn.Linear(3, 2)
model = torch.nn.Sequential(layer, head)
model(images).sum().backward()
assert [each for each in model.parameters() if each.grad is not None] == list(head.parameters())
restored = layer(images)[0].detach().numpy()
assert abs(restored - wanted).mean() < abs(restored - image).mean() / 3  # ONNX Runtime works in int8.
model.load_state_dict(model.state_dict())
with pytest.raises(oto_tf.OtoError, match="not rescaled"):
    model(images / 255)
os.environ["OTO_ENGINE"] = "keras"
assert gap(oto_tf.restore(image, "jpeg:30"), restored) < 0.52
image = JPEG2000(10).degrade(scene(96, 96))
assert gap(oto_tf.restore(image, "jpeg2000"), image) > 0
"""


def test_chips_load_in_forked_and_spawned_workers_and_the_layer_is_a_module(tmp_path):
    (tmp_path / "run.py").write_text(LOADER + textwrap.indent(MODULE, "    "))
    settings = {"PYTHONPATH": str(Path(__file__).parents[1]), "KERAS_BACKEND": "torch", "CUDA_VISIBLE_DEVICES": "-1"}
    command = [sys.executable, "run.py"]
    result = subprocess.run(command, cwd=tmp_path, env=os.environ | settings, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
