"""Running chunks through dask."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import dask.system
import dask.threaded

from oto_tf.errors import ArgumentError
from oto_tf.geometry import Box
from oto_tf.restoring import in_flight

from .job import Job
from .raster import Block

Consumer = Callable[[Box, Block], None]

# One chunk's convolutions already spread over the cores, so more threads than this would only cost memory.
_MAX_DEFAULT_THREADS = 8
_CHUNKS_IN_A_GRAPH = 2048


def run_chunks(
    job: Job,
    chunks: Sequence[Box],
    consume: Consumer,
    ready: Callable[[], None],
    workers: int | None,
    scheduler: str | None,
) -> None:
    """Restores the chunks, about in order, and hands each to `consume`, from any thread.

    `ready` is called once the models are loaded. Nothing runs after this returns or raises.
    """
    if workers is not None and workers < 1:
        raise ArgumentError(f"There is at least one worker. Received: workers={workers}")
    for model in job.models if chunks else ():
        model.engine()
    ready()

    def work(chunk: Box) -> None:
        consume(chunk, job.source.read(chunk))

    threads = max([min(dask.system.CPU_COUNT, _MAX_DEFAULT_THREADS), *map(in_flight, job.models)])
    with ThreadPoolExecutor(workers or threads) as pool:
        for start in range(0, len(chunks), _CHUNKS_IN_A_GRAPH):
            batch = chunks[start : start + _CHUNKS_IN_A_GRAPH]
            # dask starts independent tasks from the last key to the first.
            graph = {f"restore-{len(batch) - i:06}": (partial(work, chunk),) for i, chunk in enumerate(batch)}
            dask.threaded.get(graph, list(graph), pool=pool)
