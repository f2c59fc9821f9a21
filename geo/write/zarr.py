"""The Zarr format. Each chunk is one file, which the worker that restored it writes."""

import itertools
import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from oto_tf.errors import ArgumentError
from oto_tf.extras import require
from oto_tf.geometry import Box

from ..errors import DestinationError
from ..read.opening import open_raster
from ..run.job import Job
from ..run.journal import checksum
from ..run.plan import Plan
from . import destination, gdal_xml, metadata

STORE, PIXELS, MASK, FOR_GDAL = "store.zarr", "band_data", "mask", "band_data/gdal.vrt"
_MARKERS = ("zarr.json", ".zgroup", ".zarray")


class ZarrOutput:
    """An `Output` that is a Zarr store."""

    @staticmethod
    def check_destination(target: str | os.PathLike[str], overwrite: bool) -> Path:
        """The store's path. An existing folder is replaced only if it is a Zarr store, or empty."""
        require("zarr", extra="zarr")
        path = Path(target)
        if not path.is_dir():
            return destination.check_file(target, overwrite)
        if any(path.iterdir()):
            if not any((path / name).exists() for name in _MARKERS):
                raise DestinationError(f"{path} is a folder that is not a Zarr store, so it will not be replaced.")
            if not overwrite:
                raise DestinationError(f"{path} exists. Use --overwrite (overwrite=True) to replace it.")
        return path

    def __init__(
        self, folder: Path, job: Job, plan: Plan, layout: metadata.Layout, options: Mapping[str, object]
    ) -> None:
        if options:
            raise ArgumentError(f"Creation options are not for Zarr. Received: {', '.join(options)}")
        self.folder, self.job, self.plan, self._layout = folder, job, plan, layout.vrt
        self.not_kept = [*layout.not_kept, *(["EXIF and TIFF tags in their own form"] if layout.tiff_tags else [])]
        self.root = folder.absolute() / STORE

    def open(self) -> None:
        if not (self.root / ".zmetadata").exists():
            _create(self.root, self.job, self.plan, self._layout)

    def is_intact(self, index: int, stored: str) -> bool:
        return stored == self._checksum(index)

    def check_space(self, chunks: list[Box], left: list[Box]) -> None:
        # A store is its own scratch file.
        no_scratch = destination.Space.of(self.job, sum(chunk.area for chunk in left)).scratch
        destination.check_space(self.job, left, self.folder, reused=no_scratch)

    def work(self, chunk: Box) -> str:
        """Restores a chunk and writes it, on any machine. Writing the same chunk twice does no harm."""
        import zarr

        if not (self.root / ".zmetadata").exists():
            raise DestinationError(
                f"A worker cannot see {self.root.parent}. Put a Zarr destination on a file system that all workers "
                "share, or write a GeoTIFF, whose chunks come back to this machine."
            )
        block, place = self.job.restore(chunk), chunk.within(self.plan.box)
        zarr.open_array(self.root / PIXELS, mode="r+", zarr_format=2)[:, *place] = block.pixels.transpose(2, 0, 1)
        if block.mask is not None:
            zarr.open_array(self.root / MASK, mode="r+", zarr_format=2)[place] = block.mask * np.uint8(255)
        return self._checksum(self.plan.index(chunk))

    def store(self, chunk: Box, stored: str) -> str:
        return stored  # The worker has written the chunk.

    def publish(self, finished: Mapping[int, str], path: Path, overwrite: bool) -> str:
        # GDAL's Zarr driver reads no rotation, control points, RPCs, colours or mask, so a VRT provides them.
        # The VRT is in the array's folder, because zarr warns of a stray file in a group's.
        mask, whole = f"../{MASK}" if self.job.footprint.has_mask else None, Box.of_shape(self.plan.box.shape)
        vrt = metadata.attach(self._layout, f"../{PIXELS}", mask, [whole], relative=True)
        (self.root / FOR_GDAL).write_bytes(gdal_xml.text_of(vrt).encode())
        for description in self.root.glob("*/.zarray"):
            _write_undefined_chunks(description.parent, self.folder / "chunk")
        self.check_destination(path, overwrite)
        if os.path.lexists(path):
            path.rename(self.folder / "replaced")
        self.root.rename(path)
        return ""

    def _checksum(self, index: int) -> str:
        """The checksum of a chunk's files. A blank chunk has none until the store is published."""
        row, column = divmod(index, self.plan.grid[1])
        files = self.root / f"{PIXELS}/0/{row}/{column}", self.root / f"{MASK}/{row}/{column}"
        return checksum(file.read_bytes() for file in files if file.exists())


def compressors() -> list[Any]:
    return [require("numcodecs", extra="zarr").Blosc("zstd", clevel=1)]


def _write_undefined_chunks(array: Path, temporary: Path) -> None:
    """Writes the chunks of zeros that were left out of an array with no fill value, where a missing one is undefined.

    A fill value of 0 would spare them, but xarray and GDAL take that for nodata.
    """
    stored = json.loads((array / ".zarray").read_bytes())
    if stored["fill_value"] is not None:
        return
    zeros: Any = np.zeros(stored["chunks"], stored["dtype"])
    if stored["compressor"]:
        zeros = require("numcodecs", extra="zarr").get_codec(stored["compressor"]).encode(zeros)
    grid = [range(math.ceil(length / side)) for length, side in zip(stored["shape"], stored["chunks"], strict=True)]
    for index in itertools.product(*grid):
        file = array / (stored.get("dimension_separator", ".").join(map(str, index)) or "0")
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            temporary.write_bytes(zeros)
            temporary.replace(file)


def _create(store: Path, job: Job, plan: Plan, layout: Element) -> None:
    """Writes the metadata and the coordinates, as xarray and GDAL read them."""
    # Every restoration imports this module, and few need these.
    import dask.array

    from ..read.metadata.labels import label

    raster, shape = job.raster, plan.box.shape
    with open_raster(gdal_xml.text_of(layout)) as dataset:
        array = label(dask.array.empty((raster.count, *shape), dtype=raster.dtype, chunks=-1), dataset)
        array.attrs["colorinterp"] = [colour.name for colour in dataset.colorinterp]
        georeferencing: dict[str, Any] = {"_CRS": {"wkt": dataset.crs.to_wkt()}} if dataset.crs else {}
        if dataset.rpcs:
            array.attrs["rpcs"] = dataset.rpcs.to_dict()
    if len(set(job.footprint.blank.astype(str))) > 1:
        raise DestinationError(f"A Zarr array has one nodata value, and {raster.label} has several. Write a GeoTIFF.")
    mapping = {"grid_mapping": array.encoding.pop("grid_mapping")}
    result = array.assign_attrs(georeferencing | mapping).to_dataset(name=PIXELS)
    chunks: dict[str, tuple[int, ...]] = {PIXELS: (raster.count, *plan.chunk)}
    if job.footprint.has_mask:
        result[MASK] = ("y", "x"), dask.array.empty(shape, dtype="uint8", chunks=-1), georeferencing | mapping
        chunks[MASK] = plan.chunk
    # A folder for each row of chunks, since one for all could hold millions of files.
    stored: dict[str, Any] = {"compressors": compressors(), "chunk_key_encoding": {"name": "v2", "separator": "/"}}
    encoding = {name: stored | {"chunks": chunk} for name, chunk in chunks.items()}
    if "_FillValue" not in array.attrs:
        encoding[PIXELS]["_FillValue"] = None
    # GDAL 3.10 cannot read format 3.
    result.to_zarr(store, mode="w", zarr_format=2, encoding=encoding, compute=False, safe_chunks=False)
