"""Running chunks through dask: on threads, on this machine's GPUs, or on a cluster."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import dask.system
import dask.threaded

from oto_tf.errors import ArgumentError
from oto_tf.inference.models import LocalModel, Model
from oto_tf.inference.restoration import chunk_threads

from ...geometry import Box
from . import process
from .job import Job
from .workers import current_worker, visible_gpus

Result = TypeVar("Result")

# One chunk's convolutions already spread over the cores, so more threads than this would only cost memory.
_MAX_DEFAULT_THREADS = 8
_CHUNKS_IN_A_GRAPH = 2048


def run_chunks(
    job: Job,
    chunks: Sequence[Box],
    work: Callable[[Box], Result],
    consume: Callable[[Box, Result], None],
    ready: Callable[[], None],
    workers: int | None,
    scheduler: str | None,
) -> None:
    """Calls `work` for each chunk, about in order, and then `consume` with its result, here but from any thread.

    On a cluster `work` is pickled once for each worker, and may run twice for a chunk if a worker dies.
    `ready` is called as the first chunk starts.
    """
    if workers is not None and workers < 1:
        raise ArgumentError(f"There is at least one worker. Received: workers={workers}")
    client = _active_client()
    processes = 0 if scheduler or client else _gpu_processes(job, workers)
    if not chunks:
        ready()
    elif scheduler or client or processes:
        from . import cluster

        if processes:
            client, workers = cluster.on_gpus(processes), None
        with cluster.connected(scheduler or client) as client:
            ready()
            cluster.run(client, chunks, work, consume, workers)
    else:
        threads = workers or default_threads(job.models)
        if any(isinstance(model, LocalModel) for model in job.models):
            process.start_backend(threads, len(chunks))
        for model in job.models:
            model.engine()
        ready()
        _run_on_threads(job, chunks, lambda chunk: consume(chunk, work(chunk)), threads)


def default_threads(models: Sequence[Model]) -> int:
    # A task that restores a whole file shares its machine with other workers.
    cores = worker.state.nthreads if (worker := current_worker()) else dask.system.CPU_COUNT
    return max([min(cores, _MAX_DEFAULT_THREADS), *(model.in_flight for model in models)])


def _active_client() -> Any:
    """The user's client. A task does not use it: tasks that wait for tasks can fill every worker."""
    if "distributed" not in sys.modules or current_worker():
        return None
    from distributed import default_client

    try:
        return default_client()
    except ValueError:
        return None


def _gpu_processes(job: Job, workers: int | None) -> int:
    """How many processes to start so that `workers` can have a GPU each; 0 where threads will do."""
    if not workers or workers < 2 or current_worker() or not any(isinstance(m, LocalModel) for m in job.models):
        return 0
    gpus = len(visible_gpus())
    return min(workers, gpus) if gpus > 1 else 0


def _run_on_threads(job: Job, chunks: Sequence[Box], work: Callable[[Box], None], threads: int) -> None:
    """Nothing runs after this returns or raises."""
    with chunk_threads(threads, job.models) as pool:
        for start in range(0, len(chunks), _CHUNKS_IN_A_GRAPH):
            batch = chunks[start : start + _CHUNKS_IN_A_GRAPH]
            # dask starts independent tasks from the last key to the first.
            graph = {f"restore-{len(batch) - i:06}": (partial(work, chunk),) for i, chunk in enumerate(batch)}
            dask.threaded.get(graph, list(graph), pool=pool)
