"""Restoring one raster, file to file."""

import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

from oto_tf.codecs import Codec
from oto_tf.geometry import Box
from oto_tf.inference.models import Model, ModelLike

from ..errors import DestinationError, SourceError
from ..read import handles
from ..read.access import cause_of, is_virtual, settings
from ..read.hooks.reports import GDAL_ERRORS
from ..read.mosaics.warping import Resolution, warped
from ..read.sources.files_behind import files_behind, files_named
from ..run import chunking, journal
from ..run.fingerprint import fingerprint, origin_tags, source_versions
from ..run.job import Job, prepare
from ..run.plan import Plan
from ..run.progress import ProgressBar
from ..run.scheduling import run_chunks
from ..run.summary import Outcome, engines_of, note_on_images, note_on_losses, outcomes_of, summarise
from . import metadata, quality
from .destination import check_not_a_source, copy
from .output import Output, format_of

PathLike = str | os.PathLike[str]


class Options(TypedDict):
    """The keyword arguments of `geo.restore` that apply to each file."""

    model: ModelLike
    codec: Codec | str | None
    format: str | None
    aoi: Any
    crs: Any
    resolution: Resolution | None
    resampling: str | None
    chunk: int | None
    workers: int | None
    scheduler: str | None
    creation_options: Mapping[str, object]
    overwrite: bool
    resume: bool
    progress: bool


@dataclass(frozen=True)
class Report:
    """What was done. `str(report)` says it in one line.

    Attributes:
        source: The source's name, without any secret.
        destination: The file that was written.
        outcomes: What happened to the source, or to each group of a mosaic's files.
        pixels: How many pixels this run processed.
        resumed: How many chunks an earlier run had finished.
        note: What else the user should know, in sentences; usually empty.
        seconds: The time from the first chunk to the whole file.
        engines: What ran the models, with its precision and device. On a cluster, what the workers used.
    """

    source: str
    destination: Path
    outcomes: list[Outcome]
    pixels: int
    resumed: int
    note: str
    seconds: float
    engines: list[str]

    @property
    def restored(self) -> bool:
        """Whether any of it was restored, and not just copied."""
        return any(outcome.model for outcome in self.outcomes)

    def __str__(self) -> str:
        resumed = f", resumed after {self.resumed:,} chunks" if self.resumed else ""
        size = f"{self.pixels / 1e6:,.{1 if self.pixels > 1e6 else 3}f} Mpx"
        engines = f"; {' and '.join(self.engines)}" if self.engines else ""
        wrote = f"Wrote {self.destination} ({size} in {self.seconds:.1f} s{resumed}{engines})"
        return f"{wrote}: {summarise(self.outcomes)}. {self.note}".rstrip()


