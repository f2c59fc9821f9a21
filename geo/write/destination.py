"""Checking a destination before the work, and renaming the result to it afterwards."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rich.filesize import decimal

from oto_tf.geometry import Box

from ..errors import DestinationError
from ..read.access import check_name
from ..run.job import Job
from ..run.journal import folder_for

# Lossless imagery takes about this share of its raw size, and overviews add a third.
_COMPRESSED_SHARE, _OVERVIEW_SHARE = 0.7, 1 / 3
_SIDECARS = (".aux.xml", ".ovr", ".msk")
_WORLD_FILES = {".jpg": ".jgw", ".jpeg": ".jgw", ".png": ".pgw"}
_PROBES = 64


@dataclass(frozen=True)
class Space:
    """Estimated bytes of the result, and of the scratch files that exist until it is complete."""

    output: int
    scratch: int

    @classmethod
    def of(cls, job: Job, pixels: int) -> Space:
        raw = pixels * job.raster.pixel_bytes
        overviews = raw * _OVERVIEW_SHARE
        return cls(
            round((raw + overviews) * _COMPRESSED_SHARE), round(raw + overviews + pixels * job.footprint.has_mask)
        )


def check_local(destination: str | os.PathLike[str]) -> Path:
    name = os.fspath(destination)
    if "://" in name or name.startswith("/vsi"):
        raise DestinationError(f"The destination is a local file; upload it afterwards. Received: {name}")
    check_name(name)
    return Path(name)


def check_file(destination: str | os.PathLike[str], overwrite: bool) -> Path:
    path = check_local(destination)
    if path.is_dir():
        raise DestinationError(f"{path} is a folder, and the destination must be a file.")
    if not path.parent.is_dir():
        raise DestinationError(f"The folder {path.parent} does not exist.")
    if path.exists() and not path.is_file():
        raise DestinationError(f"{path} is not a regular file.")
    if os.path.lexists(path) and not overwrite:
        raise DestinationError(f"{path} exists. Use --overwrite (overwrite=True) to replace it.")
    return path


def check_not_a_source(path: Path, sources: Iterable[str]) -> None:
    """Refuses a destination whose writing would replace or delete one of these files, even through a link."""
    if first_replaced([path], sources):
        what = "holds it" if path.is_dir() else "part of it"
        raise DestinationError(f"{path} is the source, or {what}. Choose another destination.")


def first_replaced(destinations: Iterable[Path], sources: Iterable[str]) -> Path | None:
    """A destination that would cost one of these files. Its sidecars, work folder and contents count too."""
    doomed = {
        identity: path
        for path in destinations
        if path.name
        for each in (path, folder_for(path), *sidecars_of(path))
        if (identity := _identity(each))
    }
    folders: set[Path] = set()
    for source in sources if doomed else ():
        places = {Path(source).parent, Path(os.path.realpath(source)).parent} - folders
        above = {folder for place in places for folder in (place, *place.parents)} - folders
        folders |= above
        for each in (Path(source), *above):
            if (identity := _identity(each)) and identity in doomed:
                return doomed[identity]
    return None


def world_file(path: Path) -> Path | None:
    suffix = _WORLD_FILES.get(path.suffix.lower())
    return path.with_suffix(suffix) if suffix else None


def sidecars_of(path: Path) -> list[Path]:
    return [*(Path(f"{path}{suffix}") for suffix in _SIDECARS), *filter(None, [world_file(path)])]


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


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


def sync(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


@contextmanager
def replaced(path: Path) -> Iterator[Path]:
    """A name to write under, which becomes `path` if all goes well. It is for files that are quick to redo."""
    new = folder_for(path).with_suffix(".new")
    try:
        yield new
        new.replace(path)
    finally:
        new.unlink(missing_ok=True)


def copy(source: Path, path: Path) -> None:
    with replaced(path) as new:
        shutil.copy2(source, new)


def publish(result: Path, path: Path, overwrite: bool, with_sidecars: bool = True) -> None:
    """Renames the result into place. The old file's sidecars are deleted, or GDAL would apply them to the new one."""
    sync(result)
    check_file(path, overwrite)
    for new, old in zip(sidecars_of(result), sidecars_of(path), strict=True) if with_sidecars else ():
        if new.exists():
            new.replace(old)
        elif os.path.lexists(old):
            old.unlink()
    result.replace(path)
