"""Writing a Zarr store. Each chunk is one file, which the worker that restored it writes."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, tostring

import numpy as np

from oto_tf.errors import ArgumentError
from oto_tf.extras import require

from ...geometry import Box
from ..errors import DestinationError
from ..read.access import open_raster
from ..run.job import Job
from ..run.journal import Journal, checksum
from . import destination, metadata

STORE, PIXELS, MASK, FOR_GDAL = "store.zarr", "band_data", "mask", "band_data/gdal.vrt"
_MARKERS = ("zarr.json", ".zgroup", ".zarray")


def is_store(target: str | os.PathLike[str]) -> bool:
    return Path(target).suffix.lower() == ".zarr"


class ZarrOutput:
    """The store as it grows in the work folder, which is renamed when it is whole. See `CogOutput`."""

    @staticmethod
    def checked(target: str | os.PathLike[str], overwrite: bool) -> Path:
        """The store's path. An existing folder is replaced only if it is a Zarr store, or empty."""
        require("zarr", extra="zarr")
        path = Path(target)
        if not path.is_dir():
            return destination.checked(target, overwrite)
        if any(path.iterdir()):
            if not any((path / name).exists() for name in _MARKERS):
                raise DestinationError(f"{path} is a folder that is not a Zarr store, so it will not be replaced.")
            if not overwrite:
                raise DestinationError(f"{path} exists. Use --overwrite (overwrite=True) to replace it.")
        return path

    @staticmethod
    def check_not_a_source(path: Path, sources: Iterable[str]) -> None:
        # GDAL names an array of a store as ZARR:"path":/array.
        names = (source.split('"')[1] if source.startswith('ZARR:"') else source for source in sources)
        if any(Path(os.path.realpath(name)).is_relative_to(path.resolve()) for name in names):
            raise DestinationError(f"{path} is the source, or holds it. Choose another destination.")

    def __init__(self, folder: Path, job: Job, resume: bool, layout: Element, options: Mapping[str, object]) -> None:
        if options:
            raise ArgumentError(f"Creation options are for a GeoTIFF, not for Zarr. Received: {', '.join(options)}")
        self.folder, self.job, self.work = folder, job, _Writer(job, folder.absolute() / STORE)
        self._layout, self._journal = layout, Journal(folder, job.fingerprint(), resume)
        if not (self.work.store / ".zmetadata").exists():
            _create(self.work.store, job, layout)
        self.finished = self._journal.recover(lambda index, stored: stored == self.work.checksum(index))

    def check_space(self, chunks: list[Box], left: list[Box]) -> None:
        # A store is its own scratch file.
        destination.check_space(self.job, left, self.folder, reused=destination.Space.of(self.job, left).scratch)

    def record(self, chunk: Box, stored: str) -> None:
        self._journal.add(self.job.plan.index(chunk), stored)

    def publish(self, path: Path, overwrite: bool) -> None:
        # GDAL's Zarr driver knows no rotation, control points, RPCs, colours or mask. Through a VRT it has them all.
        # It lies in the array's folder, because zarr warns of a stray file in a group's.
        mask, whole = Path(MASK) if self.job.has_mask else None, Box.of_shape(self.job.box.shape)
        vrt = metadata.attach(self._layout, Path(PIXELS), mask, [whole], prefix="../")
        (self.work.store / FOR_GDAL).write_text(vrt, "utf-8")
        self.checked(path, overwrite)
        if os.path.lexists(path):
            path.rename(self.folder / "replaced")
        self.work.store.rename(path)


@dataclass(frozen=True)
class _Writer:
    """Restores a chunk and writes it, on whichever machine. Writing the same chunk twice does no harm."""

    job: Job
    store: Path

    def __call__(self, chunk: Box) -> str:
        import zarr

        if not (self.store / ".zmetadata").exists():
            raise DestinationError(
                f"A worker cannot see {self.store.parent}. Put a Zarr destination on a file system that all workers "
                "share, or write a GeoTIFF, whose chunks come back to this machine."
            )
        block, place = self.job.restore(chunk), chunk.within(self.job.box)
        zarr.open_array(self.store / PIXELS, mode="r+", zarr_format=2)[:, *place] = block.pixels.transpose(2, 0, 1)
        if block.mask is not None:
            zarr.open_array(self.store / MASK, mode="r+", zarr_format=2)[place] = block.mask * np.uint8(255)
        return self.checksum(self.job.plan.index(chunk))

    def checksum(self, index: int) -> str:
        """The checksum of a chunk's files. Zarr writes none for a chunk that is blank."""
        row, column = divmod(index, self.job.plan.grid[1])
        files = self.store / f"{PIXELS}/0/{row}/{column}", self.store / f"{MASK}/{row}/{column}"
        return checksum(file.read_bytes() for file in files if file.exists())


def compressors() -> list[Any]:
    return [require("numcodecs", extra="zarr").Blosc("zstd", clevel=1)]


def _create(store: Path, job: Job, layout: Element) -> None:
    """Writes the metadata and the coordinates, as xarray and GDAL read them."""
    # Every restoration imports this module, and few need these.
    import dask.array

    from ..lazy.labels import label

    raster, shape = job.raster, job.box.shape
    with open_raster(tostring(layout, encoding="unicode")) as dataset:
        array = label(dask.array.empty((raster.count, *shape), dtype=raster.dtype, chunks=-1), dataset)
        array.attrs["colorinterp"] = [colour.name for colour in dataset.colorinterp]
        georeferencing: dict[str, Any] = {"_CRS": {"wkt": dataset.crs.to_wkt()}} if dataset.crs else {}
        if dataset.rpcs:
            array.attrs["rpcs"] = dataset.rpcs.to_dict()
    if len(set(job.blank.astype(str))) > 1:
        raise DestinationError(f"A Zarr array has one nodata value, and {raster.label} has several. Write a GeoTIFF.")
    mapping = {"grid_mapping": array.encoding.pop("grid_mapping")}
    result = array.assign_attrs(georeferencing | mapping).to_dataset(name=PIXELS)
    chunks: dict[str, tuple[int, ...]] = {PIXELS: (raster.count, *job.plan.chunk)}
    if job.has_mask:
        result[MASK] = ("y", "x"), dask.array.empty(shape, dtype="uint8", chunks=-1), georeferencing | mapping
        chunks[MASK] = job.plan.chunk
    # A folder for each row of chunks, since one for all could hold millions of files.
    stored: dict[str, Any] = {"compressors": compressors(), "chunk_key_encoding": {"name": "v2", "separator": "/"}}
    encoding = {name: stored | {"chunks": chunk} for name, chunk in chunks.items()}
    if "_FillValue" not in array.attrs:
        encoding[PIXELS]["_FillValue"] = None
    # GDAL 3.10 cannot read format 3.
    result.to_zarr(store, mode="w", zarr_format=2, encoding=encoding, compute=False, safe_chunks=False)
