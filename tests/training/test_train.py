"""`oto train`, and what restoring does with its models."""

import csv
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from scenes import YCBCR, read, scene, write
from training_setups import QUICK, TINY, run

import oto_tf
from oto_tf import geo, metrics
from oto_tf.card import ModelCard
from oto_tf.codecs import JPEG, JPEG2000, SPIHT, Unknown
from oto_tf.inference.applicability import why_inapplicable
from oto_tf.training import Settings

UINT8 = np.dtype("uint8")


@pytest.fixture
def clean(tmp_path):
    (tmp_path / "in").mkdir()
    return write(tmp_path / "in/a.tif", scene(256, 160)).parent


def test_a_fine_tuned_model_is_all_that_restoring_needs(oto, clean, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    write(clean / "damaged.tif", scene(), **YCBCR)
    write(clean / "resaved.png", JPEG(60).degrade(scene()), driver="PNG")
    model, options = tmp_path / "my model.keras", ["--steps", 3, "--batch", 2, "--tensorboard", tmp_path / "board"]
    status, out, err = oto("train", clean, model, "--codec", "jpeg:75", "--init", "fast", *options)
    assert (status, out) == (0, "")
    assert (
        "2 of the 3 clean images" in err
        and "damaged.tif (stored as JPEG), resaved.png (once JPEG of quality 60)" in err
    )
    card = oto_tf.load(model).card
    assert (card.kind, card.halo, card.provenance["codec"]) == ("jpeg", 32, "jpeg:75,mode=420")
    assert card.provenance["recipe"].items() >= {"init": "fast", "steps": 3, "name": "muon"}.items()
    rows = list(csv.DictReader((tmp_path / "my model.keras.csv").read_text().splitlines()))
    before, after = map(float, re.findall(r"(?:Before training|After): (\S+) dB", err))
    assert float(rows[-1]["gain"]) == pytest.approx(after, abs=0.006)
    assert card.provenance["gain"] == pytest.approx(before if "starting weights are kept" in err else after, abs=0.006)
    assert EventAccumulator(str(tmp_path / "board")).Reload().Scalars("loss")[-1].step == 3

    assert oto("restore", clean / "damaged.tif", tmp_path / "out.tif", "--model", model).status == 0
    before, after = (metrics.psnr(scene(), read(path)) for path in (clean / "damaged.tif", tmp_path / "out.tif"))
    assert after > before + 0.5
    assert "exists" in oto("train", clean, model, "--codec", "jpeg").err


def test_pairs_teach_a_codec_that_is_not_here(oto, tmp_path):
    truth = scene(256, 160, 4).astype("uint16") * 40 + 900
    striped = truth + (np.arange(160) % 32 < 2)[:, None].astype("uint16") * 600
    for name, pixels in (("clean", truth), ("degraded", striped)):
        (tmp_path / name).mkdir()
        write(tmp_path / name / "a.tif", pixels)
    model = tmp_path / "sensor.keras"
    geo.train(tmp_path, model, arch=TINY, steps=120, rate=0.01, **QUICK | {"patch": 64})
    assert oto("restore", tmp_path / "degraded/a.tif", tmp_path / "out.tif", "--model", model).status == 0
    assert metrics.psnr(truth, read(tmp_path / "out.tif")) > metrics.psnr(truth, striped) + 6

    other = write(tmp_path / "other.tif", scene())
    assert "trained on 4 of uint16" in oto("restore", other, tmp_path / "same.tif", "--model", model).err
    np.testing.assert_array_equal(read(tmp_path / "same.tif"), scene())


def test_a_model_of_pairs_is_applied_to_a_lossy_format_that_has_no_model_here(tmp_path):
    source = write(tmp_path / "webp.tif", scene(), compress="webp")
    model = oto_tf.train([(scene(), read(source))], tmp_path / "m.keras", arch=TINY, steps=1, rate=1e-6, **QUICK)
    assert not geo.restore(source, tmp_path / "left.tif").restored
    assert geo.restore(source, tmp_path / "out.tif", model=model).restored


@pytest.mark.parametrize("spec, codec", [("spiht:16,block=16", SPIHT(16, 16)), ("jpeg2000", JPEG2000(30))])
def test_a_network_that_is_told_starts_from_changing_almost_nothing(spec, codec, tmp_path):
    model = oto_tf.train([scene(256, 160)], tmp_path / "m.keras", spec, arch=TINY, steps=2, rate=1e-4, **QUICK)
    assert (model.card.kind, model.alignment) == (codec.kind, codec.grid)
    decoded = codec.degrade(scene())
    assert metrics.psnr(decoded, oto_tf.restore(decoded, codec, tmp_path / "m.keras")) > 45


def test_a_model_that_lost_on_its_held_out_imagery_is_not_applied(tmp_path):
    messages, decoded = [], JPEG2000(30).degrade(scene())
    oto_tf.train([scene(256)], tmp_path / "m.keras", "jpeg2000:30", arch="ARCNN", steps=1, log=messages.append, **QUICK)
    assert "That is a loss" in messages[-1]
    with pytest.warns(UserWarning, match="on its own held-out imagery"):
        np.testing.assert_array_equal(oto_tf.restore(decoded, "jpeg2000", tmp_path / "m.keras"), decoded)


def test_a_time_budget_ends_the_run_with_the_rate_near_zero(tmp_path):
    reports = []
    oto_tf.train([scene()], tmp_path / "m.keras", "jpeg", arch=TINY, minutes=0.05, progress=reports.append, **QUICK)
    assert reports[-1].fraction == 1
    assert len(reports) == 1 or reports[-1].rate < 0.0015 * 4 / reports[-1].step


def test_a_loss_that_is_not_finite_stops_the_run(tmp_path):
    with pytest.raises(oto_tf.OtoError, match="no longer finite"):
        oto_tf.train([scene()], tmp_path / "m.keras", "jpeg", arch=TINY, steps=20, rate=1e30, **QUICK)
    assert [path.name for path in tmp_path.iterdir()] == ["m.keras.csv"]


@pytest.mark.parametrize("code", ["fast", "best", "RR", "rd", "DR", "DD", "RC", "CR", "CC", "RRR", "R", "_R", "ARCNN"])
def test_every_paper_network_is_an_architecture(code):
    assert Settings(arch=code).architecture().code == ("RR" if code in ("fast", "best") else code.upper())


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ("m.keras", "Give a codec"),
        ("m.h5 --codec jpeg", "ends in .keras"),
        ("missing/m.keras --codec jpeg", "folder that exists"),
        ("m.keras --codec webp", "A codec is one of"),
        ("m.keras --codec jpeg --arch huge", "An architecture is"),
        ("m.keras --codec jpeg --minutes nan", "minutes is a number above 0"),
        ("m.keras --codec jpeg --steps 0", "steps is a whole number"),
        ("m.keras --codec jpeg --patch 40", "multiple of 16"),
        ("m.keras --codec jpeg --patch 512", "at least 512 px"),
        ("m.keras --codec jpeg --init nothing", "A model is one of"),
        ("m.keras --codec jpeg,bits=12", "8-bit imagery"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(oto, clean, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    status, _, err = oto("train", clean, *arguments.split())
    assert status == 1 and cause in err and err.count("\n") == 1
    assert list(tmp_path.iterdir()) == [clean]


@pytest.mark.parametrize(
    "name, pixels, cause",
    [("b.tif", scene(), "without a match"), ("a.tif", scene(100), "one size"), ("a.tif", scene(), "nothing to learn")],
)
def test_pairs_that_do_not_match_are_refused(oto, tmp_path, name, pixels, cause):
    for path, content in ((tmp_path / "clean/a.tif", scene()), (tmp_path / "degraded" / name, pixels)):
        path.parent.mkdir()
        write(path, content)
    assert cause in oto("train", tmp_path, tmp_path / "m.keras").err


@pytest.mark.parametrize(
    "trained, codec, reason",
    [
        ("jpeg:30", JPEG(30, "grey"), None),
        ("jpeg:30", JPEG(10), None),
        ("jpeg:30", JPEG(75), "compressed less"),
        ("jpeg", JPEG(95), "compressed less"),
        ("jpeg:30", SPIHT(16), "was trained on jpeg:30"),
        ("spiht:16", SPIHT(16), None),
        ("spiht:16", SPIHT(4), "compressed less"),
        ("spiht:16", SPIHT(16, 64), "block=32"),
        ("unknown", Unknown(), None),
        ("unknown", JPEG(30), "trained on pairs"),
    ],
)
def test_a_blind_model_is_kept_from_what_it_has_not_seen(trained, codec, reason):
    card = ModelCard("mine", None, 1, 32, 2, 1, {"codec": trained, "dtype": "uint8", "gain": 1.0})
    found = why_inapplicable(card, codec, 1, UINT8)
    assert found is None if reason is None else reason in found
    assert "lost 0.40 dB" in why_inapplicable(
        replace(card, provenance=card.provenance | {"gain": -0.4}), codec, 1, UINT8
    )


def test_a_checkpoint_of_format_1_still_resumes(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "stored/v1/unfinished.keras.checkpoint", tmp_path)
    with np.load(tmp_path / "unfinished.keras.checkpoint") as stored:
        first_weight = stored["arr_0"]
    messages = []
    model = run(tmp_path / "unfinished.keras", arch=TINY, recipe="muon", steps=3, resume=True, log=messages.append)
    assert "Resuming at step 2 of a run of 3 steps." in messages
    assert 0 < np.abs(model.get_weights()[0] - first_weight).max() < 0.005
