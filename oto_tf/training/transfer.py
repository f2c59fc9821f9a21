"""Starting a network from the weights of one that may have other inputs."""

import numpy as np

from ..networks import Network


def carry_over(source: Network, target: Network) -> float:
    """Copies the layers that both networks have, and returns the share of the target's weights that it set.

    Where the bands differ, the leading ones are taken for the same, as luma is the first plane of a colour network.
    Inputs that the source did not have start without effect, so a target that is given the same planes begins by
    doing what the source does.
    """
    known = {layer.name: layer.get_weights() for layer in source.layers}
    same_cells = source.architecture.cell == target.architecture.cell
    bands = min(source.architecture.bands, target.architecture.bands)
    positions, copied = target.architecture.cell**2, 0
    for layer in target.layers:
        given, own = known.get(layer.name), layer.get_weights()
        if not given or len(given) != len(own):
            continue
        if layer.name == "film" and given[0].shape != own[0].shape:
            given[0] = np.zeros_like(own[0])
        elif layer.name == "stem" and same_cells:
            given[0] = _with_bands(given[0], 2, own[0].shape[2], positions, bands)
        elif layer.name == "head" and same_cells:
            given = [_with_bands(weight, -1, own[0].shape[-1], positions, bands) for weight in given]
        if [weight.shape for weight in given] == [weight.shape for weight in own]:
            layer.set_weights(given)
            copied += layer.count_params()
    return copied / target.count_params()


def _with_bands(weight: np.ndarray, axis: int, channels: int, positions: int, shared: int) -> np.ndarray:
    """Resizes an axis of (position, band) channels. It keeps the `shared` leading bands; the others get zeros."""
    if weight.shape[axis] == channels:
        return weight
    moved = np.moveaxis(weight, axis, 0)
    result = np.zeros((positions, channels // positions, *moved.shape[1:]), weight.dtype)
    result[:, :shared] = moved.reshape(positions, -1, *moved.shape[1:])[:, :shared]
    return np.moveaxis(result.reshape(channels, *moved.shape[1:]), 0, axis)
