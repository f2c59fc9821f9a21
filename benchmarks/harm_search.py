"""A seeded search for tiles of 256 px that come out worse: drawn and real scenes, in any codec and mixture of tiles.

    python benchmarks/harm_search.py DATA [--minutes 5] [--model tiny fast best FILE.keras] [--seed 0]

DATA holds train/ and train-wide/. A case depends only on its seed, so `--seed N --minutes 0` repeats one. It exits with
status 1 if a tile loses over 0.1 dB, unless its error stays under one level.
"""

import argparse
import itertools
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harm_matrix import LOSSLESS, TOLERANCE, jp2, read, tiff
from harm_scenes import SCENES, Random, between, draw
from PIL import Image
from rasterio.errors import NotGeoreferencedWarning
from sheets import TILE, sheet
from testsets import print_header, print_row

from oto_tf import geo
from oto_tf.codecs import JPEG, SPIHT
from oto_tf.inference.models import resolve

QUALITIES = (5, 10, 20, 30, 50, 75, 75, 85, 92, 96)


class Case(NamedTuple):
    """A file of tiles side by side, how it was coded, and its clean pixels."""

    file: Path
    coding: str
    clean: np.ndarray
    kinds: frozenset[str] = frozenset({"jpeg"})
    named_codec: str | None = None


def jpeg(stem: Path, clean: np.ndarray, rng: Random, grey: float = 0.2) -> Case:
    quality = int(rng.choice(QUALITIES))
    mode = "minisblack" if rng.random() < grey else rng.choice(["ycbcr", "ycbcr", "rgb", "4:4:4"])
    if mode == "4:4:4":
        Image.fromarray(clean).save(file := stem.with_suffix(".jpg"), quality=quality, subsampling=0)
        return Case(file, f"JPEG {quality}, {mode}", clean)
    clean = clean[..., :1] if mode == "minisblack" else clean
    tiff(quality, photometric=mode)(stem, clean)
    return Case(stem.with_suffix(".tif"), f"JPEG {quality}, {mode}", clean)


def odd_tables(stem: Path, clean: np.ndarray, rng: Random) -> Case:
    """Each table rises or falls with frequency, and is more or less irregular."""
    levels, slopes = np.log([between(rng, 3, 45) for _ in range(2)]), rng.uniform(-0.25, 0.3, 2)
    frequency = np.indices((8, 8)).sum(axis=0).ravel() - 7
    logs = levels[:, None] + slopes[:, None] * frequency + rng.normal(0, between(rng, 0.02, 0.8), (2, 64))
    tables, subsampling = np.exp(logs).round().clip(1, 255).astype(int).tolist(), str(rng.choice(["4:4:4", "4:2:0"]))
    Image.fromarray(clean).save(file := stem.with_suffix(".jpg"), qtables=tables, subsampling=subsampling)
    return Case(file, f"JPEG of steps near {np.exp(levels).round()}, slopes {slopes.round(2)}, {subsampling}", clean)


def jpeg2000(stem: Path, clean: np.ndarray, rng: Random, grey: float = 0.25) -> Case:
    if rng.random() < grey:
        clean = clean[..., :1]
        if rng.random() < 0.5:
            clean = clean * np.uint16(16) + rng.integers(1000, 1016, clean.shape, "uint16")
    percent, reversible = round(between(rng, 1, 30) / clean.itemsize, 1), bool(rng.random() < 0.15)
    tiling = {"blockxsize": TILE, "blockysize": TILE} if rng.random() < 0.5 else {}
    jp2(percent, reversible=reversible, **tiling)(stem, clean)
    coding = f"JPEG 2000 {percent}%, {clean.shape[2]} of {clean.dtype}{', 5/3' * reversible}"
    return Case(stem.with_suffix(".jp2"), coding, clean, frozenset({"jpeg2000"}))


def spiht(stem: Path, clean: np.ndarray, rng: Random) -> Case:
    codec = SPIHT(int(rng.choice([4, 8, 16, 32, 64])))
    LOSSLESS(stem, codec.degrade(clean[..., :1]))
    return Case(stem.with_suffix(".tif"), str(codec), clean[..., :1], frozenset({"spiht"}), str(codec))


