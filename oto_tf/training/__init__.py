"""Training a model from arrays. `oto_tf.geo.train` and `oto train` do the same from files."""

import os
import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..backend import start_keras
from ..codecs import Codec, Unknown, parse
from ..errors import ArgumentError, OtoError
from .images import as_images
from .records import Progress, Records
from .settings import Settings

if TYPE_CHECKING:
    from ..restorers import Restorer

__all__ = ["Progress", "Settings", "train"]


def train(
    data: Iterable[Any],
    out: str | os.PathLike[str],
    codec: Codec | str | None = None,
    *,
    resume: bool = False,
    overwrite: bool = False,
    tensorboard: str | os.PathLike[str] | None = None,
    strategy: Any = None,
    progress: Callable[[Progress], None] | None = None,
    log: Callable[[str], None] | None = None,
    **settings: Any,
) -> "Restorer":
    """Trains a model, saves it, and returns it.

    Args:
        data: Clean images of shape (height, width) or (height, width, bands), of any sizes; or, for a codec that
            is not here, (clean, degraded) tuples. NaN and the masked values of masked arrays are never trained on.
        out: The .keras file to write. A checkpoint and a CSV log go beside it.
        codec: The codec to undo, as a value or a SPEC. Without its number, it is the whole range. None for pairs.
        resume: Whether to carry on from the checkpoint of an unfinished run.
        overwrite: Whether to replace a model or an unfinished run.
        tensorboard: A folder for TensorBoard's logs.
        strategy: A `tf.distribute` strategy; by default every GPU, or every worker in `TF_CONFIG`.
        progress: Called every few seconds.
        log: Takes each message; by default they go to standard error.
        **settings: Any field of `Settings`, such as `arch`, `init`, `steps` or `minutes`.

    Example:
        >>> import tempfile, numpy as np
        >>> image = np.random.default_rng(0).integers(0, 256, (64, 64, 3), "uint8")
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model = train([image], f"{folder}/mine.keras", "jpeg:75", steps=1, batch=2)
        >>> model.card.provenance["codec"]
        'jpeg:75,mode=420'
    """
    chosen, records = Settings(**settings), Records(out, tensorboard)
    parsed, images = parse(codec or Unknown()), as_images(data)
    if images[0].paired and parsed.known:
        raise ArgumentError(f"Pairs are already degraded, so they take no codec. Received: codec {parsed}")
    if not images[0].paired and not parsed.known:
        raise ArgumentError("Clean images need a codec to train for, such as jpeg, jpeg2000:20 or spiht.")

    start_keras()
    from .drivers import start_driver
    from .run import Run

    driver = start_driver(strategy)
    refusal = None
    try:
        if driver.is_chief:
            records.check(resume=resume, overwrite=overwrite)
    except OtoError as error:
        refusal = error
    if driver.from_chief(np.array([float(refusal is not None)]))[0]:
        raise refusal or OtoError("The chief refused to start; its own message says why.")
    chief_log = (log or partial(print, file=sys.stderr)) if driver.is_chief else _ignore
    run = Run(images, parsed, chosen, driver, records, chief_log)
    if resume:
        run.resume()
    return run.train(progress or _ignore)


def _ignore(_: Any) -> None:
    pass
