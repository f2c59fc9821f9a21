"""Counting what became of many files."""

from collections import Counter
from pathlib import Path

from ..mirror.zoom_folders import ZoomReport
from ..run.summary import Group, Outcome, counted
from ..write.running import Report
from .running import Result


class Tally:
    """`str(tally)` is the last line of a run.

    Attributes:
        failed: The error of each source that failed.
    """

    def __init__(self) -> None:
        self.failed: dict[str, Exception] = {}
        self._counts = Counter(dict.fromkeys(("restored", "unchanged", "copied", "done before"), 0))
        self._files, self._pixels, self._engines = Counter[Group](), Counter[Group](), set[str]()

    def add(self, source: str, result: Result) -> None:
        if isinstance(result, Exception):
            self.failed[source] = result
        elif isinstance(result, str):
            self._counts[result] += 1
        else:
            is_zoom_level = isinstance(result, ZoomReport)
            if not is_zoom_level:
                self._counts["restored" if result.restored else "unchanged"] += 1
            for each in result.outcomes:
                self._counts["restored" if each.model else "unchanged"] += each.files * is_zoom_level
                self._files[group := (each.codec, each.basis, each.model, each.reason)] += each.files
                self._pixels[group] += each.pixels
            self._engines.update(result.engines)

    def report(self, source: str, destination: Path, seconds: float) -> Report:
        outcomes = [Outcome(*group, self._files[group], pixels) for group, pixels in self._pixels.most_common()]
        return Report(source, destination, outcomes, self._pixels.total(), 0, str(self), seconds, sorted(self._engines))

    def __str__(self) -> str:
        outcomes = ", ".join(f"{count} {word}" for word, count in self._counts.items() if count or word == "restored")
        ending = f", {len(self.failed)} failed: {', '.join(self.failed)}" if self.failed else "."
        return f"{counted(self._counts.total() + len(self.failed), 'file')}: {outcomes}{ending}"
