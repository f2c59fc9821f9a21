"""Times each feature through each interface, on a small and a large input, as ratios within this run.

    python benchmarks/speed.py DATA WORK [--only WORD ...] [--side 10000] [--rounds 1]

DATA holds train/. WORK gets about 3 GB of inputs, which later runs reuse. Only the rates of whole commands include
start-up. A shared machine's speed drifts, so each round has its own yardsticks, and each figure is the median of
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
import yardsticks
from cases import SMALL, TILED, Bench, Services, oto

Rates = dict[str, float]
_COMMAND = Path(sys.executable).with_name("oto")
_WHOLE = {f"`oto restore --model {size}`": size for size in ("fast", "tiny")}
_run = partial(subprocess.run, check=True, capture_output=True)


def one_round(small: Bench, large: Bench, names: Sequence[str]) -> Rates:
    """Pixels a second of each peer, of the whole command on the same file, and of each case."""
    jpg, pixels = large.jpg(), large.side**2
    rates = {"`jpegqs -q 6`": yardsticks.jpegqs(jpg, pixels)}
    for name, size in _WHOLE.items():
        large.result.unlink(missing_ok=True)
        command = [_COMMAND, "restore", jpg, large.result, "--model", size]
        rates[name] = pixels / yardsticks.seconds(partial(_run, command), runs=1)
    if len(names) > 1:
        rates["ffmpeg `spp=6:3`"] = yardsticks.ffmpeg_spp(jpg, pixels)
    for name in names:
        work, pixels = small.cases()[name]()
        work()
        rates[f"small {name}"] = pixels / yardsticks.seconds(work)
        work, pixels = large.cases()[name]()
        rates[name] = pixels / yardsticks.seconds(work, runs=1)
        large.services.stop()
        print(f"{name}: {rates[name] / 1e6:.2f} Mpx/s", file=sys.stderr, flush=True)
    return rates


def report(rounds: list[Rates], names: Sequence[str]) -> None:
    peer, *commands = (name for name in rounds[0] if name.removeprefix("small ") not in names)

    def ratio(name: str, to: str | None = None) -> float:
        return median(rates[name] / (rates[to] if to else 1e6) for rates in rounds)

    print("| Command | Mpx/s | x jpegqs |\n|---|---|---|")
    for name in (peer, *commands):
        print(f"| {name} | {ratio(name):.1f} | {ratio(name, peer):.2f} |")
    print("\n| Case | Small, Mpx/s | Large, Mpx/s | x jpegqs | Of tiled |\n|---|---|---|---|---|")
    for name in names:
        rates = f"{ratio(f'small {name}'):.1f} | {ratio(name):.1f}"
        print(f"| {name} | {rates} | {ratio(name, peer):.2f} | {ratio(name, TILED):.0%} |")


def training_rate(data: Path, folder: Path) -> float:
    """Patch pixels a second that `oto train --arch fast --codec jpeg` learns from, once its graph is traced."""
    target, batch, patch = folder / "trained.keras", 8, 96
    oto("train", data / "train", target, *f"--codec jpeg --minutes 0.5 --batch {batch} --patch {patch}".split())
    log = np.genfromtxt(f"{target}.csv", delimiter=",", names=True)[3:-1]
    return float(batch * patch**2 * np.ptp(log["step"]) / np.ptp(log["seconds"]))


def report_start_ups(small: Bench) -> None:
    commands = {
        "`oto --help`": [_COMMAND, "--help"],
        "`oto info`": [_COMMAND, "info", small.tiled()],
        "`oto restore` of 1 Mpx": [_COMMAND, "restore", small.tiled(), small.result, "--overwrite"],
    }
    turns = [[yardsticks.seconds(partial(_run, each), runs=1) for each in commands.values()] for _ in range(5)]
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
    names = list(filter(wanted, small.cases()))
    rounds = [one_round(small, large, names) for _ in range(options.rounds)]
    report(rounds, names)
    if wanted("training"):
        print(f"\nTraining `fast`: {training_rate(options.data, options.work) / 1e6:.2f} Mpx/s")
    if wanted("start-up"):
        report_start_ups(small)


if __name__ == "__main__":
    main()
