"""Mirroring folders: imagery is restored under its own name and in its own format, and all else is copied."""

import os
from collections import Counter
from collections.abc import Generator, Sequence
from pathlib import Path

from ..errors import DestinationError, SourceError
from ..mirror import databases, files
from ..mirror.replacing import copy_file
from ..mirror.zoom_folders import ZoomFolder, ZoomRun
from ..write.destination import check_local
from ..write.running import Options, PathLike
from .running import Pair, Result, restore_all

Results = Generator[tuple[str, Result]]
_PICTURES_AT_ONCE = 10_000


def mirror_all(sources: Sequence[object], destination: PathLike, options: Options) -> Results:
    """A lone folder's contents go into `destination`. Of several sources, each goes there under its own name."""
    files.check_options(options)
    paths, folder = [files.local(source) for source in sources], check_local(destination)
    names = [Path(os.path.abspath(path)).name for path in paths]  # noqa: PTH100 - a link keeps its name
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise DestinationError(f"Two sources would both be written to {folder / twice[0]}. Rename one.")
    if folder.exists() and not folder.is_dir():
        raise DestinationError(f"{folder} is a file, but the destination must be a folder.")
    is_lone = len(paths) == 1 and paths[0].is_dir()
    targets = {path: folder if is_lone else folder / name for path, name in zip(paths, names, strict=True)}
    for path, target in targets.items():
        if path.resolve().is_relative_to(target.resolve()):
            raise DestinationError(f"{target} is the source, or holds it. Choose another destination.")
        if target.is_dir() and any(target.iterdir()) and not (options["overwrite"] or options["resume"]):
            raise DestinationError(f"{target} is not empty. Add --resume to finish it, or --overwrite to redo it.")
    folder.mkdir(parents=True, exist_ok=True)
    yield from _Mirror(targets, folder, options).run()


class _Mirror:
    """Goes through the sources once. It copies as it goes, and gathers pictures and tiles to restore them together."""

    def __init__(self, targets: dict[Path, Path], results: Path, options: Options) -> None:
        self._targets, self._results, self._options = targets, results.resolve(), options
        self._mirrored = {path.resolve(): target for path, target in targets.items() if path.is_dir()}
        self._levels: dict[ZoomFolder, ZoomRun] = {}
        self._pictures: list[Pair] = []

    def run(self) -> Results:
        for path, target in self._targets.items():
            if path.is_dir():
                yield from self._folder(path, target, is_hidden=False)
                continue
            for pair in {path: target, **files.sidecar_pairs(path, target)}.items():
                if pair[0] == path or pair[0] not in self._targets:
                    yield from self._entry(*pair, is_hidden=False)
        yield from restore_all(self._pictures, self._options)
        for level, run in self._levels.items():
            try:
                if report := run.run():
                    yield report.source, report
            except Exception as error:
                yield str(level.folder), error

    def _folder(self, source: Path, target: Path, is_hidden: bool) -> Results:
        entries = sorted(source.iterdir())
        target.mkdir(exist_ok=True)
        for entry in entries:
            yield from self._entry(entry, target / entry.name, is_hidden or entry.name.startswith("."))

    def _entry(self, source: Path, target: Path, is_hidden: bool) -> Results:
        try:
            if source.is_dir():
                real, is_link = source.resolve(), source.is_symlink()
                if real == self._results or (is_link and real.is_relative_to(self._results)):
                    return
                if is_link and (place := self._place_of(real)):
                    yield str(source), self._link(os.path.relpath(place.resolve(), target.parent.resolve()), target)
                else:
                    self._mirrored |= {real: target} if is_link else {}
                    yield from self._folder(source, target, is_hidden)
            elif not source.exists():
                yield str(source), self._link(str(source.readlink()), target)
            elif source.is_file() and not _is_log(source):  # Pipes and sockets hold no data.
                yield from self._file(source, target, is_hidden)
        except (OSError, DestinationError, SourceError) as error:
            yield str(source), error

    def _file(self, source: Path, target: Path, is_hidden: bool) -> Results:
        if not is_hidden and source not in self._targets and (found := ZoomFolder.holding(source.absolute())):
            if (level := found[0]) not in self._levels:
                self._levels[level] = ZoomRun(level, target.parents[1], self._options)
            if not self._levels[level].add(found[1]):
                yield str(source), "done before"
        elif not is_hidden and files.is_imagery(source):
            self._pictures.append((str(source), target))
            if len(self._pictures) == _PICTURES_AT_ONCE:
                yield from restore_all(self._pictures, self._options)
                self._pictures = []
        else:
            yield str(source), copy_file(source, target, self._options)

    def _place_of(self, real: Path) -> Path | None:
        """Where a link to a folder is to point, unless the folder needs a mirror of its own."""
        found = (target / real.relative_to(top) for top, target in self._mirrored.items() if real.is_relative_to(top))
        return next(found, real if any(top.is_relative_to(real) for top in self._mirrored) else None)

    def _link(self, text: str, target: Path) -> Result:
        if target.is_symlink() and str(target.readlink()) == text:
            return "done before"
        if self._options["overwrite"]:
            target.unlink(missing_ok=True)
        target.symlink_to(text)
        return "copied"


def _is_log(file: Path) -> bool:
    """A database's logs are merged into its mirror."""
    return file.name.endswith(databases.LOGS) and databases.is_database(Path(str(file).rpartition("-")[0]))
