"""Does a model paint a fine regular pattern on flat ground?

    python benchmarks/flat_ground.py DATA WORK [--model fast FILE.keras ...] [--codecs jpeg:20 ...]

It takes the flattest window of each tile in the flatter half of the test tiles. All figures are RMS, in 8-bit levels.
A painted pattern repeats both in the pixels and in their error; a real one that was kept or lost does in only one.
"Added peak" is the frequency, of any period up to 8 px, that gains most power over the clean windows.
WORK gets a picture for each codec.
"""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from testsets import CODECS, command_line, load, print_header, print_row

SIDE, BLOCK, SHOWN, CONTRAST, ZOOM = 32, 8, 6, 12, 4


def squares(images: np.ndarray, side: int) -> np.ndarray:
    """Cuts (image, row, column, band) into (image, square, row, column, band)."""
    count, across = len(images), images.shape[1] // side
    return images.reshape(count, across, side, across, side, 3).swapaxes(2, 3).reshape(count, -1, side, side, 3)


def flattest(tiles: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The tile and square of each chosen window, flattest first. One that is half clipped or empty is not ground."""
    windows = squares(np.stack(tiles), SIDE)
    spread = windows.var(axis=(2, 3), dtype="float32").mean(axis=2)
    spread[((windows == 0) | (windows == 255)).mean(axis=(2, 3, 4)) > 0.5] = np.inf
    chosen = np.argsort(spread.min(axis=1), kind="stable")[: len(tiles) // 2]
    return chosen, spread.argmin(axis=1)[chosen]


def periodic_power(errors: np.ndarray) -> np.ndarray:
    """The mean square, in each window, of what repeats every 2 px, every 4 but not 2, and every 8 but not 4."""
    blocks = np.fft.fft2(squares(errors, BLOCK), axes=(2, 3), norm="forward")
    count = blocks.shape[1]
    # Products of different blocks alone, so that noise adds nothing on average.
    power = ((abs(blocks.sum(axis=1)) ** 2 - (abs(blocks) ** 2).sum(axis=1)) / (count * (count - 1))).mean(axis=3)
    return np.diff([power[:, ::step, ::step].sum(axis=(1, 2)) for step in (8, 4, 2, 1)], axis=0)


def painted(windows: np.ndarray, clean: np.ndarray) -> np.ndarray:
    """The periodic power of each window that is in both the pixels and their error."""
    return np.minimum(periodic_power(windows), periodic_power(windows - clean)).clip(0).sum(axis=0)


def added_peak(windows: np.ndarray, clean: np.ndarray) -> str:
    def power(images: np.ndarray) -> np.ndarray:
        taper = np.outer(np.hanning(SIDE), np.hanning(SIDE))[..., None]
        tapered = (images - images.mean(axis=(1, 2), keepdims=True)) * taper / taper.sum()
        return (abs(np.fft.fft2(tapered, axes=(1, 2))) ** 2).mean(axis=(0, 3))

    rows, columns = np.meshgrid(*[np.fft.fftfreq(SIDE)] * 2, indexing="ij")
    frequency = np.hypot(rows, columns)
    mirrored = (rows % 0.5 > 0) | (columns % 0.5 > 0)
    added = ((power(windows) - power(clean)) * (1 + mirrored))[frequency >= 1 / BLOCK]
    return f"{rms(added.max())} at {1 / frequency[frequency >= 1 / BLOCK][added.argmax()]:.1f} px"


def rms(power: float) -> str:
    return f"{np.sqrt(max(power, 0)):.2f}"


def draw(path: Path, versions: dict[str, np.ndarray]) -> None:
    """A row for each version, with more contrast: the flattest windows, then those where a model paints most."""
    clean, _, *restored = versions.values()
    strength = np.max([painted(windows, clean) for windows in restored], axis=0)
    shown = [*range(SHOWN), *np.argsort(-strength)[:SHOWN]]
    centre, pitch = clean.mean(axis=(1, 2), keepdims=True), SIDE * ZOOM + 16
    picture = Image.new("RGB", (len(shown) * pitch, len(versions) * pitch), "white")
    for row, (label, windows) in enumerate(versions.items()):
        ImageDraw.Draw(picture).text((0, row * pitch + 2), label.strip("`"), "black")
        for column, crop in enumerate(((windows - centre) * CONTRAST + 128).clip(0, 255).astype("uint8")[shown]):
            picture.paste(Image.fromarray(crop.repeat(ZOOM, 0).repeat(ZOOM, 1)), (column * pitch, row * pitch + 16))
    picture.save(path)


def main() -> None:
    parser = command_line(__doc__)
    parser.add_argument("--codecs", nargs="+", default=CODECS)
    options = parser.parse_args()
    names = ["held-out"] if options.held_out else ["sensors", "aerial"]
    tests = [load(name, options.data, options.work) for name in names]
    clean = [tile for test in tests for tile in test.clean]
    chosen = flattest(clean)

    print_header(
        "Codec", "Pixels", "Periods 2 / 4 / 8", "The same, in the error", "Painted, worst window", "Added peak"
    )
    for spec in options.codecs:
        tiles = {"clean": clean, "decoded": [tile for test in tests for tile in test.decoded(spec)]}
        for model, restored in (found for test in tests for found in test.restored(spec, options.model)):
            tiles.setdefault(model, []).extend(restored)
        if len(tiles) == 2:
            continue
        versions = {label: squares(np.stack(each), SIDE)[chosen].astype(float) for label, each in tiles.items()}
        truth = versions["clean"]
        for label, windows in list(versions.items())[1:]:
            periods = (" / ".join(map(rms, periodic_power(each).mean(axis=1))) for each in (windows, windows - truth))
            print_row(f"`{spec}`", label, *periods, rms(painted(windows, truth).max()), added_peak(windows, truth))
        draw(options.work / f"flat-{names[0]}-{spec.replace(':', '-')}.png", versions)


if __name__ == "__main__":
    main()