def write_raster(source: str, destination: PathLike, options: Options, mirrored: bool = False) -> Report:
    """Restores one source, which may be a mosaic. `mirrored` is as for a `Layout`; then a copy may do."""
    source = warped(source, options["crs"], options["resolution"], options["resampling"])
    check_not_a_source(Path(destination), _inputs(source, options["aoi"], options["model"]))
    kind = format_of(destination, options["format"], mirrored)
    path = kind.check_destination(destination, options["overwrite"])
    # Each use of GDAL would apply the settings anew, at a cost that counts for a small file.
    with settings():
        try:
            job = prepare(source, options["model"], options["codec"], options["aoi"])
        except BaseException:
            handles.forget_all()
            raise
        try:
            if mirrored and not job.models:
                copy(Path(source), path)
                return Report(job.raster.label, path, outcomes_of(job), job.raster.extent.area, 0, "", 0, [])
            plan = chunking.plan_for(job, options["chunk"], options["workers"])
            versions, coding = source_versions(job.source, job.footprint), options["creation_options"]
            with journal.locked(path) as folder, _explain_failure(path, folder, job):
                if options["resume"] and options["chunk"] is None and journal.has_chunks(folder):
                    plan = _with_earlier_chunks(plan, journal.earlier_state(folder))
                layout = metadata.describe(job, origin_tags(job.source, job.footprint, versions, coding), mirrored)
                output = kind.output(folder, job, plan, layout, coding)
                record = journal.Journal(folder, fingerprint(job, plan, versions), options["resume"])
                left = _open(output, record, job, plan)
                resumed, pixels = len(record.finished), sum(box.area for box in left)
                with closing(ProgressBar(path.name, pixels, enabled=options["progress"])) as bar:

                    def consume(box: Box, answer: tuple[Any, list[str]]) -> None:
                        record.add(plan.index(box), output.store(box, answer[0]), answer[1])
                        bar.advance(box.area)

                    with handles.cache_of(max(file.cache_for(plan.chunk[0]) for file in job.files)):
                        work = partial(_with_engines, output.work, job.models)
                        run_chunks(job, left, work, consume, bar.start, options["workers"], options["scheduler"])
                    other_images = note_on_images(job.raster)
                    _close_sources(job)
                    bar.finishing()
                    cost = output.publish(record.finished, path, options["overwrite"])
                # A mirror keeps what no format does, in the source's own segments and sidecars.
                lost = [noun for noun in output.not_kept if not (mirrored and noun in layout.not_kept)]
                notes = [cost, record.note, note_on_losses(job.raster, lost), other_images]
                journal.discard(folder)
        finally:
            _close_sources(job)
    seconds = time.perf_counter() - bar.started
    outcomes = outcomes_of(job)
    if cost == quality.AS_STORED:
        outcomes = [replace(each, model=None, reason=cost) if each.model else each for each in outcomes]
    note = " ".join(each for each in notes if each not in ("", quality.AS_STORED))
    return Report(job.raster.label, path, outcomes, pixels, resumed, note, seconds, sorted(record.engines))


def _with_engines(work: Callable[[Box], Any], models: Sequence[Model], chunk: Box) -> tuple[Any, list[str]]:
    """Runs where the chunk is restored, as a worker may have other hardware than this process."""
    return work(chunk), engines_of(models)


def _open(output: Output, record: journal.Journal, job: Job, plan: Plan) -> list[Box]:
    """Opens the output with what an earlier run finished, and returns the chunks that are left."""
    output.open()
    record.recover(output.is_intact)
    chunks = chunking.chunks_with_data(job, plan)
    left = [box for box in chunks if plan.index(box) not in record.finished]
    output.check_space(chunks, left)
    return left


def _close_sources(job: Job) -> None:
    if job.raster.is_mosaic:
        handles.forget_all()
    else:  # Other threads may be restoring other files, which they would have to open again.
        handles.forget(job.raster.name)


def _inputs(source: str | os.PathLike[str], *others: object) -> Iterator[str]:
    """Every file that a run reads. It is lazy, because they matter only where there is something to replace."""
    yield from files_behind(source)
    for name in others:
        if isinstance(name, str | os.PathLike):
            yield from files_named(os.fspath(name))


def _with_earlier_chunks(plan: Plan, earlier: Mapping[str, Any]) -> Plan:
    if earlier.get("format") != journal.FORMAT:
        return plan
    rows, columns = earlier["chunk size"]
    return replace(plan, chunk=(rows, columns))


@contextmanager
def _explain_failure(path: Path, folder: Path, job: Job) -> Iterator[None]:
    """Turns a failure to write into one line, and says what was kept for a second run."""

    def is_lost(error: BaseException) -> bool:
        """Repairing a damaged local file changes its fingerprint, so its chunks could never be resumed."""
        damaged = isinstance(error, SourceError) and not any(is_virtual(region.name) for region in job.decisions)
        return damaged and not job.raster.is_mosaic

    with journal.kept_on_failure(folder, is_lost):
        try:
            yield
        except (OSError, *GDAL_ERRORS) as error:
            cause = getattr(error, "strerror", None) or cause_of(error)
            full = " The disk is full." if shutil.disk_usage(folder).free < 2**24 else ""
            raise DestinationError(f"Cannot write {path} ({cause}).{full}") from error
