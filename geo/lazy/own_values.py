"""Lazily restoring an array's own values, with a codec that the user names."""

import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask
import dask.array
import numpy as np
import xarray
from dask.base import tokenize
from rasterio.enums import ColorInterp

from oto_tf.codecs import Codec
from oto_tf.geometry import Box, Point
from oto_tf.inference.models import Model, choose
from oto_tf.inference.prepare import prepare
from oto_tf.inference.restoration import Restoration, reach

from ..detect.decision import FileDecision
from ..detect.pixels import has_fringe, image_info
from ..read.raster import SWATH, Block, Raster
from ..run import workers
from ..run.blocks import restore_file
from ..run.plan import Plan
from .tracing import Placement


@dataclass(frozen=True, repr=False)
class _InMemory(Raster):
    """An array described as a raster, with the part of it that one task holds."""

    pixels: Any = None
    held: Box = Box(0, 0, 0, 0)  # noqa: RUF009

    def read(self, box: Box) -> Block:
        return Block(self.pixels[box.within(self.held)], None)


def restore(
    image: xarray.DataArray, codec: Codec, model: Model | str, side: int, file: Raster | None, place: Placement | None
) -> dask.array.Array:
    """The restored data of a (..., band, y, x) array. `place` is where it lies in `file`, if both are known."""
    raster = _describe(image, file)
    place = place or Placement(raster.extent.moved(*_corner(image)))
    origin = -place.box.top, -place.box.left
    unmeasured = Restoration(codec, choose(model, codec), raster.extent, origin, raster.may_be_masked)
    depth = reach(unmeasured.model)  # The grid is only found when the graph runs.
    sides = Plan.cover(raster.extent, side, SWATH).chunk
    spans = tuple(_spans(length, max(each, depth), depth) for length, each in zip(raster.shape, sides, strict=True))
    chunks: tuple[Any, ...] = (1,) * (image.ndim - 3) + (-1, *spans)
    data = place.lazy_data(image, chunks).rechunk(chunks)
    planes = [_restore_plane(data[index], raster, unmeasured, depth) for index in np.ndindex(data.shape[:-3])]
    return place.upright(planes[0] if data.ndim == 3 else dask.array.stack(planes).reshape(data.shape))


def _describe(image: xarray.DataArray, file: Raster | None) -> _InMemory:
    count, shape, nodata = image.shape[-3], (image.shape[-2], image.shape[-1]), image.rio.nodata
    colours = file.colours if file and file.count == count else (ColorInterp.undefined,) * count
    nodatas = (None if nodata is None else float(nodata),) * count
    return _InMemory("the array", None, shape, image.dtype, colours, nodatas, False, shape, "MEM")


def _corner(image: xarray.DataArray) -> Point:
    """Where a slice starts in the array that it was cut from, whose transform xarray's slicing leaves in place."""
    y, x = image.dims[-2:]
    mapping = image.coords.get(image.rio.grid_mapping)
    if mapping is None or "GeoTransform" not in mapping.attrs or y not in image.coords or x not in image.coords:
        return 0, 0
    west, across, _, north, _, down = map(float, mapping.attrs["GeoTransform"].split())
    if not (across and down):
        return 0, 0
    return round((float(image[y][0]) - north) / down - 0.5), round((float(image[x][0]) - west) / across - 0.5)


def _spans(length: int, side: int, least: int) -> tuple[int, ...]:
    """Chunk lengths along one axis. A last one that is shorter than the overlap joins its neighbour."""
    whole, rest = divmod(length, side)
    if not whole or rest >= least:
        return (side,) * whole + (rest,)
    return (side,) * (whole - 1) + (side + rest,)


def _restore_plane(data: dask.array.Array, raster: _InMemory, unmeasured: Restoration, depth: int) -> dask.array.Array:
    codec = unmeasured.codec
    boxes = image_info(raster, unmeasured.origin).sample_boxes(codec)
    if codec.is_measured and len(boxes) > 4:
        boxes = boxes[::5]  # Only the block grid is left to find, and a few windows show it.
    token = tokenize(data.name, repr(codec), unmeasured.model.digest, unmeasured.origin, raster.nodata, raster.colours)
    windows = [data[:, *box.within(raster.extent)] for box in boxes]
    decide = dask.delayed(partial(_decide, raster, unmeasured), f"oto-decider-{token}")
    decision = decide(windows, dask_key_name=f"oto-decide-{token}")
    depths = {axis: depth * (data.numblocks[axis] > 1) for axis in (1, 2)}
    overlapping = dask.array.overlap.overlap(data, {0: 0, **depths}, "none", allow_rechunk=False)
    edges = tuple(np.cumsum((0, *spans)) for spans in data.chunks[1:])
    work = _ChunkRestorer(raster, edges, depth).restore
    return dask.array.map_blocks(
        work, overlapping, decision, name=f"oto-restore-{token}", chunks=data.chunks, meta=data._meta
    )


def _decide(raster: _InMemory, unmeasured: Restoration, windows: list[np.ndarray]) -> FileDecision:
    """Prepares the restoration once for all chunks."""
    samples = [raster.image_of(Block(window.transpose(1, 2, 0), None)) for window in windows]
    decision = prepare(unmeasured.codec, unmeasured.model, samples, image_info(raster, unmeasured.origin))
    if decision.reason:
        warnings.warn(f"The array was left as it is, because {decision.reason}.", stacklevel=1)
    return FileDecision(**vars(decision), basis="given", codes_nodata=has_fringe(raster, samples))


class _ChunkRestorer:
    def __init__(self, raster: _InMemory, edges: tuple[np.ndarray, ...], depth: int) -> None:
        self.raster, self.edges, self.depth = raster, edges, depth

    def restore(self, values: np.ndarray, decision: FileDecision, block_id: tuple[int, ...] = ()) -> np.ndarray:
        """Restores one chunk, given with its halo."""
        workers.prepare()
        (top, bottom), (left, right) = (
            edges[i : i + 2].tolist() for edges, i in zip(self.edges, block_id[1:], strict=True)
        )
        box = Box(top, left, bottom, right)
        raster = replace(self.raster, pixels=values.transpose(1, 2, 0), held=box.grown(self.depth) & self.raster.extent)
        image, valid = raster.read_image(box)
        assert decision.codec is not None
        decision.codec.check_values(image if valid is None else image[np.broadcast_to(valid, image.shape)])
        return np.ascontiguousarray(restore_file(raster, decision, box)[1].pixels.transpose(2, 0, 1))
