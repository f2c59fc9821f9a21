"""Chunks on `dask.distributed`. Only a few chunks are submitted at a time, so the scheduler's load stays flat."""

import itertools
import logging
import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager, suppress
from functools import cache
from typing import Any

import dask
import distributed

from oto_tf.backend import cpu_count
from oto_tf.errors import OtoError
from oto_tf.geometry import Box

from ..errors import SourceError
from ..read import handles
from ..read.hooks.reports import GDAL_ERRORS
from . import workers

# One chunk runs while the next waits on the worker.
_CHUNKS_PER_THREAD = 2
_SECONDS_BETWEEN_COUNTS = 2
_SECONDS_TO_DRAIN = 60
_MAX_THREADS_PER_GPU = 8


class ClusterError(OtoError):
    """A cluster cannot be reached, or cannot do the work."""


def local_cluster(processes: int, threads: int) -> distributed.LocalCluster:
    """Worker processes on this machine. They are spawned, not forked, and every port is on loopback."""
    with dask.config.set({"distributed.worker.multiprocessing-method": "spawn"}):
        return distributed.LocalCluster(
            n_workers=processes,
            threads_per_worker=threads,
            processes=True,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.ERROR,
        )


@cache
def on_gpus(processes: int) -> distributed.Client:
    """A process for each GPU. They stay until Python exits, so that a folder of files starts them once."""
    threads = min(max(cpu_count() // processes, 2), _MAX_THREADS_PER_GPU)
    return distributed.Client(local_cluster(processes, threads), set_as_default=False)


@contextmanager
def connected(cluster: str | distributed.Client) -> Iterator[distributed.Client]:
    """The client itself, or one for a scheduler's address that is closed afterwards."""
    if isinstance(cluster, distributed.Client):
        yield cluster
        return
    try:
        client = distributed.Client(cluster, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ClusterError(f"No dask scheduler answers at {cluster} ({error}).") from None
    with closing(client):
        yield client


def run(
    client: distributed.Client,
    chunks: Sequence[Box],
    work: Callable[[Box], Any],
    consume: Callable[[Box, Any], None],
    limit: int | None,
) -> None:
    """Runs `work` on the workers and `consume` here, with at most `limit` chunks under way."""
    plugin = _JobPlugin(work)
    pending: dict[distributed.Future, Box] = {}
    try:
        _register(client, plugin)
        if not client.nthreads():
            warnings.warn("The cluster has no workers yet. Waiting for one.", stacklevel=2)
        _submit_all(client, plugin.name, chunks, consume, limit, pending)
    except distributed.KilledWorker:
        raise ClusterError(
            "The same chunk was on several workers as they died. Give them more memory, or use a smaller --chunk."
        ) from None
    except Exception as error:
        if _is_disconnection(error):
            raise ClusterError("The connection to the dask scheduler was lost.") from None
        # Chunks that have started cannot be stopped, and may be writing.
        with suppress(Exception):
            distributed.wait(list(pending), _SECONDS_TO_DRAIN)
        raise
    finally:
        if client.status == "running":
            with suppress(Exception):
                client.cancel(list(pending))
                client.unregister_worker_plugin(plugin.name)


def _is_disconnection(error: Exception) -> bool:
    # dask's OSErrors have no errno, unlike those of a disk.
    from_dask = isinstance(error, OSError) and error.errno is None and not isinstance(error, GDAL_ERRORS)
    return from_dask or isinstance(error, CancelledError | distributed.client.ClosedClientError)


def _submit_all(
    client: distributed.Client,
    name: str,
    chunks: Sequence[Box],
    consume: Callable[[Box, Any], None],
    limit: int | None,
    pending: dict[distributed.Future, Box],
) -> None:
    waiting, finished = enumerate(chunks), distributed.as_completed(loop=client.loop)
    room, counted = limit or 0, float("-inf")
    while True:
        if limit is None and time.monotonic() - counted > _SECONDS_BETWEEN_COUNTS:
            # Workers come and go. The spare chunks tell an adaptive cluster to grow.
            room, counted = _CHUNKS_PER_THREAD * (sum(client.nthreads().values()) + 1), time.monotonic()
        for index, chunk in itertools.islice(waiting, max(room - len(pending), 0)):
            future = client.submit(_work_on, name, *chunk, key=(name, index), priority=-index)
            pending[future] = chunk
            finished.add(future)
        if not pending:
            return
        batch = finished.next_batch()
        good = [future for future in batch if future.status == "finished"]
        for future, result in zip(good, client.gather(good), strict=True):
            consume(pending.pop(future), result)
        for future in set(batch) - set(good):
            consume(pending.pop(future), future.result())


class _JobPlugin(distributed.WorkerPlugin):
    """Sends the job and its model once to each worker, including those that start later."""

    def __init__(self, work: Callable[[Box], Any]) -> None:
        self.work, self.name = work, f"restore-{uuid.uuid4().hex}"

    def teardown(self, worker: distributed.Worker) -> None:
        handles.forget_all()


def _register(client: distributed.Client, plugin: _JobPlugin) -> None:
    try:
        client.register_plugin(plugin, plugin.name)
    except (ImportError, AttributeError) as error:
        raise ClusterError(f"The workers need this version of oto-tf installed ({error}).") from None


def _work_on(name: str, *edges: int) -> Any:
    workers.prepare()
    worker = workers.current_worker()
    try:
        return worker.plugins[name].work(Box(*edges))
    except SourceError as error:
        error.add_note(f"That was on the worker {worker.address}; each must find the source under the same name.")
        raise