def stitched(stem: Path, clean: np.ndarray, rng: Random) -> Case:
    """JPEG tiles of several qualities, decoded into one lossless file."""
    qualities = rng.choice(QUALITIES, clean.shape[1] // TILE).tolist()
    tiles = zip(qualities, np.hsplit(clean, len(qualities)), strict=True)
    LOSSLESS(stem, np.hstack([JPEG(quality).degrade(tile) for quality, tile in tiles]))
    return Case(stem.with_suffix(".tif"), f"stitched JPEG {qualities}", clean)


def mosaic(stem: Path, clean: np.ndarray, rng: Random) -> Case:
    """A VRT of a file for each tile, in either codec."""
    parts = [
        (jpeg if rng.random() < 0.6 else jpeg2000)(Path(f"{stem}_{index}"), tile, rng, grey=0)
        for index, tile in enumerate(np.hsplit(clean, clean.shape[1] // TILE))
    ]
    place = f'yOff="0" xSize="{TILE}" ySize="{TILE}"'
    bands = (
        "".join(
            f"<SimpleSource><SourceFilename>{part.file}</SourceFilename><SourceBand>{band}</SourceBand>"
            f'<SrcRect xOff="0" {place}/><DstRect xOff="{index * TILE}" {place}/></SimpleSource>'
            for index, part in enumerate(parts)
        )
        for band in (1, 2, 3)
    )
    content = "".join(f'<VRTRasterBand dataType="Byte">{band}</VRTRasterBand>' for band in bands)
    file = stem.with_suffix(".vrt")
    file.write_text(f'<VRTDataset rasterXSize="{clean.shape[1]}" rasterYSize="{TILE}">{content}</VRTDataset>')
    kinds = frozenset().union(*(part.kinds for part in parts))
    return Case(file, " beside ".join(part.coding for part in parts), clean, kinds)


CODINGS: dict[Callable[[Path, np.ndarray, Random], Case], float] = {
    jpeg: 0.38,
    odd_tables: 0.07,
    jpeg2000: 0.35,
    spiht: 0.08,
    stitched: 0.05,
    mosaic: 0.07,
}


def tile_errors(path: Path, clean: np.ndarray) -> np.ndarray:
    """Each tile's mean square."""
    return np.square(read(path) - clean.astype(float)).reshape(TILE, -1, TILE * clean.shape[2]).mean(axis=(0, 2)) + 1e-9


def score(case: Case, model: str) -> tuple[np.ndarray, np.ndarray]:
    """Each tile's gain in dB, and its RMS error after restoring."""
    result = case.file.with_name("result.tif")
    geo.restore(case.file, result, model=model, codec=case.named_codec, overwrite=True)
    before, after = (tile_errors(path, case.clean) for path in (case.file, result))
    return 10 * np.log10(before / after), np.sqrt(after)


def restores(model: str, case: Case) -> bool:
    if model.endswith(".keras"):
        return case.kinds == {resolve(model).card.kind}
    return model != "tiny" or "spiht" not in case.kinds


def trial(seed: int, photos: Sequence[np.ndarray], models: Sequence[str]) -> list[tuple]:
    """For each model and tile of one case: the gain, the seed, the model, the scene, the coding and the RMS error."""
    rng = np.random.default_rng(seed)
    code = list(CODINGS)[rng.choice(len(CODINGS), p=list(CODINGS.values()))]
    names = rng.choice(list(SCENES), 2 if code in (stitched, mosaic) or rng.random() < 0.25 else 1).tolist()
    with tempfile.TemporaryDirectory() as folder:
        case = code(Path(folder, "case"), np.hstack([draw(name, photos, rng) for name in names]), rng)
        return [
            (gain, seed, model, name, case.coding, error)
            for model in models
            if restores(model, case)
            for name, gain, error in zip(names, *score(case, model), strict=True)
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--minutes", type=float, default=5, help="Of CPU time.")
    parser.add_argument("--model", nargs="+", default=["fast"], help="Sizes or .keras files.")
    parser.add_argument("--seed", type=int, default=0, help="That of the first case.")
    parser.add_argument("--worst", type=int, default=10, help="How many tiles to list.")
    options = parser.parse_args()
    warnings.simplefilter("ignore", NotGeoreferencedWarning)
    sheets = [path for folder in ("train", "train-wide") for path in sorted((options.data / folder).glob("*.webp"))]
    photos = [tile.copy() for path in sheets for tile in sheet(path)[::8]]

    tiles, end = [], time.process_time() + 60 * options.minutes
    for seed in itertools.count(options.seed):
        tiles += trial(seed, photos, options.model)
        if time.process_time() > end:
            break

    counted = sorted(tile for tile in tiles if tile[-1] >= 1)
    harmed = sum(gain < TOLERANCE for gain, *_ in counted)
    print(f"Seeds {options.seed} to {seed}: {harmed} of {len(tiles)} tiles lost over {-TOLERANCE} dB.\n")
    print_header("Gain, dB", "Seed", "Model", "Scene", "File", "RMS error")
    for gain, *about, error in counted[: options.worst]:
        print_row(f"{gain:+.2f}", *about, f"{error:.1f}")
    sys.exit(bool(harmed))


if __name__ == "__main__":
    main()
