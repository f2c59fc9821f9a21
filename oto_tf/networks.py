"""The one network builder. The paper's networks and the pretrained ones are settings of it."""

import itertools
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import keras

from .architecture import ARCNN_HEAD_KERNEL, ARCNN_LAYERS, Architecture
from .blocks.base import Tensor, register
from .blocks.conditioning import Conditioning, ModulatedConv2D
from .blocks.fusion import Fusion
from .blocks.reshaping import CropLike, DepthToSpace, PadToMultiple, SpaceToDepth
from .blocks.units import CnnUnit, DenseUnit, ResUnit
from .card import ModelCard


@register
class Network(keras.Model):
    """A functional Keras model that knows its architecture, halo and alignment.

    It takes (batch, height, width, bands) of any height and width, or a list of that and a condition vector if
    the architecture has conditions.

    Args:
        architecture: What to build.
        dtype: The dtype policy of its layers; by default Keras's global one.
    """

    def __init__(self, architecture: Architecture, *, dtype: Any = None, **kwargs: Any) -> None:
        policy = keras.dtype_policies.get(dtype)
        inputs, outputs = _Graph(architecture, policy).connect()
        kwargs.setdefault("name", "arcnn" if architecture.code == "ARCNN" else f"oto_{architecture.code.lower()}")
        super().__init__(inputs=inputs, outputs=outputs, **kwargs)
        self.architecture = architecture
        self.precision = policy.name

    @property
    def halo(self) -> int:
        """The margin, in pixels, with which an aligned chunk gives the whole image's result."""
        return self.architecture.halo

    @property
    def alignment(self) -> int:
        """Chunks must start on a multiple of this."""
        return self.architecture.alignment

    @property
    def alphas(self) -> list[float]:
        """The alpha of each fusion that has one, from the finest scale down."""
        fusions = (layer for layer in reversed(self.layers) if isinstance(layer, Fusion))
        return [fusion.alpha for fusion in fusions if fusion.alpha is not None]

    @property
    def alpha(self) -> float | None:
        """The alpha of the finest fusion; None if there is none."""
        return next(iter(self.alphas), None)

    @property
    def card(self) -> ModelCard:
        bands, cost = self.architecture.bands, self.architecture.multiply_adds
        return ModelCard(self.name, None, bands, self.halo, self.alignment, cost)

    def get_config(self) -> dict[str, Any]:
        config = {"name": self.name, "trainable": self.trainable, "dtype": self.precision}
        if frozen := [layer.name for layer in self.layers if layer.weights and not layer.trainable]:
            config["frozen"] = frozen
        return config | {"architecture": self.architecture.to_config(), "card": asdict(self.card)}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "Network":
        network = cls(Architecture(**config["architecture"]), dtype=config["dtype"], name=config["name"])
        network.trainable = config["trainable"]
        for layer in network.layers:
            layer.trainable = layer.name not in config.get("frozen", ())
        return network


def OTO(
    code: str = "RR",
    *,
    bands: int = 1,
    width: int = 64,
    fusion: str = "nonlinear",
    alpha: float = 1.0,
    learn_alpha: bool = True,
    **kwargs: Any,
) -> Network:
    """Builds an untrained One-Two-One network, as in the paper. It expects pixels from 0 to 1.

    Args:
        code: One to four letters that name each scale's sub-network, from the finest down: `R` for ResUnits,
            `D` for DenseUnits, `C` for CnnUnits. "R" is the normal scale alone, and "_R" the small scale alone.
        bands: Bands in and out.
        width: Channels of the feature maps.
        fusion: "nonlinear", "linear" or "sum".
        alpha: The first value of alpha. `model.alpha` reads it back.
        learn_alpha: Whether training changes alpha.
        **kwargs: `name` and `dtype`, as for any Keras model.

    Example:
        >>> model = OTO("RD", bands=3, width=8)
        >>> model(keras.ops.zeros((1, 15, 10, 3))).shape == (1, 15, 10, 3)
        True
    """
    return Network(Architecture(code, bands, width, fusion=fusion, alpha=alpha, learn_alpha=learn_alpha), **kwargs)


def ARCNN(*, bands: int = 1, **kwargs: Any) -> Network:
    """Builds an untrained ARCNN, the paper's baseline. It expects pixels from 0 to 1.

    Example:
        >>> ARCNN().halo
        9
    """
    return Network(Architecture("ARCNN", bands, long_skip=False), **kwargs)


