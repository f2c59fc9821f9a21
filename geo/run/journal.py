"""The work folder beside a destination, and the record of finished chunks from which a run resumes."""

import json
import os
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from ..errors import DestinationError

FORMAT = 2
_LOCK, _STATE, _JOURNAL = "lock", "state.json", "journal"
TILES = "tiles.sqlite"
_RESUMABLE = {_STATE, _JOURNAL, TILES, f"{TILES}-journal", "pixels.tif", "mask.tif", "store.zarr"}
_ENGINE = "engine"


class ResumeError(DestinationError):
    """The chunks of an earlier run do not fit this one."""


def folder_for(destination: Path) -> Path:
    # A shortened name leaves room under the file system's limit; the checksum keeps it unique.
    name = destination.name
    short = name if len(name) < 60 else f"{name[:50]}{zlib.crc32(os.fsencode(name))}"
    return destination.with_name(f".{short}.partial")


@contextmanager
def locked(destination: Path) -> Iterator[Path]:
    """The destination's work folder, locked against other runs. It is removed afterwards unless it has chunks."""
    folder = folder_for(destination)
    lock = filelock.FileLock(folder / _LOCK, blocking=False)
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


@contextmanager
def kept_on_failure(folder: Path, is_lost: Callable[[BaseException], bool] = lambda _: False) -> Iterator[None]:
    """Keeps the finished chunks for a second run unless they are lost anyway, and says so in the error."""
    try:
        yield
    except BaseException as error:
        discard(folder, keep_chunks=not is_lost(error))
        if has_chunks(folder) and not isinstance(error, ResumeError):
            error.add_note(f"Finished chunks are kept in {folder}: run again with --resume, or delete it.")
        raise


def has_chunks(folder: Path) -> bool:
    return (folder / _JOURNAL).exists() and (folder / _JOURNAL).stat().st_size > 0


def discard(folder: Path, keep_chunks: bool = False) -> None:
    """Empties a work folder, except for what a resumed run needs if `keep_chunks`."""
    for entry in folder.iterdir():
        if entry.name == _LOCK or (keep_chunks and entry.name in _RESUMABLE):
            continue
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink(missing_ok=True)


def checksum(parts: Iterable[bytes | memoryview]) -> str:
    return "-".join(f"{zlib.crc32(part):08x}" for part in parts)


class Journal:
    """One line for each finished chunk, with the checksum of what was stored.

    Args:
        folder: A locked work folder. It is emptied unless the run resumes.
        fingerprint: All that decides the pixels.
        resume: Whether to keep an earlier run's chunks, if there are any.

    Attributes:
        finished: The checksum of each finished chunk, by its index.
        engines: What restored them, here or on a cluster's workers.
        note: A sentence if an earlier run's chunks had to be redone, and otherwise empty.
    """

    def __init__(self, folder: Path, fingerprint: dict[str, Any], resume: bool) -> None:
        self.path, self.resumed, self.note = folder / _JOURNAL, resume and has_chunks(folder), ""
        self.finished: dict[int, str] = {}
        self.engines: set[str] = set()
        state = {"format": FORMAT, **fingerprint}
        if self.resumed and (reason := _why_outdated(earlier_state(folder), state)):
            self.resumed, self.note = False, f"The chunks of the interrupted run were redone, because {reason}."
        discard(folder, keep_chunks=self.resumed)
        if not self.resumed:
            (folder / _STATE).write_text(json.dumps(state))

    def add(self, index: int, stored: str, engines: Iterable[str] = ()) -> None:
        """Records a chunk, and the engines that restored it. It may be called from several threads."""
        known, given = set(self.engines), set(engines)
        # int8 and float differ by more than a level, so a result that mixed them would have seams.
        if known and any("int8" in name for name in known ^ given):
            raise DestinationError(
                f"One result cannot mix {' and '.join(sorted(known ^ given))}. "
                "Set OTO_ENGINE alike on all workers, and when resuming."
            )
        self.engines |= given
        # The line break comes first, so that a line which a crash cut short cannot spoil the next.
        with self.path.open("a") as journal:
            journal.write("".join(f"\n{_ENGINE} {name}." for name in given - known) + f"\n{index} {stored}.")
        self.finished[index] = stored

    def recover(self, is_intact: Callable[[int, str], bool]) -> None:
        """Counts the earlier run's chunks as finished if they are intact. After a power cut some may not be."""
        lines = self.path.read_text(errors="replace").splitlines() if self.resumed else ()
        entries = [line[:-1].partition(" ") for line in lines if line.endswith(".")]
        recorded = {int(key): stored for key, _, stored in entries if key.isdigit()}
        self.finished = {index: stored for index, stored in recorded.items() if is_intact(index, stored)}
        self.engines = {name for key, _, name in entries if key == _ENGINE}


def earlier_state(folder: Path) -> dict[str, Any]:
    """The fingerprint of the run whose chunks a work folder holds."""
    with suppress(OSError, ValueError):
        if isinstance(state := json.loads((folder / _STATE).read_text()), dict):
            return state
    raise ResumeError("Cannot resume: the record of the first run is damaged. Run without --resume.")


def _why_outdated(earlier: dict[str, Any], state: dict[str, Any]) -> str | None:
    """Why the earlier chunks must be redone, if the software has changed.

    Raises:
        ResumeError: The user has changed something, perhaps by mistake, which undoing would save the chunks.
    """
    if earlier.get("format") != FORMAT:
        return "another version of oto-tf made them"
    if not (changed := _differences(earlier, state)):
        return None
    if changed[0] == "revision":
        parts = (
            part for pair in zip(earlier["revision"], state["revision"], strict=True) for part in _differences(*pair)
        )
        return f"they were made with a different revision of the {' and '.join(dict.fromkeys(parts))}"
    files = list(filter(None, _differences(earlier["source"], state["source"]))) if changed[0] == "source" else []
    raise ResumeError(
        f"Cannot resume: the {changed[0]} has changed since the first run{f' ({files[0]})' if files else ''}. "
        "Undo that, or run without --resume."
    )


def _differences(earlier: dict[str, Any], now: dict[str, Any]) -> list[str]:
    return [key for key in now | earlier if earlier.get(key) != now.get(key)]
