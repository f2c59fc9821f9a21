"""What our rates are measured against, on the same machine in the same run."""

import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


def seconds(work: Callable[[], Any], runs: int = 3) -> float:
    """The median wall time of some runs."""
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def jpegqs(jpeg: Path, pixels: int) -> float:
    """Pixels a second of `jpegqs -q 6`, file to file on all cores."""
    if not shutil.which("jpegqs"):
        raise SystemExit("jpegqs is not on PATH: apt-get install jpegqs")
    command = ["jpegqs", "-q", "6", "-i", "0", str(jpeg), str(jpeg.with_suffix(".smooth"))]
    return pixels / seconds(lambda: subprocess.run(command, check=True), runs=1)


def ffmpeg_spp(jpeg: Path, pixels: int) -> float:
    """Pixels a second of `ffmpeg -vf spp=6:3` from a .jpg to an uncompressed file, less its start-up."""
    if not shutil.which("ffmpeg"):
        raise SystemExit("ffmpeg is not on PATH: apt-get install ffmpeg")
    target, quiet = jpeg.with_suffix(".yuv"), ["ffmpeg", "-nostdin", "-v", "error", "-y"]
    start_up = seconds(lambda: subprocess.run([*quiet, "-version"], check=True, capture_output=True))
    whole = seconds(lambda: subprocess.run([*quiet, "-i", jpeg, "-vf", "spp=6:3", target], check=True), runs=1)
    target.unlink()
    return pixels / (whole - start_up)
