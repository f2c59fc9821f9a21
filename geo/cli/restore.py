"""`oto restore`."""

import os
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from oto_tf.errors import ArgumentError

from .messages import explain, log
from .options import Aoi, CodecOverride, Crs, Model, Resampling, Resolution

if TYPE_CHECKING:
    from ..write.running import Options


def restore(
    sources: Annotated[list[str], typer.Argument(metavar="SRC", help="Rasters, URLs, or folders of rasters.")],
    destination: Annotated[str, typer.Argument(metavar="DST", help="A .tif, .png, .jpg, .jp2 or .zarr, or a folder.")],
    model: Model = "fast",
    codec: CodecOverride = None,
    format: Annotated[
        str | None, typer.Option(metavar="tif|png|jpg|jp2|same", help="Of a folder's results. same copies the folder.")
    ] = None,
    aoi: Aoi = None,
    mosaic: Annotated[bool, typer.Option("--mosaic", help="Join all the sources into one result.")] = False,
    crs: Crs = None,
    resolution: Resolution = None,
    resampling: Resampling = None,
    chunk: Annotated[int | None, typer.Option(metavar="PX", help="The side of a chunk; it sets the memory.")] = None,
    workers: Annotated[int | None, typer.Option(metavar="N", help="Chunks at once, or GPUs if several.")] = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this dask cluster.")] = None,
    co: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Such as COMPRESS=LZW or QUALITY=95.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an existing destination.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Finish an interrupted run.")] = False,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Print only errors.")] = False,
) -> None:
    """Restore rasters, photos, data sets or tile caches."""
    from oto_tf import codecs
    from oto_tf.inference import models

    from .. import restoring
    from ..batch.pairing import check_not_a_file_name, check_not_an_original
    from ..mirror.files import is_mirror
    from ..read.sources.joining import joined
    from ..write.output import SAME, check_format, named_by

    if "" in (*sources, destination):
        raise ArgumentError("A file's name is empty.")
    if bad := [option for option in co or () if "=" not in option]:
        raise ArgumentError(f"A creation option is KEY=VALUE. Received: {bad[0]}")
    check_format(format)
    options: Options = {
        "model": models.resolve(model),
        "codec": None if codec is None else codecs.parse(codec),
        "format": format,
        "aoi": aoi,
        "crs": crs,
        "resolution": resolution,
        "resampling": resampling,
        "chunk": chunk,
        "workers": workers,
        "scheduler": scheduler,
        "creation_options": dict(option.split("=", 1) for option in co or ()),
        "overwrite": overwrite,
        "resume": resume,
        "progress": not quiet,
    }
    if mosaic and format == SAME:
        raise ArgumentError("A mosaic has no format of its own. Leave out --mosaic or --format same.")
    if mosaic:
        sources = [joined(sources)]
    names_folder = destination.endswith(("/", os.sep)) or Path(destination).is_dir()
    if named_by(destination) == "zarr":
        if len(sources) > 1:
            raise ArgumentError("A Zarr store takes one source. Add --mosaic to join several.")
        names_folder = False
    if mosaic and names_folder:
        raise ArgumentError(f"A mosaic is one file, so its destination is no folder. Received: {destination}")
    if len(sources) > 1 or names_folder or Path(sources[0]).is_dir():
        if not names_folder:
            check_not_a_file_name(Path(destination))
        _restore_many(sources, destination, options)
    else:
        if not is_mirror(sources[0], destination, format):
            check_not_an_original(sources[0], Path(destination))
        report = restoring.restore(sources[0], destination, **options)
        if not quiet:
            log(str(report))


def _restore_many(sources: list[str], folder: str, options: Options) -> None:
    """One failure does not stop the others; the summary lists them all."""
    from ..batch.mirroring import mirror_all
    from ..batch.pairing import pair_up
    from ..batch.running import restore_all
    from ..batch.tally import Tally
    from ..write.output import SAME

    if options["format"] == SAME:
        results = mirror_all(sources, folder, options)
    else:
        results = restore_all(pair_up(sources, Path(folder), options["format"] or "tif"), options)
    tally = Tally()
    with closing(results):
        for source, result in results:
            tally.add(source, result)
            if isinstance(result, Exception):
                log(f"Error: {source}: {explain(result)}")
            elif options["progress"] and not isinstance(result, str):
                log(str(result))
    if tally.failed or options["progress"]:
        log(str(tally))
    if tally.failed:
        raise typer.Exit(1)
