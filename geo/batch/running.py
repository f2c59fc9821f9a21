"""Restoring many files. Small files are restored in parallel, because one alone cannot keep the cores busy."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal

from oto_tf.errors import OtoError
from oto_tf.inference.models import resolve
from oto_tf.inference.restoration import chunk_side, chunk_threads

from ..errors import DestinationError
from ..mirror.databases import is_database
from ..mirror.files import mirror_file
from ..read.access import gdal_name, settings
from ..read.raster import Raster
from ..run.scheduling import default_threads
from ..write.finished import expected_tags, tags_of, why_not_finished
from ..write.output import SAME
from ..write.running import Options, Report, write_raster
from .forking import can_fork, forked_pool
from .pairing import check_not_an_original

Pair = tuple[str, Path]
Result = Report | Exception | Literal["copied", "done before"]

_SMALL_SIDE, _SMALL_PIXEL_BYTES = 1024, 8


def restore_all(pairs: Sequence[Pair], options: Options) -> Generator[tuple[str, Result]]:
    """Yields each source with its report or its error. An error does not stop the others."""
    waiting = iter(pairs)
    for pair in waiting:
        yield pair[0], (result := _restore(pair, options))
        # Starting TensorFlow silences standard error for a while, so files run one by one until it has started.
        if isinstance(result, Report) and result.restored and not options["scheduler"]:
            break
    if rest := list(waiting):
        yield from _small_first(rest, options, can_fork((source for source, _ in pairs), options["aoi"]))


def _small_first(pairs: Sequence[Pair], options: Options, fork: bool) -> Iterator[tuple[str, Result]]:
    models = [] if isinstance(model := resolve(options["model"]), str) else [model]
    side = min([options["chunk"] or _SMALL_SIDE, _SMALL_SIDE, *map(chunk_side, models)])
    attempt = partial(_restore_if_small, options={**options, "workers": 1, "progress": False}, side=side)
    # With one to spare, no core idles while a result goes to the disk.
    large, count = [], min(options["workers"] or default_threads(models) + 1, len(pairs))
    with forked_pool(count) if fork else chunk_threads(count, models) as pool:
        try:
            for pair, result in zip(pairs, pool.map(attempt, pairs), strict=True):
                if result is None:
                    large.append(pair)
                else:
                    yield pair[0], result
        finally:
            pool.shutdown(wait=fork, cancel_futures=True)  # `chunk_threads` interrupts a server before it waits.
    for pair in large:
        yield pair[0], _restore(pair, options)


@settings()  # Once for the file, and not for each use of GDAL.
def _restore_if_small(pair: Pair, options: Options, side: int) -> Result | None:
    """A file is small if it needs no more memory than a chunk does."""
    with suppress(Exception):  # Restoring it will report the error.
        if options["format"] == SAME and is_database(Path(pair[0])):
            return None
        raster = Raster.open(pair[0])
        if raster.extent.area * max(raster.pixel_bytes, _SMALL_PIXEL_BYTES) > side**2 * _SMALL_PIXEL_BYTES:
            return None
    result = _restore(pair, options)
    # An unforeseen error may not survive pickling, so the main process meets it again.
    return None if isinstance(result, Exception) and not isinstance(result, OtoError | OSError) else result


def _restore(pair: Pair, options: Options) -> Result:
    source, target = pair
    try:
        if options["format"] == SAME:
            return mirror_file(Path(source), target, options)
        if options["resume"] and target.exists():
            if (reason := why_not_finished(tags_of(target), expected_tags(source, options))) is None:
                return "done before"
            if not options["overwrite"]:
                raise DestinationError(f"{target} exists, but {reason}. Add --overwrite to replace it.")
        check_not_an_original(source, target)
        target.parent.mkdir(parents=True, exist_ok=True)
        return write_raster(gdal_name(source), target, options)
    except Exception as error:
        return error
