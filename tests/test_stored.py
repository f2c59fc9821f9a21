"""What users stored with a release opens whole. The files in stored/ are never made again."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from scenes import gap, read

import oto_tf
from oto_tf import geo
from oto_tf.geo.run import journal

V1 = Path(__file__).parent / "stored/v1"
V2 = V1.with_name("v2")


def test_models_of_format_1():
    pixels, expected = np.load(V1 / "pixels.npy")[None].astype("float32") / 255, np.load(V1 / "outputs.npz")
    assert gap(np.asarray(oto_tf.load(V1 / "network.keras")(pixels)), expected["network"]) < 1e-4
    restorer = oto_tf.load(V1 / "restorer.keras")
    assert gap(np.asarray(restorer.network([pixels, np.ones((1, 133), "float32")])), expected["restorer"]) < 1e-4
    assert restorer.card.provenance == {"version": "1", "codec": "jpeg"}


@pytest.mark.parametrize("chunk", [16, None])
def test_a_work_folder_of_format_1_opens_and_is_redone(chunk, tmp_path):
    source, out = shutil.copy(V1 / "source.tif", tmp_path), tmp_path / "out.tif"
    os.utime(source, ns=(0, 0))
    shutil.copytree(V1 / "partial", journal.folder_for(out))
    report = geo.restore(source, out, model=V1 / "restorer.keras", chunk=chunk, resume=True)
    assert report.resumed == 0 and "were redone, because another version" in str(report)
    afresh = geo.restore(source, tmp_path / "afresh.tif", model=V1 / "restorer.keras", chunk=chunk)
    assert gap(read(out), read(afresh.destination)) == 0 and not journal.folder_for(out).exists()


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_a_work_folder_of_format_2_resumes(tmp_path):
    """Its source is only copied, so no model's revision bears on it."""
    source, out = tmp_path / "source.pgm", tmp_path / "out.tif"
    source.write_bytes(b"P5 32 32 255\n" + bytes(place * place % 251 for place in range(1024)))
    os.utime(source, ns=(0, 0))
    shutil.copytree(V2 / "partial", journal.folder_for(out))
    assert geo.restore(source, out, resume=True).resumed == 3
    assert gap(read(out), read(source)) == 0
