"""The work folder beside a destination: finished chunks, and the record from which a run resumes.

Chunks go straight into the tiles of an uncompressed, preallocated TIFF. Its directory never changes, so no crash
can lose what was written, and threads write side by side. A journal line gives each chunk's checksum.
"""

import json
import os
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock
import numpy as np
import rasterio

from oto_tf.geometry import Box

from .access import no_georeferencing_warning
from .errors import DestinationError
from .job import Job
from .raster import Block

FORMAT = 1
KEPT_FOR_RESUMING = ("state.json", "journal", "pixels.tif", "mask.tif")
_EMPTY = "empty"


class ResumeError(DestinationError):
    """The chunks of an earlier run do not fit this one."""


def folder_for(destination: Path) -> Path:
    # The shortened name leaves room under the file system's limit; the checksum keeps it unique.
    name = destination.name
    return destination.with_name(
        f".{name if len(name) < 60 else f'{name[:50]}{zlib.crc32(os.fsencode(name))}'}.partial"
    )


@contextmanager
def locked(destination: Path) -> Iterator[Path]:
    """The destination's work folder, held against other runs. It is removed afterwards if it has no chunks to keep."""
    folder = folder_for(destination)
    lock = filelock.FileLock(folder / "lock", blocking=False)
    try:
        folder.mkdir(exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise DestinationError(f"Another run is writing {destination}.") from None
    except OSError as error:
        raise DestinationError(f"Cannot write in the folder {destination.parent}: {error.strerror}.") from None
    try:
        yield folder
    finally:
        if not has_chunks(folder):
            shutil.rmtree(folder, ignore_errors=True)
        lock.release()


def has_chunks(folder: Path) -> bool:
    journal = folder / "journal"
    return journal.exists() and journal.stat().st_size > 0


def discard(folder: Path, keep: tuple[str, ...] = ()) -> None:
    for file in folder.iterdir():
        if file.name not in ("lock", *keep):
            file.unlink(missing_ok=True)


class Scratch:
    """The finished chunks of one job.

    Attributes:
        finished: The indexes of the chunks that are done.
        stored: Those of them that are not empty.
    """

    def __init__(self, folder: Path, job: Job, resume: bool) -> None:
        self.folder, self.job = folder, job
        self.pixels_path, self.mask_path = folder / "pixels.tif", folder / "mask.tif"
        state, resume = {"format": FORMAT, **job.fingerprint()}, resume and has_chunks(folder)
        if resume:
            self._check_same(state)
        discard(folder, keep=KEPT_FOR_RESUMING if resume else ())
        self._files = [_TileFile.open(self.pixels_path, job, job.raster.count, job.raster.dtype)]
        if job.has_mask:
            self._files.append(_TileFile.open(self.mask_path, job, 1, np.dtype("uint8")))
        if not resume:
            (folder / "state.json").write_text(json.dumps(state))
        self._blank_row = np.tile(job.blank, job.plan.chunk[1]).view("uint8")
        self.finished: set[int] = set()
        self.stored: set[int] = set()
        if resume:
            self._recover()

    def put(self, chunk: Box, block: Block) -> None:
        """Stores a chunk. It may be called from several threads."""
        index, checksum = self.job.plan.index(chunk), _EMPTY
        if not self._is_empty(block):
            arrays = [block.pixels] if block.mask is None else [block.pixels, block.mask[..., None] * np.uint8(255)]
            checksum = _checksum([file.write(index, array) for file, array in zip(self._files, arrays, strict=True)])
            self.stored.add(index)
        # The line break comes first, so that a line which a crash cut short cannot spoil the next.
        with (self.folder / "journal").open("a") as journal:
            journal.write(f"\n{index} {checksum}.")
        self.finished.add(index)

    def _is_empty(self, block: Block) -> bool:
        if block.mask is not None and block.mask.any():
            return False
        rows = (np.ascontiguousarray(row).view("uint8").ravel() for row in block.pixels)
        return all(np.array_equal(row, self._blank_row[: len(row)]) for row in rows)

    def _check_same(self, state: dict[str, object]) -> None:
        try:
            before = json.loads((self.folder / "state.json").read_text())
        except (OSError, ValueError):
            raise ResumeError("Cannot resume: the record of the first run is damaged. Start afresh.") from None
        if changed := [name for name, value in state.items() if before.get(name) != value]:
            what = "format of the work folder" if "format" in changed else changed[0]
            raise ResumeError(f"Cannot resume: the {what} has changed since the first run. Undo that, or start afresh.")

    def _recover(self) -> None:
        """Takes each chunk of the journal whose bytes reached the disk; after a power cut some may not have."""
        for line in (self.folder / "journal").read_text(errors="replace").splitlines():
            number, _, checksum = line.partition(" ")
            if not (number.isdigit() and checksum.endswith(".")):
                continue
            index = int(number)
            if checksum[:-1] == _EMPTY:
                self.finished.add(index)
            elif checksum[:-1] == _checksum([file.read(index) for file in self._files]):
                self.finished.add(index)
                self.stored.add(index)


def _checksum(tiles: list[memoryview]) -> str:
    return "-".join(f"{zlib.crc32(tile):08x}" for tile in tiles)


class _TileFile:
    """An uncompressed TIFF with one tile for each chunk."""

    def __init__(self, path: Path, start: int, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.path, self.start, self.shape, self.dtype = path, start, shape, dtype
        self.tile_bytes = int(np.prod(shape)) * dtype.itemsize

    @classmethod
    def open(cls, path: Path, job: Job, count: int, dtype: np.dtype) -> "_TileFile":
        (height, width), (rows, columns) = job.box.shape, job.plan.chunk
        layout = {"tiled": True, "blockysize": rows, "blockxsize": columns, "interleave": "pixel", "bigtiff": "yes"}
        with no_georeferencing_warning():
            if not path.exists():
                # GDAL lays the tiles out in order and leaves them as a hole in the file.
                rasterio.open(
                    path, "w", "GTiff", width, height, count, dtype=dtype, photometric="minisblack", **layout
                ).close()
            with rasterio.open(path) as dataset:
                last_name = f"BLOCK_OFFSET_{job.plan.grid[1] - 1}_{job.plan.grid[0] - 1}"
                first, last = (
                    int(dataset.get_tag_item(name, "TIFF", bidx=1) or 0) for name in ("BLOCK_OFFSET_0_0", last_name)
                )
        file = cls(path, first, (rows, columns, count), dtype)
        if (
            not first
            or last != first + (len(job.plan) - 1) * file.tile_bytes
            or path.stat().st_size < last + file.tile_bytes
        ):
            raise DestinationError(
                f"Cannot make the scratch file {path}; the disk may be full, or limit a file's size."
            )
        return file

    def write(self, index: int, array: np.ndarray) -> memoryview:
        if array.shape != self.shape:
            array = np.pad(array, [(0, full - given) for full, given in zip(self.shape, array.shape, strict=True)])
        tile = np.ascontiguousarray(array).view("uint8").data
        with self.path.open("r+b") as file:
            file.seek(self.start + index * self.tile_bytes)
            file.write(tile)
        return tile

    def read(self, index: int) -> memoryview:
        return np.fromfile(self.path, "uint8", self.tile_bytes, offset=self.start + index * self.tile_bytes).data
