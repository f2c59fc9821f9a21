"""What a user may choose about a run."""

import math
import os
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from ..architecture import PRESETS, Architecture
from ..errors import ArgumentError

RECIPES = ("muon", "paper")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The options of `train`. What is left out is chosen for the network, the codec and the hardware.

    Attributes:
        arch: "tiny", "fast", "best", a paper network's code such as "RR" or "ARCNN", or an `Architecture`. By default
            that of `init`, or else "fast".
        init: What to fine-tune: a size for the codec's own, a pretrained model's name, or a .keras file.
        recipe: "muon", which made the pretrained models, or "paper", the paper's SGD schedule.
        downstream: A frozen network in whose features the result should also be near the clean image: "resnet18", a
            .safetensors file of its weights, or a .keras model that takes pixels from 0 to 255.
        downstream_weight: The weight of that feature loss.
        fine_weight: Its weight for JPEG of quality 75 or more, if `downstream_weight` is only for 50 or less.
        int8: Whether to tune `init` for int8, in which a CPU runs it over twice as fast. By default, if it already is.
        steps: The length of the run.
        minutes: A time budget to fit the schedule to. With `steps` too, the run ends at whichever comes first.
        batch: Patches in a step, over all devices together.
        patch: The side of a patch in pixels.
        rate: The highest learning rate.
        seed: Decides the first weights and every batch.
        block: For pairs, the period of the unknown codec's block grid, or a multiple of it; by default `init`'s, or 32.
        augment: False leaves only flips and transposes.
        precision: "bfloat16" for mixed precision, "float32", or "auto" for bfloat16 where the hardware has it.
        reuse: Patches cut from each prepared tile. Raise it if the encoder cannot keep up with a GPU.
        workers: Processes that prepare tiles; by default half the cores.
        checkpoint_seconds: The time between checkpoints, each with a validation.
    """

    arch: str | Architecture | None = None
    init: str | os.PathLike[str] | None = None
    recipe: str = "muon"
    downstream: str | os.PathLike[str] | None = None
    downstream_weight: float = 0.5
    fine_weight: float | None = None
    int8: bool | None = None
    steps: int | None = None
    minutes: float | None = None
    batch: int | None = None
    patch: int | None = None
    rate: float | None = None
    seed: int = 0
    block: int | None = None
    augment: bool = True
    precision: str = "auto"
    reuse: int = 16
    workers: int | None = None
    checkpoint_seconds: float = 60.0

    def __post_init__(self) -> None:
        _check_choice("recipe", self.recipe, RECIPES)
        _check_choice("precision", self.precision, ("auto", "float32", "bfloat16"))
        for name in ("steps", "batch", "patch", "block", "reuse", "workers", "seed"):
            value, least = getattr(self, name), int(name != "seed")
            if value is not None:
                if not (isinstance(value, Integral) and least <= int(value) < 2**31):
                    raise ArgumentError(f"{name} is a whole number from {least} up. Received: {name}={value!r}")
                object.__setattr__(self, name, int(value))
        for name in ("minutes", "rate", "downstream_weight", "fine_weight", "checkpoint_seconds"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise ArgumentError(f"{name} is a number above 0. Received: {name}={value!r}")
        self.architecture()

    def architecture(self) -> Architecture | None:
        """The network that `arch` names."""
        if not isinstance(self.arch, str):
            return self.arch
        try:
            return PRESETS.get(self.arch.lower()) or Architecture(self.arch.upper())
        except ArgumentError:
            raise ArgumentError(
                "An architecture is tiny, fast, best, ARCNN, or a paper network's code of one to four letters of "
                f"R, D and C, such as RR, RD or RRR. Received: {self.arch!r}"
            ) from None


def _check_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ArgumentError(f"{name} is one of {', '.join(choices)}. Received: {name}={value!r}")
