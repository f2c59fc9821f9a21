"""Settling everything about a run from its settings, its data and the hardware, and building its model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from .. import __version__
from ..architecture import PRESETS, Architecture
from ..backend import cpu_count
from ..card import Provenance
from ..codecs import JPEG, Codec, part_for
from ..errors import ArgumentError
from ..geometry import round_up
from ..int8.dataflow import Steps, has_int8_form
from ..networks import Network
from ..restorers import BlindRestorer, PairRestorer, Restorer
from .augment import Augmentation
from .drivers import Driver
from .examples.base import Examples
from .images import Image, Sampler
from .optimisers import Muon, PaperSGD, ScheduledOptimizer
from .settings import Settings

_LARGE = 100_000
_PAPER_STEPS, _MUON_STEPS, _FINE_TUNING_STEPS = 120_000, 30_000, 5_000


@dataclass(frozen=True)
class TrainingPlan:
    """A run with nothing left to choose."""

    settings: Settings
    restorer: type[Restorer]
    dtype: np.dtype
    architecture: Architecture
    examples: Examples
    batch: int
    rate: float
    steps: int | None
    workers: int
    bfloat16: bool
    int8: bool
    pair_facts: Provenance

    @property
    def recipe(self) -> dict[str, Any]:
        """All that decides the weights, apart from the data and the length of the run."""
        settings = self.settings
        init = settings.init and Path(settings.init).name
        chosen = {name: getattr(settings, name) for name in ("seed", "augment", "reuse")}
        sizes = {"batch": self.batch, "patch": self.examples.patch, "rate": self.rate}
        if settings.downstream:
            chosen |= {"downstream": Path(settings.downstream).name, "downstream_weight": settings.downstream_weight}
            chosen |= {"fine_weight": settings.fine_weight} if settings.fine_weight else {}
        return {"name": settings.recipe, "init": init, **sizes, **chosen}

    @property
    def identity(self) -> dict[str, Any]:
        """What a checkpoint must have been made with."""
        return {
            **self.examples.identity,
            "dtype": self.dtype.name,
            "architecture": self.architecture.to_config(),
            **({"int8": True} if self.int8 else {}),
            **self.recipe,
        }

    def provenance(self, sampler: Sampler) -> Provenance:
        facts: Provenance = {"version": __version__, "dtype": self.dtype.name}
        return facts | self.examples.provenance | (_scale(sampler) | self.pair_facts if self.pair_facts else {})

    def build(self, name: str, provenance: Provenance, int8_steps: Steps | None, *, bfloat16: bool) -> Restorer:
        network = Network(self.architecture, dtype="mixed_bfloat16" if bfloat16 else "float32")
        return self.restorer(network, provenance=provenance, int8_steps=int8_steps, name=name)

    def optimizer(self) -> ScheduledOptimizer:
        return (PaperSGD if self.settings.recipe == "paper" else Muon)(self.rate)


def make_plan(
    settings: Settings, codec: Codec, images: Sequence[Image], init: Restorer | None, driver: Driver
) -> TrainingPlan:
    design = settings.architecture() or (init.network.architecture if init else PRESETS["fast"])
    maker: type[Examples] = part_for(codec.kind, "oto_tf.training.examples", "Examples")
    conditioned, paper = design.compact, settings.recipe == "paper"
    for image in images:
        maker.check(codec, image.dtype)
        # A conditioned network sees every depth on the 8-bit scale.
        if image.dtype != images[0].dtype and (image.paired or not conditioned):
            first, other = (f"{each.name} is {each.dtype}" for each in (images[0], image))
            raise ArgumentError(f"All training images must be of one kind. Received: {first}, and {other}")
    pair_facts: Provenance = {}
    restorer: type[Restorer]
    if images[0].paired:
        restorer, design = PairRestorer, design.with_inputs(_common_bands(images), side_bands=PairRestorer.side_bands)
        pair_facts = _inherited(init, design.bands) | ({"block": settings.block} if settings.block else {})
    elif settings.block:
        raise ArgumentError(f"block is for pairs. Put a codec's own in its SPEC, as in spiht,block={settings.block}.")
    elif conditioned:
        restorer = part_for(codec.kind, "oto_tf.restorers", "Restorer")
        design = design.with_inputs(maker.bands, conditions=restorer.conditions, side_bands=restorer.side_bands)
    else:
        restorer, design = BlindRestorer, replace(design, bands=1, side_bands=0, long_skip=design.code != "ARCNN")

    tunable = init is not None and init.network.architecture == design and has_int8_form(design)
    if settings.int8 and not tunable:
        raise ArgumentError("int8 tunes a tiny, fast or best model that was trained for this codec. Give it as init.")
    int8 = bool(tunable and init and init.int8_steps) if settings.int8 is None else settings.int8
    if settings.downstream and images[0].paired and (images[0].dtype != np.uint8 or design.bands not in (1, 3)):
        raise ArgumentError("A downstream network takes 8-bit pairs of 1 or 3 bands.")
    if settings.fine_weight and not (settings.downstream and isinstance(codec, JPEG)):
        raise ArgumentError(f"fine_weight is for JPEG with a downstream network. Received: fine_weight with {codec}")

    block = pair_facts.get("block") or maker.block(codec)
    grid = math.lcm(block, design.alignment)
    room = max(min(image.shape[:2]) for image in images) // grid * grid
    usual = max(round_up(128 if driver.has_gpu and conditioned else 96 if settings.downstream else 64, grid), 3 * grid)
    patch = settings.patch or max(min(usual, room), 2 * grid)
    if patch % grid:
        raise ArgumentError(f"A patch is a whole number of blocks, so a multiple of {grid}. Received: patch={patch}")
    large = design.multiply_adds > _LARGE
    batch = settings.batch or round_up((32 if large else 64) if driver.has_gpu else 16, driver.replicas)
    if batch % driver.replicas:
        raise ArgumentError(f"The batch is shared evenly by {driver.replicas} devices. Received: batch={batch}")

    augmentation = Augmentation(settings.augment and not paper, maker.oversampled)
    rate = 0.01 if paper else (0.001 if large else 0.0015) / (5 if init else 1)
    steps = _PAPER_STEPS if paper else _FINE_TUNING_STEPS if init else _MUON_STEPS
    return TrainingPlan(
        settings,
        restorer,
        images[0].dtype,
        design,
        maker(codec, patch, grid, conditioned, augmentation),
        batch,
        settings.rate or rate,
        settings.steps or (None if settings.minutes else steps),
        settings.workers or max(1, cpu_count() // 2),
        driver.has_native_bfloat16() if settings.precision == "auto" else settings.precision == "bfloat16",
        int8,
        pair_facts,
    )


def _inherited(init: Restorer | None, bands: int) -> Provenance:
    """The weights of a model of pairs mean nothing without the block and the scale that they were trained with."""
    if not isinstance(init, PairRestorer) or init.card.bands != bands:
        return {"block": 32}
    facts = init.provenance
    return {"block": facts["block"], "level": facts["level"], "spread": facts["spread"], "means": facts["means"]}


def _common_bands(images: Sequence[Image]) -> int:
    for image in images:
        if image.shape[2] != images[0].shape[2]:
            raise ArgumentError(
                "A model of pairs takes all bands together, so every pair needs the same bands. Received: "
                f"{images[0].shape[2]} in {images[0].name}, and {image.shape[2]} in {image.name}"
            )
    return images[0].shape[2]


def _scale(sampler: Sampler) -> Provenance:
    """Each band's mean, and the size of a level: that at which the codec's error is as large as JPEG's usually is."""
    rng = np.random.default_rng(0)
    pairs = [np.array(sampler.draw(rng, sampler.patch, 1), "float64") for _ in range(64)]
    error = math.sqrt(np.mean([np.square(clean - degraded).mean() for clean, degraded in pairs]))
    if not error:
        raise ArgumentError("The degraded images are the same as the clean ones, so there is nothing to learn.")
    spread = float(np.mean([pair[1].std(axis=(0, 1)).mean() for pair in pairs]))
    return {"level": error / 4, "spread": max(spread, error), "means": np.mean(pairs, axis=(0, 1, 2, 3)).tolist()}
