"""One training run, from its first batch to its saved model."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import keras
import numpy as np

from ..card import Provenance
from ..codecs import JPEG, Codec
from ..errors import ArgumentError, OtoError
from ..files import write_atomically
from ..inference.applicability import HARMFUL_GAIN
from ..inference.models import SIZES, choose, resolve
from ..int8.dataflow import Steps
from ..int8.simulation import calibrate
from ..int8.tuned import weights_digest
from ..restorers import Restorer
from ..saving import as_restorer, load, to_bytes
from ..weights import locate
from .batches import Batch, Batches, validation_batch
from .downstream import load_features
from .drivers import Driver
from .images import Image, NothingToDraw, Sampler, split
from .objective import Objective, degraded
from .plan import make_plan
from .records import Progress, Records
from .schedule import Interval, next_interval
from .settings import Settings
from .transfer import carry_over

_VALIDATION_PATCHES, _VALIDATION_BATCH = 96, 16
_CALIBRATION_PATCHES = 256


class Validation(NamedTuple):
    """The means over the held-out patches of what `Objective` reports."""

    gain: float
    score: float

    def __str__(self) -> str:
        return f"{self.gain:+.2f} dB" + f", or {self.score:+.2f} with the features" * (self.score != self.gain)


def _starting_point(init: str | os.PathLike[str], codec: Codec) -> Restorer:
    """A size is the codec's pretrained model, or JPEG's for pairs."""
    path = locate(choose(init, codec if codec.known else JPEG()).card.name if init in SIZES else init, *SIZES)
    resolve(path)  # Refuses a model that is not one of ours.
    return as_restorer(load(path))


class Run:
    """A model, its optimiser and its data, on a driver's devices."""

    def __init__(
        self,
        images: Sequence[Image],
        codec: Codec,
        settings: Settings,
        driver: Driver,
        records: Records,
        log: Callable[[str], None],
    ) -> None:
        self.began, self.step = time.monotonic(), 0
        self.driver, self.records, self.log = driver, records, log
        init = None if settings.init is None else _starting_point(settings.init, codec)
        self.plan = plan = make_plan(settings, codec, images, init, driver)
        kept, held = split(images, plan.examples.patch, plan.examples.grid)
        sampler = Sampler(kept, plan.examples.patch)
        self.batches = Batches(sampler, plan.examples, plan.batch, settings.seed, settings.reuse, plan.workers)
        self.provenance = plan.provenance(sampler)
        self.identity = plan.identity | {"samples": sum(part.box.area * part.image.shape[2] for part in kept)}
        self.held_out = self._validation(Sampler(held, plan.examples.patch)) if held and driver.is_chief else None
        self.measured_on = "held-out"
        if self.held_out is None and driver.is_chief:
            # Without any figure, nothing would stop a harmful model from being applied.
            self.held_out, self.measured_on, held = self._validation(sampler), "training", []

        self.int8_steps = init.int8_steps or self._calibrate(init, sampler) if init and plan.int8 else None
        keras.utils.set_random_seed(settings.seed)
        with driver.scope():
            dtype = "bfloat16" if plan.bfloat16 else "float32"
            features = load_features(settings.downstream, plan.examples.patch, dtype) if settings.downstream else None
            self.restorer = plan.build("trainee", self.provenance, self.int8_steps, bfloat16=plan.bfloat16)
            weights = settings.downstream_weight, settings.fine_weight or settings.downstream_weight
            self.objective = Objective(self.restorer, settings.recipe != "paper", features, weights)
            self.optimizer = plan.optimizer()
            self.optimizer.build(self.objective.trainable_weights)
        copied = 1.0 if init is None else carry_over(init.network, self.restorer.network)
        if copied < 0.5:
            raise ArgumentError(f"{settings.init} is another network than {settings.arch}. Leave out one of the two.")
        if copied < 1:
            log(f"{settings.init} has other inputs, so {1 - copied:.0%} of the weights start afresh.")
        driver.attach(self.objective, self.optimizer)
        self.first_weights = self.restorer.get_weights()
        self.before = self._validate() if init and copied == 1 else None

        megapixels = [sum(part.box.area for part in parts) / 1e6 for parts in (kept, held)]
        log(
            f"Training on {megapixels[0]:.3g} Mpx with {megapixels[1]:.3g} Mpx held out: {plan.batch} patches of "
            f"{plan.examples.patch} px a step, in {'bfloat16' if plan.bfloat16 else 'float32'}, on "
            f"{driver.replicas} {'GPU' if driver.has_gpu else 'CPU'}{'s' * (driver.replicas > 1)}."
        )
        if small := sum(min(image.shape[:2]) < plan.examples.patch for image in images):
            log(f"{small} of the {len(images)} images are smaller than a patch, and are left out.")
        if self.measured_on == "training":
            log("There is too little imagery to hold any out, so gains are measured on the training imagery.")

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.began

    def resume(self) -> None:
        """Carries on from the chief's checkpoint, if it has one."""
        step, seconds, state = 0, 0.0, self._state()
        if self.driver.is_chief and self.records.checkpoint.exists():
            step, seconds, state = self.records.load_checkpoint(self.identity)
        flat = self.driver.from_chief(np.concatenate([[step, seconds], *(np.ravel(value) for value in state)]))
        self.step, self.began = int(flat[0]), self.began - flat[1]
        values = np.split(flat[2:], np.cumsum([value.size for value in state])[:-1])
        for variable, value in zip(self._variables(), values, strict=True):
            variable.assign(value.reshape(variable.shape).astype(variable.dtype))
        lengths = (
            f"{n:g} {unit}" for n, unit in ((self.plan.steps, "steps"), (self.plan.settings.minutes, "minutes")) if n
        )
        resuming = f"Resuming at step {self.step} of a run of {' or '.join(lengths)}."
        self.log(resuming if self.step else "There is no checkpoint, so this is a new run.")

    def train(self, report: Callable[[Progress], None]) -> Restorer:
        """Runs to the end, and returns the model, which the chief has saved."""
        chief, slots = self.driver.is_chief, self.driver.slots(self.plan.batch)
        if chief:
            self.records.start_logs(self.step)
        after, due = None, self.seconds + self.plan.settings.checkpoint_seconds
        with closing(self.batches.stream(self.step, slots)) as batches, closing(self.records):
            for progress in self._intervals(batches):
                if chief and (progress.fraction == 1 or self.seconds >= due):
                    self.records.save_checkpoint(self.identity, progress, self._check_finite(self._state()))
                    after = self._validate()
                    progress = progress._replace(gain=after and after.gain)
                    due = self.seconds + self.plan.settings.checkpoint_seconds
                if chief:
                    self.records.append(progress)
                    report(progress)
        return self._finish(after or self._validate())

    def _intervals(self, batches: Iterator[Batch]) -> Iterator[Progress]:
        interval, first = self._next_interval(None), True
        while interval.steps:
            started = time.monotonic()
            self.optimizer.set_schedule(interval.start, interval.per_step)
            loss = self.driver.run(batches, interval.steps)
            self.step += interval.steps
            self._check_finite([np.array(loss)])
            fraction = min(interval.start + interval.per_step * self.step, 1.0)
            rate = float(self.optimizer.rate(*np.array([self.step, fraction], "float32")))
            # The first step's time is all compilation.
            interval = self._next_interval(None if first else interval.steps / (time.monotonic() - started))
            first = False
            yield Progress(self.step, self.seconds, fraction if interval.steps else 1.0, loss, rate)

    def _check_finite(self, values: list[np.ndarray]) -> list[np.ndarray]:
        if not all(np.isfinite(value).all() for value in values):
            raise OtoError(
                f"The loss was no longer finite by step {self.step}, so training stopped and saved no model. "
                "Try a lower --rate, or --precision float32."
            )
        return values

    def _next_interval(self, speed: float | None) -> Interval:
        """The chief's clock decides, so that all workers take the same steps at the same rates."""
        minutes = self.plan.settings.minutes
        own = next_interval(self.step, self.seconds, speed, self.plan.steps, minutes and 60 * minutes)
        steps, start, per_step = self.driver.from_chief(np.array(own, "float64")).tolist()
        return Interval(int(steps), start, per_step)

    def _finish(self, after: Validation | None) -> Restorer:
        plan, out, before = self.plan, self.records.out, self.before
        no_better = bool(before and after and after.score <= before.score)
        no_better = bool(self.driver.from_chief(np.array([float(no_better)]))[0])
        kept = before if no_better else after
        gain = kept.gain if kept else None
        run = {"steps": self.step, "minutes": round(self.seconds / 60, 2), "bfloat16": plan.bfloat16}
        facts: Provenance = {"recipe": plan.recipe | run, "gain": gain and round(gain, 3)}
        facts["gain_measured_on"] = self.measured_on
        if plan.int8:
            facts["int8"] = True
        if self.held_out is not None and "gap" in self.held_out and not plan.examples.conditioned:
            facts["gap"] = round(float(np.quantile(self.held_out["gap"], 0.25)), 2)
        # A name is also a TensorFlow scope, which takes few characters.
        name = "".join(c if c.isascii() and c.isalnum() else "-" for c in out.stem).strip("-") or "model"
        model = plan.build(name, self.provenance | facts, self.int8_steps, bfloat16=False)
        model.set_weights(self.first_weights if no_better else self.restorer.get_weights())
        if plan.int8:
            model.provenance["int8_weights"] = weights_digest(to_bytes(model))
        if self.driver.is_chief:
            write_atomically(out, to_bytes(model))
            self.records.checkpoint.unlink(missing_ok=True)
            measured = "" if gain is None else f" It gains {gain:+.2f} dB on the {self.measured_on} imagery."
            if before and after:
                verdict = " That is no better, so the starting weights are kept." * no_better
                self.log(f"Before training: {before}. After: {after}.{verdict}")
            self.log(f"Saved {out} after {self.step} step{'s' * (self.step != 1)}.{measured}")
            if gain is not None and gain < HARMFUL_GAIN:
                self.log("That is a loss, so restoring with it leaves images untouched. Train it for longer.")
        return model

    def _validation(self, sampler: Sampler) -> Batch | None:
        try:
            return validation_batch(sampler, replace(self.plan.examples, augmentation=None), _VALIDATION_PATCHES)
        except NothingToDraw:
            return None

    def _validate(self) -> Validation | None:
        if self.held_out is None:
            return None
        return Validation(*np.vstack([self.driver.gains(part) for part in _parts(self.held_out)]).mean(0).tolist())

    def _calibrate(self, init: Restorer, sampler: Sampler) -> Steps:
        """On the same training patches in every worker, and in a resumed run."""
        patches = validation_batch(sampler, self.plan.examples, _CALIBRATION_PATCHES)
        parts = (keras.tree.map_structure(keras.ops.convert_to_tensor, part) for part in _parts(patches))
        return calibrate(init.network, (init.network_inputs(degraded(part), part) for part in parts))

    def _variables(self) -> list[keras.Variable]:
        return [*self.restorer.weights, *self.optimizer.variables]

    def _state(self) -> list[np.ndarray]:
        return [np.asarray(variable.numpy()) for variable in self._variables()]


def _parts(batch: Batch) -> Iterator[Batch]:
    for start in range(0, len(batch["clean"]), _VALIDATION_BATCH):
        yield {name: values[start : start + _VALIDATION_BATCH] for name, values in batch.items()}
