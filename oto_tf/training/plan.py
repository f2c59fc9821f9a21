"""Settling everything about a run from its settings, its data and the hardware, and building its model."""

import math
import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import loky
import numpy as np

from .. import __version__
from ..architecture import PRESETS, Architecture
from ..codecs import JPEG, Codec, Unknown
from ..codecs.jpeg import standard_tables
from ..errors import ArgumentError
from ..geometry import round_up
from ..networks import Network
from ..restorers import BlindRestorer, Jpeg2000Restorer, JpegRestorer, PairRestorer, Restorer, SpihtRestorer
from ..restorers.positions import POSITION_BANDS
from .augment import Augmentation
from .examples import Examples, examples_class
from .images import Image, Sampler
from .optimisers import Muon, PaperSGD, ScheduledOptimizer
from .settings import Settings

_TOLD: dict[str, Any] = {"jpeg": JpegRestorer, "jpeg2000": Jpeg2000Restorer, "spiht": SpihtRestorer}
_PAIR_FACTS = ("block", "level", "spread", "means")
_LARGE = 100_000
_PAPER_STEPS, _MUON_STEPS, _FINE_TUNING_STEPS = 120_000, 30_000, 5_000


@dataclass(frozen=True)
class Plan:
    """A run with nothing left to choose."""

    settings: Settings
    codec: Codec | None
    dtype: np.dtype
    architecture: Architecture
    examples: Examples
    batch: int
    rate: float
    steps: int | None
    workers: int
    bfloat16: bool
    pair_facts: dict[str, Any]

    @property
    def recipe(self) -> dict[str, Any]:
        """All that decides the weights, apart from the data and the length of the run."""
        settings = self.settings
        init = settings.init and os.path.basename(settings.init)  # noqa: PTH119 - it may be a name, not a path
        chosen = {name: getattr(settings, name) for name in ("seed", "augment", "reuse")}
        sizes = {"batch": self.batch, "patch": self.examples.patch, "rate": self.rate}
        return {"name": settings.recipe, "init": init, **sizes, **chosen}

    @property
    def identity(self) -> dict[str, Any]:
        """What a checkpoint must have been made with."""
        codec = {"codec": self.spec, "tables": getattr(self.codec, "tables", None), "block": self.examples.grid}
        return {**codec, "dtype": self.dtype.name, "architecture": asdict(self.architecture), **self.recipe}

    @property
    def spec(self) -> str:
        """The codec as a SPEC that can be parsed again. Custom JPEG tables count as the quality nearest to them."""
        if not isinstance(self.codec, JPEG) or self.codec.tables is None:
            return str(self.codec or Unknown())
        own = np.log(self.codec.tables[0]).mean()
        nearest = min(range(100, 0, -1), key=lambda quality: abs(np.log(standard_tables(quality)[0]).mean() - own))
        return str(JPEG(nearest, self.codec.mode))

    def provenance(self, sampler: Sampler) -> dict[str, Any]:
        facts: dict[str, Any] = {
            "version": __version__,
            "codec": self.spec,
            "dtype": self.dtype.name,
        }
        if self.codec is None:
            return facts | _scale(sampler) | self.pair_facts
        return facts | ({"block": self.codec.grid} if self.codec.kind == "spiht" else {})

    def build(self, name: str, provenance: dict[str, Any], *, bfloat16: bool) -> Restorer:
        network = Network(self.architecture, dtype="mixed_bfloat16" if bfloat16 else "float32")
        if self.codec is None:
            return PairRestorer(network, provenance=provenance, name=name)
        kind = _TOLD[self.codec.kind] if self.examples.told else BlindRestorer
        return kind(network, provenance=provenance, name=name)

    def optimizer(self) -> ScheduledOptimizer:
        return (PaperSGD if self.settings.recipe == "paper" else Muon)(self.rate)


