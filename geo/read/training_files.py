"""Files as training imagery: read a window at a time, alone or in matched pairs."""

import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path

from oto_tf.errors import ArgumentError
from oto_tf.training.images import Window, check_match, whole_window

from ...geometry import Box
from .access import open_raster, settings
from .aligned import View, open_views, whole_view
from .folders import find_rasters, name_within

CLEAN, DEGRADED = "clean", "degraded"
_OPEN_FILES = 64


class FileImage:
    """A raster, or a clean one and its degraded match, without alpha. It keeps no file open of its own."""

    def __init__(self, paths: Sequence[Path], name: str, view_of: Callable[[Path], View]) -> None:
        self.paths, self.name, self.paired = paths, name, len(paths) == 2
        self._view_of, self._reading = view_of, threading.Lock()
        layouts = [((*view.shape, view.bands), view.dtype) for view in map(view_of, paths)]
        check_match(name, *layouts)
        self.shape, self.dtype = layouts[0]

    def window(self, box: Box) -> Window | None:
        spans = box.within(Box.of_shape(self.shape))
        with self._reading, settings():
            return whole_window([self._view_of(path).read(spans) for path in self.paths])

    def earlier_loss(self, *, search_pixels: bool) -> str | None:
        return self._view_of(self.paths[0]).earlier_loss(search_pixels=search_pixels)


def holds_pairs(data: Path) -> bool:
    return (data / CLEAN).is_dir() and (data / DEGRADED).is_dir()


def clean_images(data: Path) -> list[FileImage]:
    """The rasters in a folder, or one file."""
    view_of = _opener()
    return [FileImage([path], name_within(path, data), view_of) for path in find_rasters(data)]


def paired_images(data: Path) -> list[FileImage]:
    """The files of clean/ and degraded/ whose names are the same but for the extension."""
    clean, degraded = _by_stem(data / CLEAN), _by_stem(data / DEGRADED)
    if unmatched := sorted(clean.keys() ^ degraded.keys()):
        lone = (clean | degraded)[unmatched[0]]
        raise ArgumentError(
            f"Each file in {CLEAN}/ needs one of the same name in {DEGRADED}/, and the reverse. "
            f"Received: {len(unmatched)} without a match, such as {lone}"
        )
    view_of, images = _opener(), []
    for stem, path in clean.items():
        images.append(FileImage([path, degraded[stem]], name_within(path, data), view_of))
        with open_views(path, degraded[stem]) as views:
            if views[0].shape != images[-1].shape[:2]:
                raise ArgumentError(f"The two images of a pair cover the same ground. Received: a shift in {stem}")
    return images


def _by_stem(folder: Path) -> dict[Path, Path]:
    files: dict[Path, Path] = {}
    for path in find_rasters(folder):
        if (other := files.setdefault(path.relative_to(folder).with_suffix(""), path)) != path:
            raise ArgumentError(f"Pairs are matched by name without the extension. Received: {other} and {path}")
    return files


def _opener() -> Callable[[Path], View]:
    """Keeps the files last used open, as some formats decode from the start on each opening."""
    return lru_cache(_OPEN_FILES)(lambda path: whole_view(open_raster(path), None))
