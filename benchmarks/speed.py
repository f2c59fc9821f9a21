"""Times each feature through each interface, on a small and a large input, as ratios within this run.

    python benchmarks/speed.py DATA WORK [--only WORD ...] [--side 10000] [--rounds 1]

DATA holds train/. WORK gets about 3 GB of inputs, which later runs reuse. Rates leave out start-up, which is timed
on its own. A shared machine's speed drifts, so each round has its own yardsticks, and each figure is the median of
the rounds. Run it on a quiet machine.
"""

import argparse
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from cases import DECODING, JPEG2000, SMALL, TILED, Bench, Services, oto, own_process

from oto_tf.backend import start_keras
from oto_tf.geo.run.process import NOT_NEEDED
from oto_tf.inference import models

NETWORKS = {"jpeg-fast": 2048, "jpeg-best": 1024, "jpeg2000-fast": 2048}
_LEAN_IMPORT = f"import sys; sys.modules.update(dict.fromkeys({NOT_NEEDED})); import tensorflow"
Rates = dict[str, float]


def one_round(small: Bench, large: Bench, names: Sequence[str]) -> Rates:
    """Pixels a second of each yardstick and case; for the matrix product, multiply-adds."""
    import yardsticks

    rates = {"product": yardsticks.matrix_product(), "DnCNN-3": yardsticks.dncnn3()}
    rates["spp"] = yardsticks.ffmpeg_spp(large.jpg(), large.side**2)
    rates |= {name: yardsticks.network_alone(name, side) for name, side in NETWORKS.items()}
    for name in names:
        work, pixels = small.cases()[name]()
        work()
        rates[f"small {name}"] = pixels / yardsticks.seconds(work)
        if getattr(work, "func", None) is oto:
            own_process().submit(work).result()
        work, pixels = large.cases()[name]()
        rates[name] = pixels / yardsticks.seconds(work, runs=1)
        large.services.stop()
        print(f"{name}: {rates[name] / 1e6:.2f} Mpx/s", file=sys.stderr, flush=True)
    return rates


def report(rounds: list[Rates], names: Sequence[str]) -> None:
    import yardsticks

    def ratio(name: str, to: str | None = None) -> float:
        return median(rates[name] / (rates[to] if to else 1e6) for rates in rounds)

    print("| Yardstick | Rate | Of the matrix product |\n|---|---|---|")
    product = f"{ratio('product') / 1e3:.0f} billion multiply-adds a second"
    print(f"| Matrix product in {yardsticks.precision()} | {product} | |")
    print(f"| ffmpeg `spp=6:3` | {ratio('spp'):.2f} Mpx/s | |")
    print(f"| DnCNN-3's architecture | {ratio('DnCNN-3'):.2f} Mpx/s | |")
    for name in NETWORKS:
        share = ratio(name, "product") * models.resolve(name).card.multiply_adds
        print(f"| The `{name}` network alone | {ratio(name):.2f} Mpx/s | {share:.0%} |")

    print("\n| Case | Small, Mpx/s | Large, Mpx/s | x `spp` | x DnCNN-3 | Of `fast` alone | Of tiled |")
    print("|---" * 7 + "|")
    for name in names:
        rates = f"{ratio(f'small {name}'):.2f} | {ratio(name):.2f}"
        peers = f"{ratio(name, 'spp'):.2f} | {ratio(name, 'DnCNN-3'):.1f}"
        print(f"| {name} | {rates} | {peers} | {ratio(name, 'jpeg-fast'):.0%} | {ratio(name, TILED):.0%} |")
    if {JPEG2000, DECODING} <= set(names):
        share = median(rates[JPEG2000] * (1 / rates[DECODING] + 1 / rates["jpeg2000-fast"]) for rates in rounds)
        print(f"\nJPEG 2000 reaches {share:.0%} of what its decoder and its network allow together.")


def training_rate(data: Path, folder: Path) -> float:
    """Patch pixels a second that `oto train --arch fast --codec jpeg` learns from, once its graph is traced."""
    target, batch, patch = folder / "trained.keras", 8, 96
    oto("train", data / "train", target, *f"--codec jpeg --minutes 0.5 --batch {batch} --patch {patch}".split())
    log = np.genfromtxt(f"{target}.csv", delimiter=",", names=True)[3:-1]
    return float(batch * patch**2 * np.ptp(log["step"]) / np.ptp(log["seconds"]))


def report_start_ups(small: Bench) -> None:
    import yardsticks

    command = Path(sys.executable).with_name("oto")
    commands = {
        "`oto --help`": [command, "--help"],
        "`oto info`": [command, "info", small.tiled()],
        "`import tensorflow`": [sys.executable, "-c", "import tensorflow"],
        "The same, less the optional imports that the command skips": [sys.executable, "-c", _LEAN_IMPORT],
        "`oto restore` of 1 Mpx": [command, "restore", small.tiled(), small.result, "--overwrite"],
    }
    run = partial(subprocess.run, check=True, capture_output=True)
    turns = [[yardsticks.seconds(partial(run, each), runs=1) for each in commands.values()] for _ in range(5)]
    print("\n| Start-up | Seconds |\n|---|---|")
    for name, seconds in zip(commands, np.median(turns, axis=0), strict=True):
        print(f"| {name} | {seconds:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--only", nargs="*", default=[""], help="the tiled GeoTIFF and the cases with these words")
    parser.add_argument("--side", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)

    def wanted(name: str) -> bool:
        return name == TILED or any(word in name for word in options.only)

    services = Services(options.work)
    small, large = (Bench(options.data, options.work, side, services) for side in (SMALL, options.side))
    large.cases()[TILED]()[0]()
    start_keras()
    names = list(filter(wanted, small.cases()))
    rounds = [one_round(small, large, names) for _ in range(options.rounds)]
    report(rounds, names)
    if wanted("training"):
        rate, alone = training_rate(options.data, options.work), rounds[-1]["jpeg-fast"]
        print(f"\nTraining `fast`: {rate / 1e6:.2f} Mpx/s, or {rate / alone:.0%} of the network alone")
    if wanted("start-up"):
        report_start_ups(small)


if __name__ == "__main__":
    main()
