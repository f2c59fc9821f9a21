"""Training a model from files."""

import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from oto_tf import training
from oto_tf.codecs import Codec, parse
from oto_tf.errors import ArgumentError

from .detect.earlier_loss import earlier_loss
from .read import handles
from .read.mosaics.finding import find_regions
from .read.sources.training_files import CLEAN, DEGRADED, FileImage, clean_images, holds_pairs, paired_images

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
    with handles.session(_CACHE_BYTES):
        if codec is not None and parse(codec).known:
            if holds_pairs(folder):
                log(f"A codec was given, so only {folder / CLEAN} is used, and {DEGRADED}/ is not.")
            images = clean_images(folder / CLEAN if holds_pairs(folder) else folder)
            images = _without_duplicates(images, log)
        elif holds_pairs(folder):
            images = paired_images(folder)
        else:
            raise ArgumentError(
                "Give a codec to train for, as in --codec jpeg, or a folder of pairs that holds "
                f"{CLEAN}/ and {DEGRADED}/. Received: {data}"
            )
        _report_earlier_loss(images, log)
        return training.train(images, out, codec, log=log, **options)


def _without_duplicates(images: list[FileImage], log: Callable[[str], None]) -> list[FileImage]:
    """Leaves out a VRT whose sources are also in the data. It would leak validation imagery into training."""
    files = {Path(image.raster.name).resolve() for image in images}
    kept = []
    for image in images:
        parts = {Path(region.name).resolve() for region in find_regions(image.raster)}
        if files & parts - {Path(image.raster.name).resolve()}:
            log(f"{image.name} is left out, because it shows files that are used themselves.")
        else:
            kept.append(image)
    return kept


def _report_earlier_loss(images: Sequence[FileImage], log: Callable[[str], None]) -> None:
    stride = -(-len(images) // _FILES_TO_SEARCH)
    signs = ((image.name, earlier_loss(image.raster, index % stride == 0)) for index, image in enumerate(images))
    if damaged := [f"{name} ({sign})" for name, sign in signs if sign]:
        named = ", ".join(damaged[:_FILES_TO_NAME]) + ", ..." * (len(damaged) > _FILES_TO_NAME)
        log(
            f"Already compressed with loss: {'at least ' * (stride > 1)}{len(damaged)} of the {len(images)} clean "
            f"images. A model learns to keep their artifacts, so take them out if you can: {named}"
        )
