"""Restored, georeferenced chips for a detector or a classifier."""

import os
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import geopandas
import numpy as np
import shapely
import wrapt
from affine import Affine

from oto_tf.backend import start_keras
from oto_tf.codecs import Codec
from oto_tf.errors import ArgumentError
from oto_tf.geometry import Box
from oto_tf.inference.models import ModelLike
from oto_tf.inference.restoration import threads_for

from .errors import AreaError
from .limits import MAX_CHUNK
from .read.area import Area
from .read.mosaics.warping import Resolution, warped
from .read.random_access import with_random_access
from .read.raster import Raster
from .read.sources.joining import joined
from .read.sources.listing import Sources
from .read.vectors import frame_of, in_pixels, read_features
from .run.reading import read_restored, read_stored, side_for
from .run.source import RestoredSource

_MAX_CHIPS = 50_000_000
# Neighbouring chips are restored as one box while that costs little more than their own area.
_MAX_WASTE = 1.3


@dataclass(frozen=True)
class Chip:
    """One restored chip. From a DataLoader it is a batch, and each attribute has one entry for each chip.

    Attributes:
        number: Its place among the chips, and so its row in `Chips.footprints`.
        pixels: (height, width, bands) in the raster's dtype, without any alpha band.
        valid: (height, width) booleans: False where the raster is masked, and outside it.
        transform: From its (column, row) to the raster's CRS.
    """

    number: int
    pixels: np.ndarray
    valid: np.ndarray
    transform: Affine
    _stored: Callable[[], np.ndarray] = field(repr=False, compare=False)

    @cached_property
    def unrestored(self) -> np.ndarray:
        """The same pixels as the file stores them. They are read when first asked for."""
        return self._stored()

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy holds its pixels, and not the whole source.
        return Chip, (self.number, self.pixels, self.valid, self.transform, partial(_same, self.unrestored))


def _same(value: Any) -> Any:
    return value


def _teach_collate(collating: Any) -> None:
    """Has PyTorch's DataLoader make one `Chip` of a batch: its arrays become tensors, and its transforms a list."""

    def collate(batch: list[Chip], **_: Any) -> Chip:
        number, pixels, valid, stored = collating.default_collate(
            [(chip.number, chip.pixels, chip.valid, chip.unrestored) for chip in batch]
        )
        transforms: Any = [chip.transform for chip in batch]
        return Chip(number, pixels, valid, transforms, partial(_same, stored))

    collating.default_collate_fn_map[Chip] = collate


wrapt.register_post_import_hook(_teach_collate, "torch.utils.data._utils.collate")


def chips(
    source: Sources,
    size: int | None = 256,
    *,
    stride: int | None = None,
    aoi: Any = None,
    features: Any = None,
    model: ModelLike = "fast",
    codec: Codec | str | None = None,
    crs: Any = None,
    resolution: Resolution | None = None,
    resampling: str | None = None,
) -> Chips:
    """Chips of a raster, restored as they are asked for. Each has the pixels that `geo.restore` gives there.

    Args:
        source: A path or URL that GDAL can read. A list, a folder, STAC items or a table of paths is a mosaic.
        size: The side of a chip in pixels. With `features`, None gives each feature's own bounding box.
        stride: The step of the grid; the default is `size`. The last row and column move in to end on the edge.
        aoi: A vector file or GeoDataFrame. The grid covers its polygons alone.
        features: A vector file or GeoDataFrame, in any CRS, for one chip centred on each feature in place of a grid.
            Features that are not on the raster are left out, with a warning.
        model: "tiny", "fast", "best", a .keras file, a Keras model, or the grpc:// address of a served one.
        codec: How the source was compressed, if detection should be overridden.
        crs: A CRS to warp to after restoring, as in `geo.restore`.
        resolution: The size of a pixel, as in `geo.restore`.
        resampling: gdalwarp's method for those two.

    Example:
        >>> tiles = chips("ortho.tif", 224, features=parcels)  # doctest: +SKIP
        >>> tiles.footprints["use"] = classifier.predict(tiles.dataset().batch(32)).argmax(1)  # doctest: +SKIP
    """
    for name, value in (("size", size), ("stride", stride)):
        if value is not None and not (isinstance(value, int | np.integer) and value >= 1):
            raise ArgumentError(f"A chip's {name} is a whole number of pixels from 1 up. Received: {name}={value!r}")
    restored = RestoredSource.open(warped(joined(source), crs, resolution, resampling), model, codec)
    restored = replace(restored, raster=with_random_access(restored.raster))
    if features is None:
        if size is None:
            raise ArgumentError("A grid needs a size. Received: size=None")
        boxes, table = _grid(restored.raster, size, stride or size, aoi), None
    elif aoi is not None or stride is not None:
        raise ArgumentError("stride and aoi shape a grid, and features replace it. Give one or the other.")
    else:
        boxes, table = _around(features, restored.raster, size)
    if len(boxes) and (longest := (boxes[:, 2:] - boxes[:, :2]).max()) > MAX_CHUNK:
        raise ArgumentError(f"A chip's side is at most {MAX_CHUNK} px; use geo.open for more. Received: {longest} px")
    return Chips(restored, boxes, size, table)


