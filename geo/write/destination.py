"""Checking a destination before the work, and putting the result under its name after it."""

import os
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from rich.filesize import decimal

from ...geometry import Box
from ..errors import DestinationError
from ..read.access import check_name
from ..run.job import Job

# Lossless imagery takes about this share of its raw size, and overviews add a third.
_COMPRESSED_SHARE, _OVERVIEW_SHARE = 0.7, 1 / 3
_SIDECARS = (".aux.xml", ".ovr", ".msk")
_OTHER_FORMATS = (".gpkg", ".j2k", ".jp2", ".jpeg", ".jpg", ".mbtiles", ".nc", ".ntf", ".png", ".vrt", ".webp")
_PROBES = 64


@dataclass(frozen=True)
class Space:
    """Estimated bytes of the result, and of the scratch files that stand beside it until it is whole."""

    output: int
    scratch: int

    @classmethod
    def of(cls, job: Job, chunks: Iterable[Box]) -> "Space":
        pixels = sum(chunk.area for chunk in chunks)
        raw = pixels * job.raster.pixel_bytes
        overviews = raw * _OVERVIEW_SHARE
        return cls(round((raw + overviews) * _COMPRESSED_SHARE), round(raw + overviews + pixels * job.has_mask))


def checked(destination: str | os.PathLike[str], overwrite: bool) -> Path:
    name = os.fspath(destination)
    if "://" in name or name.startswith("/vsi"):
        raise DestinationError(f"The destination is a local file; upload it afterwards. Received: {name}")
    check_name(name)
    path = Path(name)
    if path.suffix.lower() in _OTHER_FORMATS:
        raise DestinationError(f"The result is a GeoTIFF, so name it .tif, or .zarr for a store. Received: {name}")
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
    """Links count too: the same file under another name is the same file."""
    if path.exists() and any(os.path.exists(source) and path.samefile(source) for source in sources):  # noqa: PTH110
        raise DestinationError(f"{path} is the source, or part of it. Choose another destination.")


def check_space(job: Job, chunks: list[Box], folder: Path, reused: int) -> None:
    """Stops at once if the disk cannot hold the work. `reused` bytes of scratch are there already."""
    space, free = Space.of(job, chunks), shutil.disk_usage(folder).free
    needed = space.output + space.scratch
    if needed - reused > free and not job.raster.sequential:
        needed = round(needed * _share_with_data(job, chunks))
    if needed - reused > free:
        raise DestinationError(
            f"The disk is too full: the result and its scratch files need about {decimal(needed - reused)} in "
            f"{folder.parent}, which has {decimal(free)} free."
        )


def _share_with_data(job: Job, chunks: list[Box]) -> float:
    """Empty chunks take no space, and some rasters are mostly empty."""
    probes = chunks[:: -(-len(chunks) // _PROBES)]
    corners = (job.raster.read(Box(0, 0, 16, 16).moved(*chunk.corner) & chunk).pixels for chunk in probes)
    return max(
        sum(pixels.tobytes() != job.blank.tobytes() * (pixels.size // job.raster.count) for pixels in corners), 1
    ) / len(probes)


def publish(result: Path, path: Path, overwrite: bool) -> None:
    """Renames the whole result into place. The old file's sidecars go, since GDAL would apply them to the new one."""
    checked(path, overwrite)
    for suffix in _SIDECARS:
        new, old = (file.with_name(file.name + suffix) for file in (result, path))
        if new.exists():
            new.replace(old)
        elif os.path.lexists(old):
            old.unlink()
    result.replace(path)
