"""A codec that we do not have, known only through a model that was trained on pairs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from ..errors import ArgumentError
from .base import Codec, Pass, check_options


@dataclass(frozen=True)
class Unknown(Codec):
    """Hands every band to the model with its stored values. Its SPEC is "unknown"."""

    kind: ClassVar[str] = "unknown"
    known: ClassVar[bool] = False

    @classmethod
    def from_spec(cls, level: float | None, options: Mapping[str, str]) -> Self:
        check_options(cls.kind, options)
        if level is not None:
            raise ArgumentError(f"An unknown codec has no number. Received: {level:g}")
        return cls()

    def __str__(self) -> str:
        return self.kind

    @property
    def grid(self) -> int:
        return 1

    def degrade(self, pixels: np.ndarray) -> np.ndarray:
        raise ArgumentError("An unknown codec cannot be simulated. Use matched clean and degraded files.")

    def coarseness(self, dtype: np.dtype, measured: float | None = None) -> float:
        return 1.0

    def passes(self, bands: int, dtype: np.dtype) -> list[Pass]:
        return [Pass((band,)) for band in range(bands)]
