"""The figures of docs/guides/cluster.md: a 100 Gpx lazy array, worker memory over 1 Gpx, and what a chunk costs.

python benchmarks/lazy.py DATA WORK [--only lazy memory costs] [--gigapixels 1]

DATA holds train/naip_*.webp. WORK takes the inputs, which are kept, and about 2 GB of output for each Gpx.
"""

import argparse
import math
import os
import shutil
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import inputs
import numpy as np
import psutil

from oto_tf import geo

SIDE = 4096


def mosaic(data: Path, work: Path, gigapixels: float) -> Path:
    """A VRT of 16.8 Mpx JPEG GeoTIFFs. All are links to one, but each has its own name, so each is opened."""
    tile = inputs.mosaic(data, work / "tile.tif", SIDE, tiled=True, **inputs.YCBCR)
    across = math.ceil(math.sqrt(gigapixels * 1e9) / SIDE)
    files = [work / "tiles" / f"{index}.tif" for index in range(across**2)]
    files[0].parent.mkdir(exist_ok=True)
    for file in files:
        if not file.exists():
            file.hardlink_to(tile)
    return inputs.vrt(work / f"{across}x{across}.vrt", files, SIDE, across)


def timed(label: str, action: Callable[[], Any]) -> Any:
    wall, cpu = time.perf_counter(), time.process_time()
    result = action()
    wall, cpu, memory = time.perf_counter() - wall, time.process_time() - cpu, psutil.Process().memory_info().rss
    print(f"{label}: {wall:.2f} s, {cpu:.2f} CPU-s, process at {memory / 1e6:.0f} MB", flush=True)
    return result


def lazy(data: Path, work: Path, _: float) -> None:
    path = mosaic(data, work, 100)
    array = timed("100 Gpx ready, imports included", lambda: geo.open(path).oto.restore())
    print(f"  {array.shape}, {array.data.npartitions:,} chunks")
    timed("First window, which starts the engine", array[:, :1000, :1000].compute)
    for corner in (100_000, 50 * SIDE - 500):
        window = np.s_[:, corner : corner + 1000, corner : corner + 1000]
        timed(f"1000 px window at {corner:,}", lambda window=window: array[window].compute())


def memory(data: Path, work: Path, gigapixels: float) -> None:
    """Restores into Zarr on two worker processes of one thread, and watches them."""
    from distributed import Client

    from oto_tf.geo.run.cluster import local_cluster

    path, store, done, samples = mosaic(data, work, gigapixels), work / "out.zarr", threading.Event(), []
    with local_cluster(2, 1) as cluster, Client(cluster) as client:
        workers = [psutil.Process(pid) for pid in client.run(os.getpid).values()]

        def watch() -> None:
            while not done.wait(0.25):
                samples.append([worker.memory_info().rss / 1e6 for worker in (*workers, psutil.Process())])

        watcher = threading.Thread(target=watch)
        watcher.start()
        try:
            report = timed("Client and scheduler", lambda: geo.restore(path, store, overwrite=True))
        finally:
            done.set()
            watcher.join()
        cpu = sum(sum(worker.cpu_times()[:2]) for worker in workers)
    size = sum(file.stat().st_size for file in store.rglob("*") if file.is_file())
    shutil.rmtree(store)
    print(f"{report.pixels / 1e9:.2f} Gpx at {report.pixels / report.seconds / 1e6:.1f} Mpx/s")
    print(f"Workers: {cpu / report.pixels * 1e6:.3f} CPU-s/Mpx. Zarr: {size / report.pixels:.2f} bytes a pixel")
    peaks = np.array([part.max(axis=0) for part in np.array_split(np.array(samples), 5)]).round().astype(int)
    for name, row in zip(("Worker 1", "Worker 2", "Client"), peaks.T.tolist(), strict=True):
        print(f"{name}, peak MB in each fifth of the run: {row}")


def costs(data: Path, work: Path, _: float) -> None:
    """CPU time of each stage for one Mpx, and of scheduling one chunk that does nothing."""
    import zarr
    from distributed import Client

    from oto_tf.geo.run import cluster
    from oto_tf.geo.run.source import RestoredSource
    from oto_tf.geometry import Box

    def per_megapixel(label: str, action: Callable[[Box], Any], boxes: list[Box]) -> None:
        action(boxes[0])
        start = time.process_time()
        for box in boxes[1:]:
            action(box)
        print(f"{label}: {(time.process_time() - start) / sum(box.area for box in boxes[1:]) * 1e9:.0f} CPU-ms/Mpx")

    boxes = list(Box(0, 0, SIDE, SIDE).tiles(1024, 1024))
    with cluster.local_cluster(2, 1) as local, Client(local, set_as_default=False) as client:
        start, many = time.process_time(), boxes * 100
        cluster.run(client, many, len, lambda *_: None, None)
        print(f"Client and scheduler: {(time.process_time() - start) / len(many) * 1e3:.1f} CPU-ms a chunk")
    path = mosaic(data, work, 0.01)
    fast, best = (RestoredSource.open(path, model) for model in ("fast", "best"))
    per_megapixel("Decoding", fast.raster.read, boxes)
    per_megapixel("Decoding and restoring, fast", fast.read, boxes)
    per_megapixel("Decoding and restoring, best", best.read, list(Box(0, 0, 1024, 1536).tiles(512, 512)))
    from oto_tf.geo.write.zarr import compressors

    pixels = fast.read(boxes[0]).pixels.transpose(2, 0, 1)
    array = zarr.create_array(
        {}, shape=pixels.shape, chunks=pixels.shape, dtype="uint8", compressors=compressors(), zarr_format=2
    )
    per_megapixel("Compressing for Zarr", lambda _: array.set_basic_selection(..., pixels), boxes)


def main() -> None:
    parts = {part.__name__: part for part in (lazy, costs, memory)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--gigapixels", type=float, default=1)
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    for name in arguments.only:
        parts[name](arguments.data, arguments.work, arguments.gigapixels)


if __name__ == "__main__":
    main()