def make_plan(
    settings: Settings, codec: Codec | None, images: Sequence[Image], init: Restorer | None, driver: Any
) -> Plan:
    design = settings.architecture() or (init.network.architecture if init else PRESETS["fast"])
    maker, told, paper = examples_class(codec, images[0].dtype), design.compact, settings.recipe == "paper"
    if codec is None:
        design = design.with_inputs(_common_bands(images), side_bands=POSITION_BANDS)
    elif told:
        restorer = _TOLD[codec.kind]
        side_bands = getattr(restorer, "side_bands", 0)
        design = design.with_inputs(maker.bands, conditions=restorer.conditions, side_bands=side_bands)
    else:
        design = replace(design, bands=1, side_bands=0, long_skip=design.code != "ARCNN")

    if codec is not None and settings.block:
        raise ArgumentError(f"block is for pairs. Put a codec's own in its SPEC, as in spiht,block={settings.block}.")
    # The weights of a model of pairs mean nothing without the block and the scale that they were trained with.
    inherits = isinstance(init, PairRestorer) and init.card.bands == design.bands
    pair_facts = {name: init.card.provenance[name] for name in _PAIR_FACTS} if init and inherits else {"block": 32}
    pair_facts["block"] = settings.block or pair_facts["block"]
    block = pair_facts["block"] if codec is None else 16 if isinstance(codec, JPEG) else codec.grid
    grid = math.lcm(block, design.alignment)
    room = max(min(image.shape[:2]) for image in images) // grid * grid
    usual = max(round_up(128 if driver.has_gpu and told else 64, grid), 3 * grid)
    patch = settings.patch or max(min(usual, room), 2 * grid)
    if patch % grid:
        raise ArgumentError(f"A patch is a whole number of blocks, so a multiple of {grid}. Received: patch={patch}")
    large = design.multiply_adds > _LARGE
    batch = settings.batch or round_up((32 if large else 64) if driver.has_gpu else 16, driver.replicas)
    if batch % driver.replicas:
        raise ArgumentError(f"The batch is shared evenly by {driver.replicas} devices. Received: batch={batch}")

    wavelets = codec is not None and not isinstance(codec, JPEG)
    augmentation = Augmentation(settings.augment and not paper, oversampled=0.15 if wavelets else 0.04)
    rate = 0.01 if paper else (0.001 if large else 0.0015) / (5 if init else 1)
    steps = _PAPER_STEPS if paper else _FINE_TUNING_STEPS if init else _MUON_STEPS
    return Plan(
        settings,
        codec,
        images[0].dtype,
        design,
        maker(codec, patch, grid, told, augmentation),
        batch,
        settings.rate or rate,
        settings.steps or (None if settings.minutes else steps),
        settings.workers or max(1, loky.cpu_count() // 2),
        driver.has_native_bfloat16() if settings.precision == "auto" else settings.precision == "bfloat16",
        pair_facts,
    )


def _common_bands(images: Sequence[Image]) -> int:
    for image in images:
        if image.shape[2] != images[0].shape[2]:
            raise ArgumentError(
                "A model of pairs takes all bands together, so every pair needs the same bands. Received: "
                f"{images[0].shape[2]} in {images[0].name}, and {image.shape[2]} in {image.name}"
            )
    return images[0].shape[2]


def _scale(sampler: Sampler) -> dict[str, Any]:
    """Each band's mean, and the size of a level: that at which the codec's error is as large as JPEG's usually is."""
    rng = np.random.default_rng(0)
    pairs = [np.array(sampler.draw(rng, sampler.patch, 1), "float64") for _ in range(64)]
    error = math.sqrt(np.mean([np.square(clean - degraded).mean() for clean, degraded in pairs]))
    if not error:
        raise ArgumentError("The degraded images are the same as the clean ones, so there is nothing to learn.")
    spread = float(np.mean([pair[1].std(axis=(0, 1)).mean() for pair in pairs]))
    return {"level": error / 4, "spread": max(spread, error), "means": np.mean(pairs, axis=(0, 1, 2, 3)).tolist()}
