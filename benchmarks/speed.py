"""Times each feature through each interface, on a small and a large input, as ratios within this run.

    python benchmarks/speed.py DATA WORK [--only WORD ...] [--side 10000] [--runs 1] [--headline ROUNDS]

DATA holds train/. WORK gets about 3 GB of inputs, which later runs reuse. Rates leave out start-up, which is timed
on its own. Run it on a quiet machine.
"""

import argparse
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import inputs
import numpy as np
import rasterio

import oto_tf
from oto_tf import codecs, geo, metrics
from oto_tf.backend import start_quietly
from oto_tf.geo.cli import run as oto

SMALL = 1000
Work = Callable[[], Any]


class Services:
    """A cluster and a model server on loopback, started on first use so that both sizes find them warm."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.stack = folder, ExitStack()
        self.stop = self.stack.close

    @cached_property
    def scheduler(self) -> str:
        from distributed import LocalCluster

        cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0")
        return self.stack.enter_context(cluster).scheduler_address

    @cached_property
    def served_model(self) -> str:
        sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
        from model_server import Process

        server = Process("oto", oto_tf.export("jpeg-fast", self.folder / "served").parent).start()
        self.stack.callback(server.stop)
        return f"grpc://127.0.0.1:{server.port}/oto"


class Bench:
    """The inputs of one size, and for each case what is timed and on how many pixels."""

    def __init__(self, data: Path, folder: Path, side: int, services: Services) -> None:
        self.data, self.folder, self.side, self.services = data, folder, side, services
        self.result = folder / "result.tif"

    def mosaic(self, name: str, shrink: int = 1, **profile: Any) -> Path:
        side = max(self.side // shrink, min(self.side, SMALL))
        return inputs.mosaic(self.data, self.folder / f"{name}-{side}.tif", side, **profile)

    def tiled(self, shrink: int = 1) -> Path:
        return self.mosaic("tiled", shrink, tiled=True, **inputs.YCBCR)

    def converted(self, name: str, suffix: str, driver: str, options: dict[str, Any], **clean: Any) -> Path:
        source = self.mosaic(f"clean-{name}" if clean else "clean", tiled=True, **clean)
        return inputs.converted(source, source.with_name(f"{name}-{self.side}{suffix}"), driver, **options)

    def jpg(self) -> Path:
        return self.converted("plain", ".jpg", "JPEG", {"quality": 75})

    def jp2(self, name: str = "rgb", **clean: Any) -> Path:
        return self.converted(name, ".jp2", "JP2OpenJPEG", {"quality": 8, "resolutions": 4}, **clean)

    def cli(self, source: Path, *options: Any) -> tuple[Work, int]:
        def work() -> None:
            if oto(["restore", *map(str, (source, self.result, *options)), "--overwrite", "--quiet"]):
                raise SystemExit(1)

        return work, _pixels(source)

    def cases(self) -> dict[str, Callable[[], tuple[Work, int]]]:
        four = {"bands": 4, "tiled": True, "compress": "jpeg", "photometric": "rgb", "alpha": "unspecified"}
        return {
            "CLI, tiled GeoTIFF": lambda: self.cli(self.tiled()),
            "CLI, stripped GeoTIFF": lambda: self.cli(self.mosaic("strips", blockysize=16, **inputs.YCBCR)),
            "CLI, .jpg": lambda: self.cli(self.jpg()),
            "CLI, VRT of 4 x 4 tiles": partial(self.vrt, 4),
            "CLI, VRT of 200 px tiles": partial(self.vrt, self.side // 200),
            "CLI, nodata": lambda: self.cli(self.mosaic("nodata", tiled=True, nodata=0, **inputs.YCBCR)),
            "CLI, 4 bands (two passes)": lambda: self.cli(self.mosaic("four", 2, **four)),
            "CLI, JPEG 2000": lambda: self.cli(self.jp2()),
            "JPEG 2000 decoding alone": lambda: (partial(_decode, self.jp2()), self.side**2),
            "CLI, JPEG 2000, 16 bits, 1 band": lambda: self.cli(self.jp2("deep", shrink=2, bands=1, dtype="uint16")),
            "CLI, `best`": lambda: self.cli(self.tiled(3), "--model", "best"),
            "CLI, Zarr": self.zarr,
            "`oto_tf.restore`": partial(self.on_array, lambda x: oto_tf.restore(x, "jpeg:75")),
            "`geo.open` and the accessor": partial(self.lazy, geo.open),
            "rioxarray and the accessor": self.rioxarray,
            "chips of 256 px": self.chips,
            "a cluster of two processes": lambda: self.cli(self.tiled(), "--scheduler", self.services.scheduler),
            "the serving client": lambda: self.cli(self.tiled(), "--model", self.services.served_model),
            "PSNR": partial(self.on_array, lambda x: metrics.psnr(x, x[::-1]), 3),
            "SSIM": partial(self.on_array, lambda x: metrics.ssim(x, x[::-1]), 3),
            "PSNR-B": partial(self.on_array, lambda x: metrics.psnr_b(x, x[::-1]), 3),
            "JPEG `degrade`": partial(self.on_array, codecs.JPEG(75).degrade, 3),
            "JPEG 2000 `degrade`": partial(self.on_array, codecs.JPEG2000(20).degrade, 3),
            "SPIHT `degrade`": partial(self.on_array, codecs.SPIHT(16).degrade, 3),
        }

    def vrt(self, across: int) -> tuple[Work, int]:
        path = self.folder / f"tiles-{self.side}-{across}.vrt"
        return self.cli(inputs.tiled_vrt(self.mosaic("clean", tiled=True), path, across))

    def zarr(self) -> tuple[Work, int]:
        return partial(geo.restore, self.tiled(), self.folder / "result.zarr", overwrite=True), self.side**2

    def on_array(self, function: Callable[[np.ndarray], Any], shrink: int = 1) -> tuple[Work, int]:
        pixels = np.ascontiguousarray(_decode(self.tiled(shrink)).transpose(1, 2, 0))
        return partial(function, pixels), pixels[..., 0].size

    def lazy(self, opener: Callable[[Path], Any]) -> tuple[Work, int]:
        source = self.tiled()
        return lambda: opener(source).oto.restore().max().compute(), self.side**2

    def rioxarray(self) -> tuple[Work, int]:
        import rioxarray

        return self.lazy(partial(rioxarray.open_rasterio, chunks={"x": 1024, "y": 1024}))

    def chips(self) -> tuple[Work, int]:
        source = self.tiled()
        return lambda: sum(1 for _ in geo.chips(source, 256)), self.side**2


def _pixels(path: Path) -> int:
    with rasterio.open(path) as raster:
        return raster.width * raster.height


def _decode(path: Path) -> np.ndarray:
    with rasterio.open(path) as raster:
        return raster.read()


def training_rate(data: Path, folder: Path) -> float:
    """Patch pixels a second that `oto train --arch fast --codec jpeg` learns from, once its graph is traced."""
    target, batch, patch = folder / "trained.keras", 8, 96
    options = f"--codec jpeg --minutes 0.5 --batch {batch} --patch {patch} --overwrite --quiet".split()
    if oto(["train", str(data / "train"), str(target), *options]):
        raise SystemExit(1)
    log = np.genfromtxt(f"{target}.csv", delimiter=",", names=True)[3:-1]
    return float(batch * patch**2 * np.ptp(log["step"]) / np.ptp(log["seconds"]))


def headline(large: Bench, rounds: int) -> None:
    """A shared machine's speed drifts, so the main case takes turns with its yardsticks."""
    import yardsticks

    work, pixels = large.cli(large.tiled())
    print("| Round | `oto restore`, Mpx/s | x `spp` | Of `fast` alone |\n|---|---|---|---|")
    for number in range(1, rounds + 1):
        spp, alone = yardsticks.ffmpeg_spp(large.jpg(), pixels), yardsticks.network_alone("jpeg-fast", 2048)
        rate = pixels / yardsticks.seconds(work, runs=1)
        print(f"| {number} | {rate / 1e6:.2f} | {rate / spp:.2f} | {rate / alone:.0%} |", flush=True)


