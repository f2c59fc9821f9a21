"""The settings of a network, and what follows from them without building it."""

import numbers
import re
from dataclasses import asdict, dataclass, replace
from typing import Any

from .errors import ArgumentError
from .geometry import round_up

FUSIONS = ("nonlinear", "linear", "sum")
DENSE_GROWTH = 8
ARCNN_LAYERS = ((9, 64), (7, 32), (1, 16))
ARCNN_HEAD_KERNEL = 5
_PAPER_DEPTHS = {"R": 3, "D": 5, "C": 6, "_": 0}


def check_fusion(fusion: str) -> None:
    if fusion not in FUSIONS:
        raise ArgumentError(f"A fusion is one of {', '.join(FUSIONS)}. Received: fusion={fusion!r}")


@dataclass(frozen=True)
class Architecture:
    """Everything that the network builder needs.

    Attributes:
        code: The sub-network of each scale, from the finest down, or "ARCNN". `_` leaves a scale out.
        bands: Bands in and out.
        width: Channels of the feature maps.
        depths: Units at each scale; by default the paper's number for each letter.
        tail: ResUnits after the last fusion.
        fusion: "nonlinear", "linear" or "sum".
        alpha: The first value of each fusion's alpha.
        learn_alpha: Whether training changes alpha.
        compact: The form of the pretrained networks: half resolution through space-to-depth, no batch
            normalisation, a linear stem, and 1x1 fusions with a skip around them.
        conditions: Length of a second input that scales and shifts channels, or 0 for none.
        side_bands: Input bands after the image's own that only inform the network.
        long_skip: Whether the input is added to the output. Without it the output is the correction alone.
        coarse_width: Channels at every scale but the finest, or 0 for `width`.
    """

    code: str = "RR"
    bands: int = 1
    width: int = 64
    depths: tuple[int, ...] = ()
    tail: int = 5
    fusion: str = "nonlinear"
    alpha: float = 1.0
    learn_alpha: bool = True
    compact: bool = False
    conditions: int = 0
    side_bands: int = 0
    long_skip: bool = True
    coarse_width: int = 0

    def __post_init__(self) -> None:
        if not isinstance(self.code, str) or not re.fullmatch(r"ARCNN|(?=.{1,4}$)_?[RDC]+", self.code):
            raise ArgumentError(
                "A network's code is one to four letters of R, D and C, from the finest scale down (R, RR, RD, DR, "
                "DD, RC, CR, CC, RRR, ...), with _ first to leave the normal scale out (_R), or ARCNN. "
                f"Received: code={self.code!r}"
            )
        check_fusion(self.fusion)
        for name in ("bands", "width"):
            if not isinstance(value := getattr(self, name), numbers.Integral) or int(value) < 1:
                raise ArgumentError(f"{name} is a whole number from 1 up. Received: {name}={value!r}")
            object.__setattr__(self, name, int(value))
        depths = tuple(self.depths) or tuple(_PAPER_DEPTHS[letter] for letter in self.scales)
        if len(depths) != len(self.scales):
            raise ArgumentError(f"{self.code} needs one depth for each letter. Received: depths={self.depths}")
        object.__setattr__(self, "depths", depths)

    @property
    def scales(self) -> str:
        """One letter for each scale; ARCNN has none."""
        return "" if self.code == "ARCNN" else self.code

    @property
    def cell(self) -> int:
        """The side, in pixels, of one position of the finest feature map."""
        return 2 if self.compact else 1

    @property
    def fusion_kernel(self) -> int:
        return 1 if self.compact else 3

    @property
    def alignment(self) -> int:
        """Chunks must start on a multiple of this, so that they are pooled as the whole image is."""
        return self.cell * 2 ** max(len(self.scales) - 1, 0)

    @property
    def halo(self) -> int:
        """The margin, in pixels, with which an aligned chunk gives the whole image's result."""
        if not self.scales:
            return sum(kernel // 2 for kernel, _ in ARCNN_LAYERS) + ARCNN_HEAD_KERNEL // 2
        head = stem = 1
        return round_up(self.cell * (self._reach(0, head + 2 * self.tail) + stem), self.alignment)

    @property
    def multiply_adds(self) -> int:
        """The cost of the convolutions for one pixel."""
        inputs = self.bands + self.side_bands
        if not self.scales:
            total = 0
            for kernel, outputs in (*ARCNN_LAYERS, (ARCNN_HEAD_KERNEL, self.bands)):
                total, inputs = total + kernel**2 * inputs * outputs, outputs
            return total
        inside = self._branch_cost(0) + self.tail * 18 * self.width**2
        return round(9 * self.width * (inputs + self.bands) + inside / self.cell**2)

    def width_at(self, scale: int) -> int:
        return (scale and self.coarse_width) or self.width

    def to_config(self) -> dict[str, Any]:
        """Its stored form, which names a coarse width only if there is one."""
        return {name: value for name, value in asdict(self).items() if value or name != "coarse_width"}

    def fuses(self, scale: int) -> bool:
        """Whether this scale has both a branch of its own and a coarser one."""
        return self.scales[scale] != "_" and scale + 1 < len(self.scales)

    def with_inputs(self, bands: int, *, conditions: int = 0, side_bands: int = 0) -> "Architecture":
        """The same network as a restorer uses it: with these inputs, and the correction alone as its output."""
        return replace(self, bands=bands, conditions=conditions, side_bands=side_bands, long_skip=False)

    def _reach(self, scale: int, margin: int) -> int:
        """The margin that a branch needs of its input to get `margin` positions around its output right."""
        if self.fuses(scale):
            margin += (scale > 0) + (self.fusion_kernel // 2 if self.fusion == "nonlinear" else 0)
        depth = self.depths[scale]
        own = margin + {"R": 2 * depth, "D": depth + 1, "C": depth, "_": 0}[self.scales[scale]]
        if scale + 1 == len(self.scales):
            return own
        return max(own, 2 * self._reach(scale + 1, (margin + 1) // 2))

    def _branch_cost(self, scale: int) -> float:
        width, depth, conv = self.width_at(scale), self.depths[scale], 9 * self.width_at(scale) ** 2
        dense = sum(9 * (width + DENSE_GROWTH * unit) * DENSE_GROWTH for unit in range(depth))
        dense += 9 * (width + DENSE_GROWTH * depth) * width
        cost: float = {"R": 2 * depth * conv, "D": dense, "C": depth * conv, "_": 0}[self.scales[scale]]
        if self.fuses(scale):
            cost += conv * (scale > 0) + 2 * (self.fusion_kernel * width) ** 2 * (self.fusion == "nonlinear")
        if scale + 1 < len(self.scales):
            coarse = self.width_at(scale + 1)
            cost += width * coarse + (self._branch_cost(scale + 1) + width * coarse * (coarse != width)) / 4
        return cost


PRESETS = {
    "tiny": Architecture("RR", bands=3, width=16, depths=(2, 2), tail=1, compact=True, coarse_width=32),
    "fast": Architecture("RR", bands=3, width=32, depths=(3, 2), tail=2, compact=True),
    "best": Architecture("RR", bands=3, width=96, depths=(6, 4), tail=6, compact=True),
}