class Chips(Sequence[Chip]):
    """A sequence of chips, from `geo.chips`, and so a dataset for PyTorch's DataLoader.

    Iterating prefetches a few groups of chips, so memory is bounded.
    """

    def __init__(self, source: RestoredSource, boxes: np.ndarray, size: int | None, table: Any) -> None:
        self.size, self._source, self._boxes, self._table = size, source, boxes, table
        self._transform, self.crs = source.raster.georeferencing()

    def __len__(self) -> int:
        return len(self._boxes)

    def __repr__(self) -> str:
        return f"<{len(self):,} chips of {self._source.raster.label}>"

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice) or np.ndim(index):
            index = index if isinstance(index, slice) else np.arange(len(self))[index]
            table = None if self._table is None else self._table.iloc[index]
            return Chips(self._source, self._boxes[index], self.size, table)
        number = range(len(self))[index]
        return self._restore(range(number, number + 1), self._box(number))[0]

    def __iter__(self) -> Iterator[Chip]:
        ahead: deque[Future[list[Chip]]] = deque()
        threads = threads_for([]) + 1
        with ThreadPoolExecutor(threads) as pool:
            for group in self._groups():
                ahead.append(pool.submit(self._restore, *group))
                if len(ahead) == threads:
                    yield from ahead.popleft().result()
            for future in ahead:
                yield from future.result()

    @cached_property
    def footprints(self) -> geopandas.GeoDataFrame:
        """A row for each chip, in order, with its outline in the raster's CRS and its feature's index and columns."""
        outlines = self._outlines(self._boxes[:, [1, 0, 3, 2]])
        if self._table is None:
            return geopandas.GeoDataFrame(geometry=outlines, crs=self.crs)
        return geopandas.GeoDataFrame(self._table.copy(), geometry=outlines, crs=self.crs)

    def dataset(self) -> Any:
        """The chips' pixels as a `tf.data.Dataset`, in the order of `footprints`."""
        start_keras()
        import tensorflow as tf

        raster = self._source.raster
        spec = tf.TensorSpec((self.size, self.size, len(raster.image_bands)), raster.dtype)
        pixels = tf.data.Dataset.from_generator(lambda: (chip.pixels for chip in self), output_signature=spec)
        return pixels.apply(tf.data.experimental.assert_cardinality(len(self)))

    def to_map(self, numbers: Any, boxes: Any, **columns: Any) -> geopandas.GeoDataFrame:
        """A detector's boxes on the map.

        Args:
            numbers: The number of the chip that each box was found in, or one number for all.
            boxes: Rows of (left, top, right, bottom) in that chip's pixels.
            **columns: More columns, such as scores.
        """
        boxes = np.asarray(boxes, float)
        if boxes.size and (boxes.ndim != 2 or boxes.shape[1] != 4):
            raise ArgumentError(f"Boxes are rows of (left, top, right, bottom). Received: shape={boxes.shape}")
        numbers = np.asarray(numbers, int)
        if numbers.shape not in ((), (1,), (len(boxes),)) or ((numbers < 0) | (numbers >= len(self))).any():
            raise ArgumentError(
                f"Each of the {len(boxes)} boxes needs a chip's number, from 0 to {len(self) - 1}. "
                f"Received: numbers={numbers}"
            )
        numbers = np.broadcast_to(numbers, len(boxes))
        outlines = self._outlines(boxes.reshape(-1, 4) + self._boxes[numbers][:, [1, 0, 1, 0]])
        return geopandas.GeoDataFrame({"chip": numbers, **columns}, geometry=outlines, crs=self.crs)

    def _outlines(self, bounds: np.ndarray) -> Any:
        return geopandas.GeoSeries(shapely.box(*bounds.T)).affine_transform(self._transform.to_shapely()).array

    def _box(self, number: int) -> Box:
        return Box(*self._boxes[number].tolist())

    def _groups(self) -> Iterator[tuple[range, Box]]:
        """Runs of chips, each with the box around it, so that they share their halos and overlaps."""
        start, largest = 0, side_for(self._source.model) ** 2
        while start < len(self):
            stop, around = start + 1, self._box(start)
            own = around.area
            while stop < len(self):
                box = self._box(stop)
                both = Box(*map(min, box[:2], around[:2], strict=True), *map(max, box[2:], around[2:], strict=True))
                own += box.area
                if both.area > min(largest, own * _MAX_WASTE) or own > 8 * largest:
                    break
                stop, around = stop + 1, both
            yield range(start, stop), around
            start = stop

    def _restore(self, numbers: range, around: Box) -> list[Chip]:
        raster = self._source.raster
        inside = around & raster.extent
        image, known = raster.image_of(read_restored(self._source, inside))
        restored = []
        for number in numbers:
            box = self._box(number)
            part = box & inside
            pixels, valid = _padded(raster, image[part.within(inside)], box), np.zeros(box.shape, bool)
            valid[part.within(box)] = True if known is None else known[part.within(inside)].any(axis=2)
            transform = self._transform @ Affine.translation(box.left, box.top)
            restored.append(Chip(number, pixels, valid, transform, partial(_stored, raster, box)))
        return restored


