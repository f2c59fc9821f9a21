"""Mirroring one file, whatever it is."""

import os
from pathlib import Path
from typing import Literal

from oto_tf.errors import ArgumentError

from ..errors import DestinationError, SourceError
from ..read.sources.files_behind import sidecars
from ..write.destination import check_file, check_local, check_not_a_source, copy, sidecars_of
from ..write.encoders.base import given_quality
from ..write.output import SAME, named_by
from ..write.running import Options, PathLike, Report
from . import databases
from .pictures import format_in, mirror_picture
from .replacing import copy_file

Result = Report | Literal["copied", "done before"]


def is_mirror(source: object, destination: PathLike, format: str | None) -> bool:
    """A tile cache needs no --format: its own extension on the destination says enough."""
    suffix = Path(destination).suffix.lower()
    if format or not isinstance(source, str | os.PathLike):
        return format == SAME
    return Path(source).suffix.lower() == suffix and databases.is_database(Path(source))


def check_options(options: Options) -> None:
    if any(options[key] is not None for key in ("aoi", "crs", "resolution", "resampling")):
        raise ArgumentError("A copy in the source's own format keeps its grid, so it takes no area, CRS or resolution.")
    if unknown := [key for key in options["creation_options"] if key.upper() not in ("QUALITY", "COMPRESS")]:
        raise ArgumentError(f"The format same takes QUALITY, and COMPRESS for TIFFs. Received: {unknown[0]}")
    given_quality(options["creation_options"])


def local(source: object) -> Path:
    if not isinstance(source, str | os.PathLike) or not os.path.exists(source):  # noqa: PTH110 - a long name raises
        raise SourceError(f"The format same takes a local file or folder that exists. Received: {source!s:.200}")
    return Path(source)


def is_imagery(file: Path) -> bool:
    return databases.is_database(file) or format_in(file) is not None


def mirror_file(source: Path, target: Path, options: Options) -> Result:
    """Imagery that cannot be read is an error, and is copied all the same, so that the mirror lacks nothing."""
    try:
        return _mirror_imagery(source, target, options)
    except SourceError as error:
        if not os.path.lexists(target):
            copy(source, target)
            error.add_note("It was copied as it is.")
        raise


def sidecar_pairs(source: Path, target: Path) -> dict[Path, Path]:
    """Each sidecar of a file, and its name beside the target."""
    pairs = {}
    for part in (Path(name) for name in sidecars(str(source)) if not name.endswith(databases.LOGS)):
        old, new = (source.name, target.name) if part.name.startswith(source.name) else (source.stem, target.stem)
        pairs[part] = target.with_name(new + part.name.removeprefix(old))
    return pairs


def mirror_alone(name: object, destination: PathLike, options: Options) -> Report:
    """Mirrors one picture or tile cache, with its sidecars, under any name of the same kind."""
    check_options(options)
    source, target = local(name), check_local(destination)
    if not is_imagery(source):
        raise SourceError(f"The format same writes JPEG, PNG, TIFF, JP2, MBTiles and GeoPackage. Received: {source}")
    if (named_by(target) or target.suffix.lower()) != (named_by(source) or source.suffix.lower()):
        raise DestinationError(f"The format is the source's, so name the result {source.suffix}. Received: {target}")
    pairs = sidecar_pairs(source, target)
    check_not_a_source(target, map(str, [source, *pairs]))
    check_file(target, options["overwrite"])
    result = _mirror_imagery(source, target, {**options, "resume": options["resume"] and not target.exists()})
    for stale in set(sidecars_of(target)) - set(pairs.values()):
        stale.unlink(missing_ok=True)
    for pair in pairs.items():
        copy_file(*pair, {**options, "overwrite": True})
    assert isinstance(result, Report)
    return result


def _mirror_imagery(source: Path, target: Path, options: Options) -> Result:
    if format := format_in(source):
        return mirror_picture(source, target, format, options)
    return databases.mirror_database(source, target, options)
