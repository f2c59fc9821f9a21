"""Views and `--crs` against restoring to a file first. It needs gdalwarp, and takes about a minute on two cores.

python benchmarks/tools.py [--side PX] [--model SIZE] [--soak SECONDS]
"""

import argparse
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path

import inputs
import numpy as np
import psutil
import rasterio
from rasterio.enums import Resampling
from rasterio.transform import from_origin

from oto_tf import geo

COG = "-of", "COG", "-co", "COMPRESS=ZSTD", "-co", "LEVEL=1", "-co", "PREDICTOR=YES", "-co", "NUM_THREADS=ALL_CPUS"


def ortho(path: Path, side: int) -> Path:
    """The bundled sample, mirrored to this size, as JPEG with overviews."""
    with rasterio.open(files("oto_tf.geo") / "assets/sample.tif") as sample:
        pixels = np.pad(sample.read(), ((0, 0), (0, side), (0, side)), "symmetric")[:, :side, :side]
    place = {"crs": "EPSG:32611", "transform": from_origin(400_000, 4_100_000, 0.6, 0.6)}
    with rasterio.open(path, "w", "GTiff", side, side, 3, dtype="uint8", tiled=True, **place, **inputs.YCBCR) as file:
        file.write(pixels)
        file.build_overviews([2**level for level in range(1, 9)], Resampling.average)
    return path


def seconds(action: Callable[..., object], *arguments: object, **options: object) -> float:
    start = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - start


def read_all(name: object) -> None:
    with rasterio.open(name) as dataset:
        for top in range(0, dataset.height, 512):
            dataset.read(window=((top, min(top + 512, dataset.height)), (0, dataset.width)))


def server_memory() -> str:
    return f"{max(child.memory_info().rss for child in psutil.Process().children()) / 2**20:,.0f} MB"


def rates(source: Path, folder: Path, model: str) -> None:
    restored = folder / "restored.tif"
    geo.chips(source, 64, model=model)[0]  # Starts the engine.
    restoring = seconds(geo.restore, source, restored, model=model)
    with geo.view(source, model=model) as url:
        direct, by_file = seconds(read_all, url), restoring + seconds(read_all, restored)
    print(f"A whole view: {direct:.1f} s; through a file {by_file:.1f} s; rate {by_file / direct:.0%}")
    warp = ["gdalwarp", "-q", "-t_srs", "EPSG:3857", "-r", "bilinear"]
    command = [*warp, *COG, "-co", "OVERVIEW_RESAMPLING=AVERAGE", restored, folder / "gdal.tif"]
    by_file = restoring + seconds(subprocess.run, command, check=True)
    direct = seconds(geo.restore, source, folder / "warped.tif", crs="EPSG:3857", resampling="bilinear", model=model)
    print(f"--crs: {direct:.1f} s; through a file {by_file:.1f} s; rate {by_file / direct:.0%}")


def vast(source: Path, side: int, folder: Path, model: str, soak: float) -> None:
    """A VRT that repeats the file over 100 Gpx."""
    across = int(1e11**0.5 / side) + 1
    mosaic, start = inputs.vrt(folder / "vast.vrt", [source], side, across), time.perf_counter()
    with geo.view(mosaic, model=model) as url, rasterio.open(url) as view:
        size = f"{view.width * view.height / 1e9:.0f} Gpx in {across**2:,} sources"
        print(f"The view of {size} opens in {time.perf_counter() - start:.1f} s")
        window = (0, 16 * side), (0, 16 * side)
        print(f"A 1024 px screen of 256 sources: {seconds(view.read, window=window, out_shape=(3, 1024, 1024)):.1f} s")
        end = time.monotonic() + soak

        def wander(seed: int) -> int:
            random, windows = np.random.default_rng(seed), 0
            with rasterio.open(url) as dataset:
                while time.monotonic() < end:
                    top, left = random.integers(side * across - 512, size=2).tolist()
                    dataset.read(window=((top, top + 512), (left, left + 512)))
                    windows += 1
            return windows

        with ThreadPoolExecutor(8) as pool:
            readers = pool.map(wander, range(8))
            for _ in range(10 if soak else 0):
                time.sleep(soak / 10)
                print(f"With eight readers the server holds {server_memory()}")
            if soak:
                print(f"They read {sum(readers):,} windows of 512 px")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=8192, help="of the file that is timed, in pixels")
    parser.add_argument("--model", default="fast")
    parser.add_argument("--soak", type=float, default=0, help="time no rates, and read the mosaic for so many seconds")
    arguments = parser.parse_args()
    os.environ["no_proxy"] = "127.0.0.1"
    with tempfile.TemporaryDirectory() as name:
        source = ortho(Path(name, "ortho.tif"), arguments.side)
        if not arguments.soak:
            rates(source, Path(name), arguments.model)
        vast(source, arguments.side, Path(name), arguments.model, arguments.soak)


if __name__ == "__main__":
    main()