class _Graph:
    """Connects the layers of one architecture."""

    def __init__(self, architecture: Architecture, policy: keras.DTypePolicy) -> None:
        self.architecture, self.policy = architecture, policy
        self.modulations: Iterator[Tensor] = itertools.repeat(None)

    def connect(self) -> tuple[Any, Tensor]:
        design = self.architecture
        inputs = pixels = keras.Input((None, None, design.bands + design.side_bands), name="pixels")
        if design.conditions:
            condition = keras.Input((design.conditions,), name="condition")
            inputs, self.modulations = [pixels, condition], self._modulations(condition)
        outputs = self._one_two_one(pixels) if design.scales else self._arcnn(pixels)
        if design.long_skip:
            # Half precision cannot hold a small correction added to a pixel.
            outputs = keras.layers.Add(dtype=self.policy.variable_dtype, name="restored")([pixels, outputs])
        return inputs, outputs

    def _modulations(self, condition: Tensor) -> Iterator[Tensor]:
        """One for the stem, then one for each ResUnit in the order of building."""
        design = self.architecture
        units = sum(depth for letter, depth in zip(design.scales, design.depths, strict=True) if letter == "R")
        widest = max(design.width, design.coarse_width)
        layer = Conditioning(1 + units + design.tail, widest, dtype=self.policy.variable_dtype, name="film")
        return iter(keras.ops.unstack(layer(condition), axis=1))

    def _arcnn(self, x: Tensor) -> Tensor:
        for index, (kernel, filters) in enumerate(ARCNN_LAYERS):
            x = CnnUnit(filters, kernel, dtype=self.policy, name=f"conv{index}")(x)
        return ModulatedConv2D(self.architecture.bands, ARCNN_HEAD_KERNEL, dtype=self.policy, name="head")(x)

    def _one_two_one(self, pixels: Tensor) -> Tensor:
        design, policy = self.architecture, self.policy
        x = PadToMultiple(design.alignment, dtype=policy, name="pad")(pixels)
        if design.compact:
            x = SpaceToDepth(design.cell, dtype=policy, name="to_cells")(x)
        x = ModulatedConv2D(design.width, dtype=policy, name="stem")(x, modulation=next(self.modulations))
        if not design.compact:
            x = keras.layers.ReLU(dtype=policy, name="stem_relu")(x)
        x = self._stack("R", design.tail, self._branch(x, 0), "tail")
        x = ModulatedConv2D(design.bands * design.cell**2, initial_scale=0.01, dtype=policy, name="head")(x)
        if design.compact:
            x = DepthToSpace(design.cell, dtype=policy, name="to_pixels")(x)
        return CropLike(dtype=policy, name="crop")([x, pixels])

    def _branch(self, x: Tensor, scale: int) -> Tensor:
        """This scale's sub-network, fused with all coarser ones."""
        design, policy = self.architecture, self.policy
        own = self._stack(design.scales[scale], design.depths[scale], x, f"scale{scale}")
        if scale + 1 == len(design.scales):
            return own
        pooled = keras.layers.MaxPooling2D(data_format="channels_last", dtype=policy, name=f"pool{scale}")(x)
        if design.width_at(scale + 1) != design.width_at(scale):
            pooled = ModulatedConv2D(design.width_at(scale + 1), 1, dtype=policy, name=f"widen{scale}")(pooled)
        coarse = self._branch(pooled, scale + 1)
        coarse = ModulatedConv2D(4 * design.width_at(scale), 1, dtype=policy, name=f"up{scale}")(coarse)
        coarse = DepthToSpace(dtype=policy, name=f"spread{scale}")(coarse)
        if not design.fuses(scale):
            return coarse
        settings = design.fusion, design.alpha, design.learn_alpha, design.fusion_kernel, design.compact
        fused = Fusion(*settings, dtype=policy, name=f"fusion{scale}")([own, coarse])
        return CnnUnit(dtype=policy, name=f"fused{scale}")(fused) if scale else fused

    def _stack(self, letter: str, depth: int, x: Tensor, prefix: str) -> Tensor:
        width = x.shape[-1]
        for index in range(depth):
            options = {"dtype": self.policy, "name": f"{prefix}_unit{index}"}
            if letter == "R":
                x = ResUnit(not self.architecture.compact, **options)(x, modulation=next(self.modulations))
            elif letter != "_":
                x = (DenseUnit if letter == "D" else CnnUnit)(**options)(x)
        if letter == "D":
            x = ModulatedConv2D(width, dtype=self.policy, name=f"{prefix}_narrow")(x)
        return x
