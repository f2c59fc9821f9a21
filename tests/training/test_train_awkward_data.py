"""Training on awkward data, and restoring with what it made."""

import keras
import numpy as np
import psutil
import pytest
import rasterio.shutil
from scenes import gap, scene, write
from training_setups import QUICK

import oto_tf
from oto_tf import geo
from oto_tf.codecs import JPEG
from oto_tf.codecs.jpeg_tables import standard_tables
from oto_tf.geometry import Box
from oto_tf.training.images import ArrayImage, Part, Sampler

BRIEF = QUICK | {"steps": np.int64(2)}


def test_pairs_of_reflectances_restore_beside_a_mask_and_fine_tune(tmp_path):
    clean = scene(192, 96).astype("float32") / 1000 + 0.5
    pair = clean, clean + np.float32(0.01) * (np.arange(96) % 24 < 2)[:, None]
    options = BRIEF | {"patch": 48}
    model = oto_tf.train([pair], tmp_path / "a.keras", **options, block=24)
    head = model.network.get_layer("head")
    head.kernel.assign(head.kernel * 10)
    valid = np.arange(96) > 40 + np.zeros((192, 1))
    whole, masked = (oto_tf.restore(pair[1], "unknown", model, valid=each) for each in (None, valid))
    assert 0 < gap(masked, pair[1]) < 3 * gap(whole, pair[1])

    other = tuple(3 * image for image in pair)
    tuned = oto_tf.train([other], tmp_path / "b.keras", **options, init=tmp_path / "a.keras")
    assert all(tuned.card.provenance[name] == model.card.provenance[name] for name in ("block", "level", "means"))


def test_custom_tables_and_a_held_out_strip_with_no_data(tmp_path):
    pixels, said = np.ma.array(scene(256, 96), mask=False), []
    pixels[200:] = np.ma.masked
    codec = JPEG(tables=np.array(standard_tables(40))[:, ::-1])
    facts = oto_tf.train([pixels], tmp_path / "a.keras", codec, **BRIEF, log=said.append).card.provenance
    assert (facts["codec"], facts["gain_measured_on"]) == ("jpeg:40,mode=420", "training")
    assert facts["gain"] is not None and "on the training imagery" in said[-1]


def test_sparse_imagery_does_not_end_a_run(monkeypatch):
    pixels = np.ma.array(scene(256, 256), mask=True)
    pixels[:24, :24] = scene(24, 24)
    sampler, rng = Sampler([Part(ArrayImage(pixels, "sparse"), Box(0, 0, 256, 256))], 16), np.random.default_rng(0)
    sampler.draw(rng, 16, 8)
    monkeypatch.setattr("oto_tf.training.images._TRIES", 1)
    assert sampler.draw(rng, 16, 8).clean.shape == (16, 16, 3)


def test_a_vrt_of_listed_files_is_left_out_and_workers_are_counted(tmp_path):
    (folder := tmp_path / "in").mkdir()
    rasterio.shutil.copy(write(folder / "a.tif", scene(256, 96), nodata=0), folder / "all.vrt", driver="VRT")
    said, counts, before = [], [], set(psutil.Process().children())

    def count(_):
        counts.append(sum("popen_loky" in " ".join(p.cmdline()) for p in set(psutil.Process().children()) - before))

    geo.train(folder, tmp_path / "a.keras", "jpeg", **BRIEF | {"workers": 2}, log=said.append, progress=count)
    assert said[0].startswith("all.vrt is left out") and max(counts) == 2


def test_mistakes_get_one_line(tmp_path):
    keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]).save(plain := tmp_path / "plain.keras")
    for options, said in [
        ({"init": plain}, "not made by oto_tf"),
        ({"tensorboard": plain}, "in a folder"),
        ({"block": 64}, "spiht,block=64"),
    ]:
        with pytest.raises(oto_tf.OtoError, match=said):
            oto_tf.train([scene()], tmp_path / "a.keras", "spiht", **BRIEF | options)
