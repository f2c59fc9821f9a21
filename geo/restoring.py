"""Restoring one raster, file to file."""

import os
import shutil
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import rasterio

from oto_tf.codecs import Codec
from oto_tf.geometry import Box
from oto_tf.inference.models import Model, ModelLike

from .errors import DestinationError, SourceError
from .read import handles
from .read.access import GDAL_ERRORS, cause_of, gdal_name, is_virtual
from .read.mosaics.warping import Resolution, warped
from .read.sources.files_behind import files_behind, files_named
from .read.sources.joining import joined
from .read.sources.listing import Sources
from .run import chunking, journal
from .run.fingerprint import fingerprint, origin_tags, source_versions
from .run.job import Job, prepare
from .run.plan import Plan
from .run.progress import ProgressBar
from .run.scheduling import run_chunks
from .run.summary import Outcome, engines_of, note_on, outcomes_of, summarise
from .write import metadata
from .write.destination import check_not_a_source
from .write.output import Output, format_of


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


def restore(
    source: Sources,
    destination: str | os.PathLike[str],
    *,
    model: ModelLike = "fast",
    codec: Codec | str | None = None,
    aoi: Any = None,
    mosaic: bool = True,
    crs: Any = None,
    resolution: Resolution | None = None,
    resampling: str | None = None,
    chunk: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    creation_options: Mapping[str, object] | None = None,
    overwrite: bool = False,
    resume: bool = False,
    progress: bool = False,
) -> Report:
    """Restores a raster of any size into a lossless Cloud Optimized GeoTIFF, or a Zarr store.

    What cannot be improved is written with the same pixels, and the report says why.

    Args:
        source: A path or URL that GDAL can read. A list, a folder, STAC items or a table of paths is a mosaic.
        destination: The file to write, or a store if it ends in .zarr. It appears only when it is whole.
        model: "tiny", "fast", "best", a .keras file, a Keras model, or the grpc:// address of a served one.
        codec: How the source was compressed, if detection should be overridden: a codec value or a SPEC.
        aoi: A vector file or GeoDataFrame in any CRS. The result is cropped to it and masked outside it.
        mosaic: Whether several files make one result. If False, they are refused.
        crs: A CRS to warp to after restoring, such as "EPSG:3857". The grid is the one that gdalwarp would choose.
        resolution: The size of a pixel in the units of the CRS, or its width and height.
        resampling: gdalwarp's method for those two, such as "cubic" or "average". The default is "near".
        chunk: The side of a chunk in pixels. It changes memory and speed, not the result.
        workers: How many chunks are restored at once. With several GPUs and no cluster, how many of them are used.
        scheduler: The address of a dask scheduler. An active `dask.distributed.Client` is used without it.
        creation_options: Options of GDAL's COG driver, such as `{"COMPRESS": "DEFLATE"}`.
        overwrite: Whether an existing destination is replaced.
        resume: Whether to keep the chunks that an interrupted run finished.
        progress: Whether to show a progress bar on standard error.

    Example:
        >>> print(restore("ortho.tif", "clean.tif"))  # doctest: +SKIP
        Wrote clean.tif (100.0 Mpx in 11.2 s; ONNX Runtime in int8 on the CPU): restored jpeg:75,mode=420 with ...
    """
    output_format = format_of(destination)
    source = warped(joined(source) if mosaic else gdal_name(source), crs, resolution, resampling)
    check_not_a_source(Path(destination), _inputs(source, aoi, model))
    path = output_format.check_destination(destination, overwrite)
    # Each use of GDAL would set up an environment of its own, at a cost that counts for a small file.
    with rasterio.Env():
        try:
            job = prepare(source, model, codec, aoi)
        except BaseException:
            handles.forget_all()
            raise
        try:
            plan = chunking.plan_for(job, chunk)
            versions, options = source_versions(job.source, job.footprint), creation_options or {}
            with journal.locked(path) as folder, _explain_failure(path, folder, job):
                if resume and chunk is None and journal.has_chunks(folder):
                    plan = _with_earlier_chunks(plan, journal.earlier_state(folder))
                layout = metadata.describe(job, origin_tags(job.source, job.footprint, versions, options))
                output = output_format(folder, job, plan, layout, options)
                record = journal.Journal(folder, fingerprint(job, plan, versions), resume)
                left = _open(output, record, job, plan)
                resumed, pixels = len(record.finished), sum(box.area for box in left)
                note = " ".join(filter(None, (record.note, note_on(job.raster, output.not_kept))))
                with closing(ProgressBar(path.name, pixels, enabled=progress)) as bar:

                    def consume(box: Box, answer: tuple[Any, list[str]]) -> None:
                        record.add(plan.index(box), output.store(box, answer[0]), answer[1])
                        bar.advance(box.area)

                    with handles.cache_of(max(file.cache_for(plan.chunk[0]) for file in job.files)):
                        work = partial(_with_engines, output.work, job.models)
                        run_chunks(job.models, left, work, consume, bar.start, workers, scheduler)
                    _close_sources(job)
                    bar.finishing()
                    output.publish(record.finished, path, overwrite)
                journal.discard(folder)
        finally:
            _close_sources(job)
    seconds = time.perf_counter() - bar.started
    return Report(job.raster.label, path, outcomes_of(job), pixels, resumed, note, seconds, sorted(record.engines))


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
    try:
        try:
            yield
        except (OSError, *GDAL_ERRORS) as error:
            cause = getattr(error, "strerror", None) or cause_of(error)
            full = " The disk is full." if shutil.disk_usage(folder).free < 2**24 else ""
            raise DestinationError(f"Cannot write {path} ({cause}).{full}") from error
    except BaseException as error:
        # Repairing a damaged local file changes its fingerprint, so its chunks could never be resumed.
        damaged = isinstance(error, SourceError) and not any(is_virtual(region.name) for region in job.decisions)
        journal.discard(folder, keep_chunks=not damaged or job.raster.is_mosaic)
        if journal.has_chunks(folder) and not isinstance(error, journal.ResumeError):
            error.add_note(f"Finished chunks are kept in {folder}: run again with --resume, or delete it.")
        raise
