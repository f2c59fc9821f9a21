"""What a run writes beside its model: a checkpoint and logs."""

import csv
import json
import os
import time
import zipfile
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import ArgumentError, OtoError
from ..extras import require
from ..files import write_atomically

CHECKPOINT_FORMAT = 1


class Progress(NamedTuple):
    """Where a run stands. It is also a row of the log.

    Attributes:
        step: Steps done.
        seconds: Time spent, over all resumed parts.
        fraction: How much of the run is done, from 0 to 1.
        loss: The mean loss since the last report.
        rate: The learning rate.
        gain: The gain in dB on the held-out patches, if it was measured just now.
    """

    step: int
    seconds: float
    fraction: float
    loss: float
    rate: float
    gain: float | None = None


class Records:
    """The files of one run: OUT.keras, OUT.keras.checkpoint while it is unfinished, and OUT.keras.csv."""

    def __init__(self, out: str | os.PathLike[str], tensorboard: str | os.PathLike[str] | None = None) -> None:
        self.out, self.tensorboard = Path(out), tensorboard
        if self.out.suffix != ".keras":
            raise ArgumentError(f"A model's file name ends in .keras. Received: {out}")
        self.checkpoint, self.log = (self.out.with_name(f"{self.out.name}.{end}") for end in ("checkpoint", "csv"))
        self._events: Any = None

    def check(self, *, resume: bool, overwrite: bool) -> None:
        """Refuses, before any work, a run that would destroy another or could not be saved."""
        if not self.out.parent.is_dir() or not os.access(self.out.parent, os.W_OK) or self.out.is_dir():
            raise ArgumentError(
                f"The model goes to a file in a folder that exists and is writable. Received: {self.out}"
            )
        if self.checkpoint.exists() and not (resume or overwrite):
            raise OtoError(f"{self.checkpoint} is an unfinished run. Use --resume to carry on, or --overwrite.")
        if self.out.exists() and not overwrite and not (resume and self.checkpoint.exists()):
            raise OtoError(f"{self.out} exists. Use --overwrite to replace it, or --init to train on from it.")
        if self.tensorboard is not None:
            require("tensorboard", extra="train")
            if Path(self.tensorboard).is_file():
                raise ArgumentError(f"TensorBoard's logs go in a folder. Received: the file {self.tensorboard}")

    def save_checkpoint(self, identity: dict[str, Any], progress: Progress, state: Sequence[np.ndarray]) -> None:
        header = {"format": CHECKPOINT_FORMAT, "run": identity, "step": progress.step, "seconds": progress.seconds}
        content = BytesIO()
        np.savez(content, *state, header=json.dumps(header))
        write_atomically(self.checkpoint, content.getvalue())

    def load_checkpoint(self, identity: dict[str, Any]) -> tuple[int, float, list[np.ndarray]]:
        """The step, the seconds spent, and the weights and optimiser state."""
        try:
            with np.load(self.checkpoint) as archive:
                header = json.loads(str(archive["header"]))
                state = [archive[f"arr_{index}"] for index in range(len(archive) - 1)]
        except (ValueError, KeyError, EOFError, zipfile.BadZipFile):
            raise OtoError(f"{self.checkpoint} is not a checkpoint. Use --overwrite to start afresh.") from None
        if header["format"] != CHECKPOINT_FORMAT:
            raise OtoError(f"{self.checkpoint} has checkpoint format {header['format']}, from another oto-tf.")
        wanted = json.loads(json.dumps(identity))
        for name in wanted | header["run"]:
            if header["run"].get(name) != (value := wanted.get(name)):
                raise OtoError(
                    f"{self.checkpoint} was made with {name}={header['run'].get(name)}. Repeat that run's options, "
                    f"or use --overwrite in place of --resume. Received: {name}={value}"
                )
        return header["step"], header["seconds"], state

    def start_logs(self, step: int) -> None:
        """Starts the logs, keeping what was logged up to the step that a run resumes from."""
        lines = self.log.read_text().splitlines(keepends=True)[1:] if step and self.log.exists() else []
        kept = [line for line in lines if line.endswith("\n") and int(line.split(",")[0]) <= step]
        write_atomically(self.log, "".join([",".join(Progress._fields) + "\n", *kept]).encode())
        if self.tensorboard is not None:
            from tensorboard.summary.writer.event_file_writer import EventFileWriter

            self._events = EventFileWriter(os.fspath(self.tensorboard))

    def append(self, progress: Progress) -> None:
        with self.log.open("a", newline="") as file:
            csv.writer(file, lineterminator="\n").writerow(f"{v:.6g}" if isinstance(v, float) else v for v in progress)
        if self._events is not None:
            from tensorboard.compat.proto.event_pb2 import Event

            event = Event(wall_time=time.time(), step=progress.step)
            for name in ("loss", "rate", "gain"):
                if (value := getattr(progress, name)) is not None:
                    event.summary.value.add(tag=name, simple_value=value)
            self._events.add_event(event)
            self._events.flush()

    def close(self) -> None:
        if self._events is not None:
            self._events.close()
