"""Seeded scenes of 256 px on which a model might do harm. Each is drawn, or made from a float32 photograph."""

from collections.abc import Callable, Sequence

import numpy as np
from harm_matrix import collared, saturated, softened
from PIL import Image, ImageDraw, ImageFilter
from sheets import TILE

Random = np.random.Generator
ROWS, COLUMNS = np.indices((TILE, TILE))


def between(rng: Random, low: float, high: float) -> float:
    """Uniform on a log scale."""
    return low * (high / low) ** rng.random()


def across(rng: Random) -> np.ndarray:
    """The distance in pixels across parallel lines, which often run nearly along the grid."""
    turn = rng.choice([0, np.pi / 2, rng.normal(0, 0.03), *rng.uniform(0, np.pi, 3)])
    return ROWS * np.sin(turn) + COLUMNS * np.cos(turn)


def relief(rng: Random) -> np.ndarray:
    """Fractal terrain from 0 to 1."""
    frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(TILE)] * 2)) + 1 / TILE
    heights = np.fft.ifft2(np.fft.fft2(rng.normal(size=frequency.shape)) / frequency ** rng.uniform(1.8, 2.8)).real
    return (heights - heights.min()) / np.ptp(heights)


def faded(photo: np.ndarray, contrast: float, level: float | np.ndarray, rng: Random) -> np.ndarray:
    return level + (photo - photo.mean(axis=(0, 1))) * contrast + rng.normal(0, rng.uniform(0, 1.5), photo.shape)


def row_crops(photo: np.ndarray, rng: Random) -> np.ndarray:
    waves = [np.sin(2 * np.pi * across(rng) / between(rng, 2.1, 12)) for _ in range(rng.choice([1, 1, 2]))]
    rows = between(rng, 5, 50) * np.mean(waves, axis=0) + rng.normal(0, between(rng, 0.5, 6), ROWS.shape)
    return faded(photo, rng.choice([0, 0.2, 0.6]), rng.uniform(70, 150, 3), rng) + rows[..., None]


def hatching(photo: np.ndarray, rng: Random) -> np.ndarray:
    image = np.full_like(photo, rng.choice([200, 235, 255]))
    for _ in range(rng.integers(1, 5)):
        period, (top, left) = rng.integers(2, 12), rng.integers(0, TILE, 2)
        x, y = COLUMNS % period, ROWS % period
        pattern = [x, y, (x + y) % period, x + y, x * y, 0 * x][rng.integers(6)] == 0
        image[pattern & (np.hypot(ROWS - top, COLUMNS - left) < rng.uniform(50, 250))] = rng.uniform(0, 220, 3)
    return image


def street_map(photo: np.ndarray, rng: Random) -> np.ndarray:
    ground = photo if rng.random() < 0.3 else np.full_like(photo, rng.choice([238, 255]))
    pen = ImageDraw.Draw(canvas := Image.fromarray(ground.astype("uint8")))
    colours = [tuple(colour) for colour in rng.integers(0, 256, (3, 3)).tolist()]
    for x, y, width, height in rng.integers((0, 0, 4, 4), (TILE, TILE, 30, 30), (rng.integers(60), 4)).tolist():
        pen.rectangle((x, y, x + width, y + height), colours[0])
    for _ in range(rng.integers(1, 12)):
        pen.line(rng.uniform(0, TILE, 6).tolist(), colours[1], int(rng.integers(1, 5)))
        pen.text(tuple(rng.uniform(0, TILE, 2)), "Mill Lane 27", colours[2])
    return np.asarray(canvas)


def packed_heights(photo: np.ndarray, rng: Random) -> np.ndarray:
    return (relief(rng)[..., None] * between(rng, 2e3, 4e5) + 2**23) // [65536, 256, 1] % 256


def colour_ramp(photo: np.ndarray, rng: Random) -> np.ndarray:
    values = relief(rng) if rng.random() < 0.6 else (distance := across(rng)) / np.ptp(distance) % 1
    stops = rng.uniform(0, 255, (3, rng.integers(2, 6)))
    return np.dstack([np.interp(values, np.linspace(0, 1, len(band)), band) for band in stops])


def classes(photo: np.ndarray, rng: Random) -> np.ndarray:
    return rng.uniform(0, 255, (9, 3))[(relief(rng) * rng.integers(2, 9)).astype(int)]


def enlarged(photo: np.ndarray, rng: Random) -> np.ndarray:
    nearest = (np.arange(TILE) // rng.choice([2, 3, 4, 8, 16, 32, rng.uniform(1.5, 12)])).astype(int)
    return photo[nearest][:, nearest]


def scan_gaps(photo: np.ndarray, rng: Random) -> np.ndarray:
    gaps = across(rng) % rng.integers(10, 40) < rng.integers(1, 6)
    ground = photo if rng.random() < 0.5 else faded(photo, between(rng, 0.05, 0.5), rng.uniform(60, 190), rng)
    return np.where(gaps[..., None], rng.choice([0, 0, 255]), ground)


def sharpened(photo: np.ndarray, rng: Random) -> np.ndarray:
    return np.asarray(Image.fromarray(photo.astype("uint8")).filter(ImageFilter.UnsharpMask(1, 250, 0)))


SCENES: dict[str, Callable[[np.ndarray, Random], np.ndarray]] = {
    "photograph": lambda photo, rng: photo,
    "soft": lambda photo, rng: softened(photo),
    "saturated": lambda photo, rng: saturated(photo),
    "collared": lambda photo, rng: np.nan_to_num(collared(photo), nan=rng.choice([0, 255, 128])),
    "grainy": lambda photo, rng: photo + rng.normal(0, between(rng, 2, 10), (TILE, TILE, rng.choice([1, 3]))),
    "hazy": lambda photo, rng: faded(photo, between(rng, 0.1, 0.4), rng.uniform(90, 200) + rng.normal(0, 8, 3), rng),
    "dark water": lambda photo, rng: faded(photo, between(rng, 0.03, 0.2), rng.uniform(2, 20, 3), rng),
    "snow": lambda photo, rng: faded(photo, between(rng, 0.03, 0.2), rng.uniform(238, 253), rng),
    "tinted": lambda photo, rng: photo.mean(axis=2, keepdims=True) * rng.uniform(rng.choice([0.7, 1]), 1, 3),
    "pansharpened": lambda photo, rng: photo[..., 1:2] + softened(photo - photo[..., 1:2]),
    "unrelated bands": lambda photo, rng: np.dstack([photo[..., 0], photo[::-1, :, 1], 255 - photo[:, ::-1, 2]]),
    **{
        make.__name__.replace("_", " "): make
        for make in (row_crops, hatching, street_map, packed_heights, colour_ramp, classes, enlarged, scan_gaps)
    },
    "sharpened": sharpened,
    "shallows": lambda photo, rng: faded(photo * rng.uniform(0.1, 1, 3), between(rng, 0.1, 0.4), [20, 50, 70], rng),
}


def draw(name: str, photos: Sequence[np.ndarray], rng: Random) -> np.ndarray:
    photo = np.rot90(photos[rng.integers(len(photos))], rng.integers(4)).astype("float32")
    return SCENES[name](photo, rng).round().clip(0, 255).astype("uint8")
