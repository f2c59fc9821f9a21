"""Batches of patches that depend only on the seed and the step.

Each place in the global batch is a slot with its own endless sequence of tiles, and a step cuts one patch from a recent
tile of each slot. So a worker prepares only its own slots, any number of workers see the same global batch, and a
resumed run sees what it would have seen.
"""

import itertools
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import loky
import numpy as np

from .examples.base import Example, Examples
from .images import Sampler

Batch = dict[str, np.ndarray]

_SHUFFLE_BUFFER_TILES = 1024
_TILES_AHEAD = 4
_BATCHES_AHEAD = 4
_IDLE_SECONDS = 30  # An idle process then exits, so none outlives a killed run for long.
_TILE, _CUT, _VALIDATION = range(3)


@dataclass(frozen=True)
class Batches:
    """The training batches of a run.

    Attributes:
        sampler: Where windows come from.
        examples: What makes tiles of them.
        size: Patches in the global batch.
        seed: The run's seed.
        reuse: Patches cut from each tile, on average.
        workers: Processes that make tiles; with 1, a thread does.
    """

    sampler: Sampler
    examples: Examples
    size: int
    seed: int
    reuse: int
    workers: int

    def stream(self, first_step: int, slots: range) -> Generator[Batch, None, None]:
        """These slots of each batch from a step on, prepared ahead. Close it when done."""
        depth = max(1, _SHUFFLE_BUFFER_TILES // self.size)
        tile_pool, patch_pool = ThreadPoolExecutor(2 * self.workers - 1), ThreadPoolExecutor(min(self.workers, 2))
        # OpenJPEG holds the GIL. Unlike multiprocessing, loky neither forks TensorFlow nor reruns the user's script.
        processes = (
            loky.ProcessPoolExecutor(self.workers, timeout=_IDLE_SECONDS, env={"OMP_NUM_THREADS": "1"})
            if self.workers > 1
            else None
        )
        tile = partial(self._tile, processes)
        rounds: dict[int, list[Future[Example]]] = {}
        ready: deque[Future[Batch]] = deque()
        try:
            for step in itertools.count(first_step):
                newest = step // self.reuse
                buffered = range(max(0, newest + 1 - depth), newest + 1)
                if step == first_step or step % self.reuse == 0:
                    rounds = {
                        index: rounds.get(index) or [tile_pool.submit(tile, index, slot) for slot in slots]
                        for index in range(buffered.start, buffered.stop + _TILES_AHEAD)
                    }
                ready.append(patch_pool.submit(self._cut, step, slots, [rounds[index] for index in buffered]))
                if len(ready) > _BATCHES_AHEAD:
                    yield ready.popleft().result()
        finally:
            tile_pool.shutdown(cancel_futures=True)
            patch_pool.shutdown(cancel_futures=True)
            if processes:
                processes.shutdown()

    def _tile(self, processes: Executor | None, index: int, slot: int) -> Example:
        rng = np.random.default_rng((self.seed, _TILE, index, slot))
        window, side = self.examples.read(self.sampler, rng)
        if processes is None:
            return self.examples.make(window, side, rng)
        return processes.submit(self.examples.make, window, side, rng).result()

    def _cut(self, step: int, slots: range, rounds: Sequence[Sequence[Future[Example]]]) -> Batch:
        draws = np.random.default_rng((self.seed, _CUT, step)).random((self.size, 3))[slots.start : slots.stop]
        tiles = [rounds[int(draw * len(rounds))][slot].result() for slot, draw in enumerate(draws[:, 0])]
        return _patches(self.examples, tiles, draws[:, 1:].tolist())


def validation_batch(sampler: Sampler, examples: Examples, size: int) -> Batch:
    """The same held-out patches for every seed."""
    generators = (np.random.default_rng((0, _VALIDATION, index)) for index in range(size))
    tiles = [examples.make(*examples.read(sampler, rng), rng) for rng in generators]
    return _patches(examples, tiles, [(0.5, 0.5)] * size)


def _patches(examples: Examples, tiles: Sequence[Example], places: Sequence[Sequence[float]]) -> Batch:
    patch, grid = examples.patch, 1 if examples.cuts_anywhere else examples.grid
    cuts = []
    for tile, place in zip(tiles, places, strict=True):
        starts = (len(tile.pixels["clean"]) - patch) // grid + 1
        top, left = (int(fraction * starts) * grid for fraction in place)
        cuts.append({name: a[top : top + patch, left : left + patch] for name, a in tile.pixels.items()})
    pixels = {name: np.array([cut[name] for cut in cuts]) for name in cuts[0]}
    return pixels | {name: np.array([tile.values[name] for tile in tiles]) for name in tiles[0].values}