def _stored(raster: Raster, box: Box) -> np.ndarray:
    return _padded(raster, raster.image_of(read_stored(raster, box & raster.extent))[0], box)


def _padded(raster: Raster, image: np.ndarray, box: Box) -> np.ndarray:
    """A copy of the image of what a box holds of the raster, with the nodata value, or 0, where it overhangs."""
    pixels, part = np.empty((*box.shape, image.shape[2]), image.dtype), box & raster.extent
    if part != box:
        pixels[:] = np.array([raster.nodata[band] or 0 for band in raster.image_bands]).astype(image.dtype)
    pixels[part.within(box)] = image
    return pixels


def _grid(raster: Raster, size: int, stride: int, aoi: Any) -> np.ndarray:
    area = None if aoi is None else Area(aoi, raster)
    box = area.box if area else raster.extent

    def starts(first: int, stop: int, length: int) -> np.ndarray:
        steps = np.arange(first, max(stop - size, first) + stride, stride)
        return np.unique(np.minimum(steps[steps < stop], max(length - size, 0)))

    tops, lefts = (starts(box[axis], box[axis + 2], raster.shape[axis]) for axis in (0, 1))
    if len(tops) * len(lefts) > _MAX_CHIPS:
        raise ArgumentError(f"That grid has {len(tops) * len(lefts):,} chips; the limit is {_MAX_CHIPS:,}. Use aoi=.")
    corners = np.stack(np.meshgrid(tops, lefts, indexing="ij"), axis=-1).reshape(-1, 2)
    boxes = np.hstack([corners, corners + size])
    return boxes if area is None else boxes[[area.touches(Box(*edges)) for edges in boxes.tolist()]]


def _around(given: Any, raster: Raster, size: int | None) -> tuple[np.ndarray, Any]:
    """Each feature's box, and the features' other columns."""
    label = f"features={given}" if isinstance(given, str | os.PathLike) else "features"
    features = read_features(given, label)
    placed = in_pixels(features.geometry, raster, label)
    on_raster = placed.intersects(frame_of(raster)).to_numpy()
    if len(features) and not on_raster.any():
        raise AreaError(f"None of the features is on {raster.label}; check that {features.crs.name} is their CRS.")
    if not on_raster.all():
        missing = f"{np.sum(~on_raster):,} of {len(features):,} features"
        warnings.warn(f"{missing} are not on {raster.label}, and have no chip.", stacklevel=3)
    bounds = placed.bounds.to_numpy()[on_raster][:, [1, 0, 3, 2]].round(4)
    if size is None:
        first = np.clip(np.floor(bounds[:, :2]), 0, np.subtract(raster.shape, 1))
        boxes = np.hstack([first, np.clip(np.ceil(bounds[:, 2:]), first + 1, raster.shape)])
    else:
        # A feature may reach far past the raster, and its chip is centred on the part that is on it.
        bounds = np.clip(bounds, 0, raster.shape * 2)
        first = np.floor((bounds[:, :2] + bounds[:, 2:] - size) / 2 + 0.5)
        boxes = np.hstack([first, first + size])
    return boxes.astype(int), features[on_raster].drop(columns=features.geometry.name)
