"""Giving each source its destination, and refusing the mistakes that are easy to make with a shell's wildcard."""

import os
import posixpath
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ..errors import DestinationError, FileError
from ..read.sources.files_behind import files_behind
from ..read.sources.folders import find_rasters
from ..redaction import public_name
from ..write.destination import check_not_a_source, first_replaced
from ..write.finished import looks_like_a_source, tags_of
from ..write.output import FORMATS, named_by


def pair_up(sources: Sequence[str], folder: Path, format: str = "tif") -> list[tuple[str, Path]]:
    """Each raster with its destination: its name with the format's suffix, under the subfolders that it had.

    Files that differ only in their suffix keep it, as in `scene.jp2.tif`.
    """
    if folder.exists() and not folder.is_dir():
        raise DestinationError(f"{folder} is a file, but several sources need a folder as their destination.")
    names = {file: name for source in sources for file, name in _named(source, folder.resolve())}
    stems = Counter(name.with_suffix("") for name in names.values())
    pairs: dict[Path, str] = {}
    for file, name in names.items():
        if name.suffix.lower() not in FORMATS[format].suffixes:
            name = name.with_suffix(f".{format}" if stems[name.with_suffix("")] == 1 else f"{name.suffix}.{format}")
        if (first := pairs.setdefault(folder / name, file)) != file:
            raise DestinationError(f"{first} and {file} would both be written to {folder / name}. Rename one.")
    if clash := first_replaced(pairs, (part for file in names for part in _files_of(file))):
        raise DestinationError(f"{clash} is one of the sources, or part of one. Choose another destination.")
    return [(file, target) for target, file in pairs.items()]


def check_not_a_file_name(folder: Path) -> None:
    """Refuses a new folder that is named like a raster, because the user probably wants one mosaic."""
    if (named_by(folder) or folder.suffix.lower() == ".vrt") and not folder.exists():
        raise DestinationError(
            f"Each source gets its own file, so the destination is a folder. Received: {folder}. "
            "For one mosaic, add --mosaic."
        )


def check_not_an_original(source: str, destination: Path) -> None:
    """Refuses to overwrite lossy imagery, as would happen after `oto restore *.tif` or with two folders swapped."""
    if destination.is_file() and tags_of(destination) == {}:
        check_not_a_source(destination, files_behind(source))  # That message is clearer.
        raise looks_like_a_source(destination)


def _files_of(source: str) -> list[str]:
    with suppress(FileError):  # A bad name fails in its turn, without stopping the others.
        return files_behind(source)
    return [source]


def _named(source: str, results: Path) -> list[tuple[str, Path]]:
    if not Path(source).is_dir():
        return [(source, Path(posixpath.basename(public_name(source).replace(os.sep, "/")) or "raster"))]
    files = find_rasters(source)
    if Path(source).resolve() in results.parents:
        files = [file for file in files if results not in file.resolve().parents]
    return [(str(file), file.relative_to(source)) for file in files]
