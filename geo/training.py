"""Training a model from files."""

import os
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rasterio.errors import NodataShadowWarning

from oto_tf import training
from oto_tf.codecs import Codec, Unknown, parse
from oto_tf.errors import ArgumentError

from .read.access import is_vrt, settings
from .read.handles import cache_of
from .read.mosaic import find_regions
from .read.raster import Raster
from .read.training_files import CLEAN, DEGRADED, FileImage, clean_images, holds_pairs, paired_images

if TYPE_CHECKING:
    from oto_tf.restorers import Restorer

_CACHE_BYTES = 512 * 2**20
_FILES_TO_SEARCH, _FILES_TO_NAME = 500, 5


def train(
    data: str | os.PathLike[str],
    out: str | os.PathLike[str],
    codec: Codec | str | None = None,
    *,
    log: Callable[[str], None] | None = None,
    **options: Any,
) -> "Restorer":
    """Trains a model on rasters or images of any size, saves it, and returns it.

    Args:
        data: A clean image or a folder of them. For a codec that is not here, a folder that holds `clean/` and
            `degraded/`, with files of the same names.
        out: The .keras file to write.
        codec: The codec to undo, as a value or a SPEC. Without its number, it is the whole range. None for pairs.
        log: Takes each message; by default they go to standard error.
        **options: As for `oto_tf.train`.

    Example:
        >>> train("clean/", "mine.keras", "jpeg", init="jpeg-fast", minutes=10)  # doctest: +SKIP
    """
    folder, log = Path(data), log or partial(print, file=sys.stderr)
    with cache_of(_CACHE_BYTES), settings(), warnings.catch_warnings(action="ignore", category=NodataShadowWarning):
        if codec is not None and parse(codec) != Unknown():
            if holds_pairs(folder):
                log(f"A codec was given, so only {folder / CLEAN} is used, and {DEGRADED}/ is not.")
            images = clean_images(folder / CLEAN if holds_pairs(folder) else folder)
            images = _without_repeats(images, log)
        elif holds_pairs(folder):
            images = paired_images(folder)
        else:
            raise ArgumentError(
                "Give a codec to train for, as in --codec jpeg, or a folder of pairs that holds "
                f"{CLEAN}/ and {DEGRADED}/. Received: {data}"
            )
        _report_damage(images, log)
        return training.train(images, out, codec, log=log, **options)


def _without_repeats(images: list[FileImage], log: Callable[[str], None]) -> list[FileImage]:
    """Leaves out a VRT of files that are there themselves: held-out imagery would be trained on through it."""
    files = {image.paths[0].resolve() for image in images}
    kept = []
    for image in images:
        parts = find_regions(Raster.open(image.paths[0])) if is_vrt(str(image.paths[0])) else []
        if files & {Path(part.name).resolve() for part in parts} - {image.paths[0].resolve()}:
            log(f"{image.name} is left out, because it shows files that are used themselves.")
        else:
            kept.append(image)
    return kept


def _report_damage(images: Sequence[FileImage], log: Callable[[str], None]) -> None:
    stride = -(-len(images) // _FILES_TO_SEARCH)
    signs = ((image.name, image.earlier_loss(search_pixels=index % stride == 0)) for index, image in enumerate(images))
    if damaged := [f"{name} ({sign})" for name, sign in signs if sign]:
        named = ", ".join(damaged[:_FILES_TO_NAME]) + ", ..." * (len(damaged) > _FILES_TO_NAME)
        log(
            f"Already compressed with loss: {'at least ' * (stride > 1)}{len(damaged)} of the {len(images)} clean "
            f"images. A model learns to keep their artifacts, so take them out if you can: {named}"
        )
