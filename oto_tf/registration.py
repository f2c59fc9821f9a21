"""Letting `keras.models.load_model` find our classes after `import oto_tf` alone, which must not import Keras."""

import pkgutil
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any

_CLASSES = {
    "layers": "ClipToInterval CnnUnit Conditioning CropLike DenseUnit DepthToSpace Fusion ModulatedConv2D "
    "PadToMultiple ResUnit Restore Scale SpaceToDepth",
    "metrics": "PSNR PSNRB SSIM",
    "networks": "Network",
    "restorers": "BlindRestorer PairRestorer",
}


@cache
def _locations() -> dict[str, str]:
    """Where each class is, by its registered name."""
    from .codecs import CODECS

    pairs = [(module, name) for module, names in _CLASSES.items() for name in names.split()]
    pairs += [(f"restorers.{kind}", f"{kind.capitalize()}Restorer") for kind, codec in CODECS.items() if codec.known]
    return {f"oto_tf>{name}": f"oto_tf.{module}:{name}" for module, name in pairs}


def registered_class(name: str) -> Any:
    return pkgutil.resolve_name(_locations()[name])


@dataclass(frozen=True)
class _StandIn:
    """Holds a class's place in Keras's registry. Importing the class replaces it."""

    name: str

    def from_config(self, config: dict[str, Any]) -> Any:
        return registered_class(self.name).from_config(config)


def register_stand_ins(keras: ModuleType) -> None:
    """Runs when Keras is imported. The classes themselves cannot be, as one of them may be what imports Keras."""
    for name in _locations():
        keras.saving.get_custom_objects().setdefault(name, _StandIn(name))
