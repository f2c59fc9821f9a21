"""One mosaic restored with a local model, and through a model server on loopback, which shares the same cores.

    python benchmarks/serving.py DATA WORK [--side 8192] [--model jpeg-fast] [--runs 3]

DATA holds train/. The server is `tensorflow_model_server` if that is on PATH, and else the stand-in of model_server.py,
in a process of its own. Runs alternate, after one of each that is not counted, and the medians are printed.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import inputs
import numpy as np
import rasterio

import oto_tf
from oto_tf import geo
from oto_tf.backend import start_keras


def largest_difference(first: Path, second: Path) -> int:
    with rasterio.open(first) as one, rasterio.open(second) as other:
        windows = (window for _, window in one.block_windows(1))
        return max(int(np.abs(one.read(window=w).astype("int16") - other.read(window=w)).max()) for w in windows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--side", type=int, default=8192)
    parser.add_argument("--model", default="jpeg-fast")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    start_keras()
    from model_server import REAL_SERVER, Process

    options.work.mkdir(parents=True, exist_ok=True)
    clean = inputs.mosaic(options.data, options.work / f"clean-{options.side}.tif", options.side, tiled=True)
    source = inputs.tiled_vrt(clean, options.work / f"serving-{options.side}.vrt", across=2)
    with tempfile.TemporaryDirectory(dir=options.work) as folder:
        server = Process("oto", oto_tf.export(options.model, Path(folder, "oto")).parent).start()
        try:
            models = {"local": options.model, "served": f"grpc://127.0.0.1:{server.port}/oto"}
            speeds: dict[str, list[float]] = {way: [] for way in models}
            for _ in range(1 + options.runs):
                for way, model in models.items():
                    report = geo.restore(source, Path(folder, f"{way}.tif"), model=model, overwrite=True)
                    speeds[way].append(report.pixels / report.seconds / 1e6)
        finally:
            server.stop()
        difference = largest_difference(Path(folder, "local.tif"), Path(folder, "served.tif"))
    local, served = (statistics.median(speeds[way][1:]) for way in models)
    print("| Model | Server | Mosaic | Local | Over gRPC | Ratio | Largest difference |\n" + "|---" * 7 + "|")
    print(
        f"| {options.model} | {'real' if REAL_SERVER else 'stand-in'} | {options.side**2 / 1e6:.0f} Mpx "
        f"| {local:.2f} Mpx/s | {served:.2f} Mpx/s | {served / local:.0%} | {difference} |"
    )


if __name__ == "__main__":
    main()
