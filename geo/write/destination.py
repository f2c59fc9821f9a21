"""Checking a destination before the work, and renaming the result to it afterwards."""

import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from rich.filesize import decimal

from oto_tf.geometry import Box

from ..errors import DestinationError
from ..read.access import check_name
from ..run.job import Job

# Lossless imagery takes about this share of its raw size, and overviews add a third.
_COMPRESSED_SHARE, _OVERVIEW_SHARE = 0.7, 1 / 3
_SIDECARS = (".aux.xml", ".ovr", ".msk")
_PROBES = 64


@dataclass(frozen=True)
class Space:
    """Estimated bytes of the result, and of the scratch files that exist until it is complete."""

    output: int
    scratch: int

    @classmethod
    def of(cls, job: Job, pixels: int) -> "Space":
        raw = pixels * job.raster.pixel_bytes
        overviews = raw * _OVERVIEW_SHARE
        return cls(
            round((raw + overviews) * _COMPRESSED_SHARE), round(raw + overviews + pixels * job.footprint.has_mask)
        )


def check_file(destination: str | os.PathLike[str], overwrite: bool) -> Path:
    name = os.fspath(destination)
    if "://" in name or name.startswith("/vsi"):
        raise DestinationError(f"The destination is a local file; upload it afterwards. Received: {name}")
    check_name(name)
    path = Path(name)
    if path.is_dir():
        raise DestinationError(f"{path} is a folder, and the destination must be a file.")
    if not path.parent.is_dir():
        raise DestinationError(f"The folder {path.parent} does not exist.")
    if path.exists() and not path.is_file():
        raise DestinationError(f"{path} is not a regular file.")
    if os.path.lexists(path) and not overwrite:
        raise DestinationError(f"{path} exists. Use --overwrite (overwrite=True) to replace it.")
    return path


def check_not_a_source(path: Path, sources: Iterable[str | os.PathLike[str]]) -> None:
    """Refuses a file that is one of the sources, even through a link, and a folder that holds one."""
    if not path.exists():
        return
    # GDAL names an array of a Zarr store as ZARR:"path":/array.
    given = [os.fspath(source) for source in sources]
    names = (name.split('"')[1] if name.startswith('ZARR:"') else name for name in given)
    files = list(filter(os.path.exists, names))
    if path.is_dir() and any(Path(file).resolve().is_relative_to(path.resolve()) for file in files):
        raise DestinationError(f"{path} is the source, or holds it. Choose another destination.")
    if any(map(path.samefile, files)):
        raise DestinationError(f"{path} is the source, or part of it. Choose another destination.")


def check_space(job: Job, chunks: list[Box], folder: Path, reused: int) -> None:
    """Stops at once if the disk cannot hold the work. `reused` bytes of scratch are there already."""
    space, free = Space.of(job, sum(chunk.area for chunk in chunks)), shutil.disk_usage(folder).free
    needed = space.output + space.scratch
    if needed - reused > free and not job.raster.sequential:
        needed = round(needed * _share_with_data(job, chunks))
    if needed - reused > free:
        raise DestinationError(
            f"The disk is too full: the result and its scratch files need about {decimal(needed - reused)} in "
            f"{folder.parent}, which has {decimal(free)} free."
        )


def _share_with_data(job: Job, chunks: list[Box]) -> float:
    """The share of chunks that are not empty, estimated from a sample. Empty chunks take no space."""
    probes = chunks[:: -(-len(chunks) // _PROBES)]
    corners = (job.raster.read(Box(0, 0, 16, 16).moved(*chunk.corner) & chunk).pixels for chunk in probes)
    blank = job.footprint.blank
    filled = sum(pixels.tobytes() != blank.tobytes() * (pixels.size // blank.size) for pixels in corners)
    return max(filled, 1) / len(probes)


def publish(result: Path, path: Path, overwrite: bool) -> None:
    """Renames the result into place. The old file's sidecars are deleted, or GDAL would apply them to the new one."""
    check_file(path, overwrite)
    for suffix in _SIDECARS:
        new, old = (file.with_name(file.name + suffix) for file in (result, path))
        if new.exists():
            new.replace(old)
        elif os.path.lexists(old):
            old.unlink()
    result.replace(path)
