"""The core of the restoring function, which every codec fills in."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any, ClassVar, NamedTuple

import keras
from keras import ops

from ..blocks.base import Tensor
from ..blocks.reshaping import crop_like, pad_to_multiple
from ..card import ModelCard, Provenance
from ..errors import ArgumentError
from ..geometry import round_up
from ..int8.dataflow import Steps
from ..networks import Network
from .guards import weigh_blocks


class Given(NamedTuple):
    """A restorer's float32 pixels and parameters, and the planes that it made of them for its network."""

    pixels: Tensor
    parameters: Mapping[str, Tensor]
    planes: Tensor


class Restorer(keras.Model):
    """Takes a dict of `pixels` and the codec's parameters, and returns restored float32 pixels.

    `pixels` is (batch, height, width, 1 or 3) on the 8-bit scale, of any height and width, with the block grid at
    the origin. Each parameter has one value a sample. With `training=True` nothing limits the network's estimate.
    Only the network and `block_shares` look beyond an aligned row of blocks, so an engine may run the rest in strips.

    Args:
        network: The network.
        guards: Whether the correction is held back where it is known to do harm.
        provenance: How the weights were made; see `ModelCard`.
        int8_steps: If the network was tuned for int8, the steps of its feature maps. Keras still runs it in float.
    """

    kind: ClassVar[str | None] = None
    """The codec whose passes feed this restorer; None if it needs only pixels."""
    parameters: ClassVar[Mapping[str, tuple[tuple[int, ...], str]]] = {}
    """The shape, without the batch, and the dtype of each input other than `pixels`."""
    conditions: ClassVar[int] = 0
    """The length of the network's condition vector."""
    side_bands: ClassVar[int] = 0
    """The bands that it adds to the network's input."""
    grid: ClassVar[int] = 1
    """The period of the block grid that it relies on."""
    guard_reach: ClassVar[int] = 0
    """How far the guards look, in pixels, around a block."""
    guards_blocks: ClassVar[bool] = False
    """Whether it has `block_shares`."""
    tolerates_bfloat16: ClassVar[bool] = True
    provenance: Provenance
    int8_steps: Steps | None

    def __init__(
        self,
        network: Network,
        guards: bool = True,
        provenance: Provenance | None = None,
        int8_steps: Steps | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs | {"dtype": "float32"})
        self.network, self.guards = network, guards
        # Set around Keras's attribute tracking, which would wrap the nested dicts and lists.
        object.__setattr__(self, "provenance", dict(provenance or {}))
        object.__setattr__(self, "int8_steps", int8_steps)
        self.built = True

    @property
    def alignment(self) -> int:
        """Chunks must start on a multiple of this."""
        return math.lcm(self.network.alignment, self.grid)

    @property
    def halo(self) -> int:
        """The margin, in pixels, with which an aligned chunk gives the whole image's result."""
        return round_up(max(self.network.halo, self.guard_reach), self.alignment)

    @property
    def card(self) -> ModelCard:
        design = self.network.architecture
        cost, provenance = design.multiply_adds, self.provenance
        return ModelCard(self.name, self.kind, design.bands, self.halo, self.alignment, cost, provenance)

    @property
    def band_counts(self) -> list[int]:
        """The numbers of bands that it takes."""
        return sorted({1, self.network.architecture.bands})

    def network_inputs(self, pixels: Tensor, parameters: Mapping[str, Tensor]) -> Any:
        """The planes, or a list of them and a condition, from float32 pixels whose sides are aligned."""
        raise NotImplementedError

    def block_shares(self, planes: Tensor, parameters: Mapping[str, Tensor]) -> Tensor:
        """How much of the network's output each 8x8 block gets, as (batch, height / 8, width / 8, planes)."""
        raise NotImplementedError

    def correction(self, estimate: Tensor, given: Given, training: bool) -> Tensor:
        """What to add to the pixels, from the network's output."""
        raise NotImplementedError

    def call(self, inputs: Mapping[str, Tensor], training: bool = False) -> Tensor:
        return self.run_with(self.network, inputs, training)

    def run_with(self, network: Callable[..., Tensor], inputs: Mapping[str, Tensor], training: bool = False) -> Tensor:
        """`call`, with something that stands in for the network."""
        if not isinstance(inputs, Mapping) or not {"pixels", *self.parameters} <= inputs.keys():
            names = ", ".join(("pixels", *self.parameters))
            raise ArgumentError(f"{self.name} takes a dict of {names}. oto_tf.restore(pixels, codec) makes it for you.")
        pixels = ops.cast(inputs["pixels"], "float32")
        parameters = {name: ops.cast(inputs[name], dtype) for name, (_, dtype) in self.parameters.items()}
        padded = pad_to_multiple(pixels, self.alignment)
        prepared = self.network_inputs(padded, parameters)
        given = Given(padded, parameters, keras.tree.flatten(prepared)[0])
        estimate = network(prepared, training=training)
        if self.guards_blocks and self.guards and not training:
            estimate = weigh_blocks(estimate, self.block_shares(given.planes, parameters))
        correction = self.correction(estimate, given, bool(training))
        return pixels + ops.cast(crop_like(correction, pixels), "float32")

    def predict_pixels(self, pixels: Tensor, parameters: Mapping[str, Tensor]) -> Tensor:
        """Restores uint8 pixels to rounded uint8 ones, and float32 to float32."""
        restored = self({"pixels": pixels, **parameters}, training=False)
        if keras.backend.standardize_dtype(pixels.dtype) != "uint8":
            return restored
        return ops.cast(ops.clip(ops.round(restored), 0, 255), "uint8")

    def compute_output_spec(self, inputs: Mapping[str, Tensor], training: bool = False) -> keras.KerasTensor:
        return keras.KerasTensor(inputs["pixels"].shape, "float32")

    def get_config(self) -> dict[str, Any]:
        network = keras.saving.serialize_keras_object(self.network)
        config = {"name": self.name, "network": network, "guards": self.guards, "card": asdict(self.card)}
        return config | ({"int8_steps": self.int8_steps} if self.int8_steps else {})

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "Restorer":
        network = keras.saving.deserialize_keras_object(config["network"])
        return cls(
            network, config["guards"], config["card"]["provenance"], config.get("int8_steps"), name=config["name"]
        )
