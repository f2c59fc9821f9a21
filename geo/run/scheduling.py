"""Running chunks on threads, on this machine's GPUs, or on a dask cluster."""

import sys
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, as_completed, wait
from typing import Any, Protocol

from oto_tf.backend import visible_gpus
from oto_tf.errors import ArgumentError
from oto_tf.geometry import Box
from oto_tf.inference.engines.choice import choose_runtime
from oto_tf.inference.models import Model
from oto_tf.inference.restoration import chunk_threads, threads_for

from .workers import current_worker


class Chunked(Protocol):
    """What the scheduler needs of a `Job`, or of other work that comes in chunks."""

    @property
    def models(self) -> list[Model]: ...

    def decode_ahead(self, chunk: Box, /) -> None: ...


def run_chunks[Result](
    job: Chunked,
    chunks: Sequence[Box],
    work: Callable[[Box], Result],
    consume: Callable[[Box, Result], None],
    ready: Callable[[], None],
    workers: int | None,
    scheduler: str | None,
) -> None:
    """Calls `work` for each chunk, roughly in order, and passes the result to `consume` in any thread of this process.

    On a cluster `work` is pickled once for each worker, and may run twice for a chunk if a worker dies.
    `ready` is called as the first chunk starts.
    """
    if workers is not None and workers < 1:
        raise ArgumentError(f"There is at least one worker. Received: workers={workers}")
    models, client = job.models, _active_client()
    processes = 0 if scheduler or client else _gpu_processes(models, workers)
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
        threads = workers or default_threads(models)
        for model in models:
            model.engine()
        ready()
        _run_on_threads(job, chunks, lambda chunk: consume(chunk, work(chunk)), threads)


def default_threads(models: Sequence[Model]) -> int:
    # A task that restores a whole file shares its machine with other workers.
    return threads_for(models, worker.state.nthreads if (worker := current_worker()) else None)


def _active_client() -> Any:
    """The user's dask client. Inside a task there is none, because tasks that wait for tasks can deadlock."""
    if "distributed" not in sys.modules or current_worker():
        return None
    from distributed import default_client

    try:
        return default_client()
    except ValueError:
        return None


def _gpu_processes(models: Sequence[Model], workers: int | None) -> int:
    """How many processes to start so that `workers` can have a GPU each; 0 where threads will do."""
    if not workers or workers < 2 or current_worker() or (gpus := len(visible_gpus())) < 2:
        return 0
    on_gpu = any(model.is_local and choose_runtime(model.card).device == "GPU" for model in models)
    return min(workers, gpus) if on_gpu else 0


def _run_on_threads(job: Chunked, chunks: Sequence[Box], work: Callable[[Box], None], threads: int) -> None:
    """A chunk is submitted only when a thread is free, so none starts after a failure."""
    running: set[Future[None]] = set()
    with chunk_threads(threads, job.models) as pool:
        if len(chunks) == 1:
            return work(chunks[0])  # Starting a thread would cost a small file 2 ms.
        for chunk in chunks:
            if threads > 1:
                job.decode_ahead(chunk)
            done, running = wait(running, None if len(running) == threads else 0, FIRST_COMPLETED)
            for future in done:
                future.result()
            running.add(pool.submit(work, chunk))
        for future in as_completed(running):
            future.result()
