"""The progress of one file, on standard error."""

import time
from datetime import timedelta

import rich.progress
from rich.console import Console
from rich.text import Text

_SECONDS_BETWEEN_LOG_LINES = 30


class _Rate(rich.progress.ProgressColumn):
    def render(self, task: rich.progress.Task) -> Text:
        return Text(f"{task.speed / 1e6:.1f} Mpx/s" if task.speed else "")


class ProgressBar:
    """A bar with the rate and the time left on a terminal, or a line every 30 seconds in a log."""

    def __init__(self, name: str, pixels: int, enabled: bool) -> None:
        console = Console(stderr=True)
        self.name, self.started = name, time.perf_counter()
        self._logs, self._last_line = enabled and not console.is_interactive, self.started
        self._bar = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.TaskProgressColumn(),
            _Rate(),
            rich.progress.TimeRemainingColumn(),
            console=console,
            transient=True,
            refresh_per_second=4,
            disable=not (enabled and console.is_interactive),
        )
        self._task = self._bar.add_task(f"Restoring {name}", total=pixels, start=False)

    def close(self) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def start(self) -> None:
        self.started = self._last_line = time.perf_counter()
        self._bar.start_task(self._task)
        self._bar.start()

    def advance(self, pixels: int) -> None:
        self._bar.advance(self._task, pixels)
        now, task = time.perf_counter(), self._bar.tasks[0]
        if self._logs and task.speed and now - self._last_line > _SECONDS_BETWEEN_LOG_LINES:
            self._last_line = now
            left = timedelta(seconds=task.time_remaining or 0)
            line = f"{task.description}: {task.percentage:.0f}%, {_Rate().render(task)}, {left} left"
            self._bar.console.print(line, markup=False, highlight=False, soft_wrap=True)

    def finishing(self) -> None:
        """Shows a bar without a total, because GDAL reports no progress on overviews and compression."""
        self._bar.remove_task(self._task)
        self._task = self._bar.add_task(f"Compressing {self.name}", total=None)
