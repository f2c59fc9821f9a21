"""Scenes that are rare in training imagery, and on which a network that had not seen them would do harm.

Each takes a square 8-bit (side, side, bands) window, and returns one of the same shape.
"""

import numpy as np
from PIL import Image, ImageDraw, ImageFilter


def log_uniform(rng: np.random.Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def filtered(pixels: np.ndarray, change: ImageFilter.Filter) -> np.ndarray:
    return np.dstack([np.asarray(Image.fromarray(plane).filter(change)) for plane in pixels.transpose(2, 0, 1)])


def unbalanced(pixels: np.ndarray, spread: float, rng: np.random.Generator) -> np.ndarray:
    """Each band has a contrast of its own, as under water or after a stretch, so colour follows luma in another way."""
    mean = pixels.mean(axis=(0, 1), dtype="float32")
    return mean + (pixels - mean) * np.exp(spread * rng.standard_normal(pixels.shape[2], "float32"))


def shapes(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Overlapping discs, boxes and lines in the window's own colours, with a trace of its texture."""
    side, bands = pixels.shape[1:]
    canvas = Image.new("RGB", (2 * side, 2 * side), tuple(np.resize(pixels[0, 0], 3).tolist()))
    pen, count = ImageDraw.Draw(canvas), int(log_uniform(rng, 20, 400))
    colours = pixels[rng.integers(side, size=count), rng.integers(side, size=count)][:, np.arange(3) % bands]
    radii = np.sort(4 * (side / 4) ** rng.random(count) ** 2)[::-1]
    for colour, radius, (x, y, turn, kind) in zip(colours.tolist(), radii, rng.random((count, 4)), strict=True):
        x, y, fill = 2 * side * x, 2 * side * y, tuple(colour)
        if kind < 0.35:
            pen.circle((x, y), radius, fill)
        elif kind < 0.8:
            pen.regular_polygon((x, y, radius), 4, 90 * turn, fill)
        else:
            end = x + 6 * radius * np.cos(7 * turn), y + 6 * radius * np.sin(7 * turn)
            pen.line([(x, y), end], fill, 1 + int(radius) % 6)
    texture = max(rng.uniform(-0.1, 0.3), 0)
    drawn = np.asarray(canvas.reduce(2))[..., :bands]
    return drawn * np.float32(1 - texture) + pixels * np.float32(texture)


def row_crops(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Fine regular rows, or an orchard's lattice, over the scene."""
    wave = np.mean([np.sin(2 * np.pi * phase) for phase in _phases(len(pixels), rng, 2, 12)], axis=0)
    if rng.random() < 0.4:
        wave = np.tanh(3 * wave)
    tint = log_uniform(rng, 4, 60) * (1 + rng.normal(0, 0.25, pixels.shape[2]))
    mean = pixels.mean(axis=(0, 1))
    return (mean + (pixels - mean) * rng.uniform(0.05, 1) + wave[..., None] * tint).clip(0, 255)


def line_work(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A rendered map: flat fills, hatching and thin lines with hard edges."""
    side, bands = pixels.shape[1:]
    canvas = Image.new("L", (side, side))
    pen = ImageDraw.Draw(canvas)
    for _ in range(rng.integers(2, 14)):
        pen.polygon(rng.uniform(-0.2 * side, 1.2 * side, 8).tolist(), int(rng.integers(4)))
    for _ in range(rng.integers(12)):
        pen.line(rng.uniform(0, side, 6).tolist(), 4, int(rng.integers(1, 4)))
    classes, period = np.array(canvas), int(rng.integers(2, 12))
    rows, columns = np.indices((side, side))
    for down, across in rng.permutation([(1, 0), (0, 1), (1, 1), (1, -1)])[: rng.integers(1, 3)]:
        classes[((down * rows + across * columns) % period == 0) & (classes < 2)] = 5
    palette = np.vstack([rng.uniform(120, 255, (4, bands)), rng.uniform(0, 160, (2, bands))])
    return np.where((classes[..., None] < 4) & (rng.random() < 0.25), pixels, palette[classes])


def scan_gaps(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Stripes of fill, as a failed scan line corrector leaves."""
    gaps = _phases(len(pixels), rng, 8, 48)[0] % 1 < rng.uniform(0.04, 0.3)
    return np.where(gaps[..., None], rng.choice((0, 0, 255)), pixels)


def enlarged(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Enlarged by nearest neighbour."""
    indexes = (np.arange(len(pixels)) // rng.choice((2, 2, 3, 4, 8, rng.uniform(1.3, 6)))).astype(int)
    return pixels[indexes][:, indexes]


def unlike_bands(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Bands that show different things, or the digits of a height that is packed into them."""
    side, bands = pixels.shape[1:]
    if rng.random() < 0.5:
        return np.dstack([np.rot90(pixels[..., band], band) for band in range(bands)])
    heights = _relief(side, rng) * log_uniform(rng, 200, 400_000)
    return (heights[..., None] + 100_000) // 256 ** np.arange(bands)[::-1] % 256


def pansharpened(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """All detail is in one band that the others share, and the colour is smooth or absent."""
    pan, blur = pixels.mean(axis=2, keepdims=True), ImageFilter.GaussianBlur(rng.uniform(1.5, 5))
    smooth = filtered(pixels, blur)
    brightness = smooth.mean(axis=2, keepdims=True)
    detail = (pan - brightness) * rng.uniform(1, 1.4)
    return (np.where(rng.random() < 0.7, smooth, brightness) + detail).clip(0, 255)


def faded(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Little contrast above the sensor's noise: haze, dark water or snow."""
    level = rng.choice((rng.uniform(40, 215), rng.uniform(2, 25), rng.uniform(232, 253)), p=(0.6, 0.25, 0.15))
    scene = unbalanced(pixels - pixels.mean(axis=(0, 1)), rng.choice((0, 0.7, 0.7)), rng) * log_uniform(rng, 0.03, 0.5)
    noise = rng.uniform(0, 2) * rng.standard_normal(pixels.shape, "float32")
    return (level + rng.normal(0, 6, pixels.shape[2]) + scene + noise).clip(0, 255)


def coloured_relief(pixels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Heights or an index, drawn through a ramp of colours, or in classes."""
    side, bands = pixels.shape[1:]
    colours = rng.uniform(0, 255, (bands, rng.integers(2, 8)))
    places = _relief(side, rng) * (colours.shape[1] - 1)
    places = places.round() if rng.random() < 0.3 else places
    return np.dstack([np.interp(places, np.arange(len(band)), band) for band in colours])


def _relief(side: int, rng: np.random.Generator) -> np.ndarray:
    """Terrain from 0 to 1, smooth or rough."""
    smoothness, heights = rng.uniform(0.8, 2.5), np.zeros((side, side))
    for knots in (3, 9, 27, 81):
        octave = Image.fromarray(rng.random((knots, knots), "float32")).resize((side, side), Image.Resampling.BICUBIC)
        heights += np.asarray(octave) / knots**smoothness
    return (heights - heights.min()) / np.ptp(heights)


def _phases(side: int, rng: np.random.Generator, shortest: int, longest: int) -> list[np.ndarray]:
    """Each pixel's place across parallel rows, in periods; sometimes also along them."""
    rows, columns = np.indices((side, side))
    period = log_uniform(rng, shortest, longest) if rng.random() < 0.5 else int(rng.integers(shortest, longest))
    turn = rng.choice((0, rng.uniform(0, np.pi), rng.uniform(0, np.pi)))
    turns = (turn, turn + np.pi / 2)[: 1 + (rng.random() < 0.3)]
    return [(rows * np.sin(each) + columns * np.cos(each)) / period + rng.random() for each in turns]


_COMMON = row_crops, line_work, faded, pansharpened
HARD_CASES = (*_COMMON, *_COMMON, faded, scan_gaps, enlarged, unlike_bands, coloured_relief)