def start_ups(small: Bench) -> Iterator[tuple[str, list[Any]]]:
    command = Path(sys.executable).with_name("oto")
    yield "`oto --help`", [command, "--help"]
    yield "`oto info`", [command, "info", small.tiled()]
    yield "`import tensorflow`", [sys.executable, "-c", "import tensorflow"]
    yield "`oto restore` of 1 Mpx", [command, "restore", small.tiled(), small.result, "--overwrite"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--only", nargs="*", default=[""], help="only the cases with one of these words")
    parser.add_argument("--side", type=int, default=10_000)
    parser.add_argument(
        "--headline", type=int, metavar="ROUNDS", help="only the main case, in turn with its yardsticks"
    )
    parser.add_argument("--runs", type=int, default=1, help="runs on the large input")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    start_quietly()
    import yardsticks

    services = Services(options.work)
    small, large = (Bench(options.data, options.work, side, services) for side in (SMALL, options.side))
    if options.headline:
        small.cli(small.tiled())[0]()
        return headline(large, options.headline)
    product, spp = yardsticks.matrix_product(), yardsticks.ffmpeg_spp(large.jpg(), options.side**2)
    dncnn, alone = yardsticks.dncnn3(), {}
    print("| Yardstick | Rate | Of the matrix product |\n|---|---|---|")
    print(f"| Matrix product in {yardsticks.precision()} | {product / 1e9:.0f} billion multiply-adds a second | |")
    print(f"| ffmpeg `spp=6:3` | {spp / 1e6:.2f} Mpx/s | |\n| DnCNN-3's architecture | {dncnn / 1e6:.2f} Mpx/s | |")
    for name, side in (("jpeg-fast", 2048), ("jpeg-best", 1024), ("jpeg2000-fast", 2048)):
        alone[name] = yardsticks.network_alone(name, side)
        share = alone[name] * oto_tf.models.resolve(name).card.multiply_adds / product
        print(f"| The `{name}` network alone | {alone[name] / 1e6:.2f} Mpx/s | {share:.0%} |", flush=True)

    print(
        "\n| Case | Small, Mpx/s | Large, Mpx/s | x `spp` | x DnCNN-3 | Of `fast` alone | Of tiled |"
        + "\n"
        + "|---" * 7
        + "|"
    )
    tiled = None
    for name in small.cases():
        if tiled and not any(word in name for word in options.only):
            continue
        work, pixels = small.cases()[name]()
        work()
        little = pixels / yardsticks.seconds(work)
        work, pixels = large.cases()[name]()
        rate = pixels / yardsticks.seconds(work, options.runs)
        services.stop()
        tiled = tiled or rate
        ratios = f"{rate / spp:.2f} | {rate / dncnn:.1f} | {rate / alone['jpeg-fast']:.0%} | {rate / tiled:.0%}"
        print(f"| {name} | {little / 1e6:.2f} | {rate / 1e6:.2f} | {ratios} |", flush=True)

    if any(word in "training" for word in options.only):
        rate = training_rate(options.data, options.work)
        print(f"\nTraining `fast`: {rate / 1e6:.2f} Mpx/s, or {rate / alone['jpeg-fast']:.0%} of the network alone")
    if any(word in "start-up" for word in options.only):
        print("\n| Start-up | Seconds |\n|---|---|")
        for name, command in start_ups(small):
            work = partial(subprocess.run, command, check=True, capture_output=True)
            print(f"| {name} | {yardsticks.seconds(work):.2f} |")


if __name__ == "__main__":
    main()
