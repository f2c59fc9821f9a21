"""Files as training imagery: read a window at a time, alone or in matched pairs."""

from collections.abc import Sequence
from pathlib import Path

from oto_tf.errors import ArgumentError
from oto_tf.geometry import Box
from oto_tf.training.images import Crop, check_match, whole_window

from .aligned import View, open_views
from .folders import find_rasters, name_within

CLEAN, DEGRADED = "clean", "degraded"


class FileImage:
    """A raster, or a clean one and its degraded match, without alpha. It keeps no file open of its own."""

    def __init__(self, paths: Sequence[Path], name: str) -> None:
        self.views, self.name, self.paired = [View.open(path) for path in paths], name, len(paths) == 2
        layouts = [((*view.shape, view.bands), view.dtype) for view in self.views]
        check_match(name, *layouts)
        self.raster, (self.shape, self.dtype) = self.views[0].raster, layouts[0]

    def window(self, box: Box) -> Crop | None:
        return whole_window([view.read(box.within(self.raster.extent)) for view in self.views])


def holds_pairs(data: Path) -> bool:
    return (data / CLEAN).is_dir() and (data / DEGRADED).is_dir()


def clean_images(data: Path) -> list[FileImage]:
    """The rasters in a folder, or one file."""
    return [FileImage([path], name_within(path, data)) for path in find_rasters(data)]


def paired_images(data: Path) -> list[FileImage]:
    """The files of clean/ and degraded/ whose names are the same but for the extension."""
    clean, degraded = _by_stem(data / CLEAN), _by_stem(data / DEGRADED)
    if unmatched := sorted(clean.keys() ^ degraded.keys()):
        lone = (clean | degraded)[unmatched[0]]
        raise ArgumentError(
            f"Each file in {CLEAN}/ needs one of the same name in {DEGRADED}/, and the reverse. "
            f"Received: {len(unmatched)} without a match, such as {lone}"
        )
    images = []
    for stem, path in clean.items():
        images.append(FileImage([path, degraded[stem]], name_within(path, data)))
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
