"""Restoring, file to file."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from oto_tf.codecs import Codec
from oto_tf.inference.models import ModelLike

from .batch.mirroring import mirror_all
from .batch.tally import Tally
from .errors import FileError
from .mirror.files import is_mirror, local, mirror_alone
from .read.access import gdal_name
from .read.mosaics.warping import Resolution
from .read.sources.joining import joined
from .read.sources.listing import Sources
from .write.output import SAME, check_format
from .write.running import Options, PathLike, Report, write_raster

__all__ = ["Report", "restore"]


def restore(
    source: Sources,
    destination: PathLike,
    *,
    model: ModelLike = "fast",
    codec: Codec | str | None = None,
    format: str | None = None,
    aoi: Any = None,
    mosaic: bool = True,
    crs: Any = None,
    resolution: Resolution | None = None,
    resampling: str | None = None,
    chunk: int | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    creation_options: Mapping[str, object] | None = None,
    overwrite: bool = False,
    resume: bool = False,
    progress: bool = False,
) -> Report:
    """Restores a raster of any size into a lossless Cloud Optimized GeoTIFF, or another format.

    What cannot be improved is written with the same pixels, and the report says why.

    Args:
        source: A path or URL that GDAL can read. A list, a folder, STAC items or a table of paths is a mosaic.
        destination: The .tif, .png, .jpg, .jp2 or .zarr to write. It appears only when it is whole.
        model: "tiny", "fast", "best", a .keras file, a Keras model, or the grpc:// address of a served one.
        codec: How the source was compressed, if detection should be overridden: a codec value or a SPEC.
        format: "tif", "png", "jpg", "jp2" or "zarr", if the destination's extension does not say. With "same", a
            picture, an MBTiles file, a GeoPackage or a whole folder is copied, and only its imagery changes.
        aoi: A vector file or GeoDataFrame in any CRS. The result is cropped to it and masked outside it.
        mosaic: Whether several files make one result. If False, they are refused.
        crs: A CRS to warp to after restoring, such as "EPSG:3857". The grid is the one that gdalwarp would choose.
        resolution: The size of a pixel in the units of the CRS, or its width and height.
        resampling: gdalwarp's method for those two, such as "cubic" or "average". The default is "near".
        chunk: The side of a chunk in pixels. It changes memory and speed, not the result.
        workers: How many chunks are restored at once. With several GPUs and no cluster, how many of them are used.
        scheduler: The address of a dask scheduler. An active `dask.distributed.Client` is used without it.
        creation_options: Options of the format's driver, such as `{"COMPRESS": "DEFLATE"}` or `{"QUALITY": 95}`.
        overwrite: Whether an existing destination is replaced.
        resume: Whether to keep the chunks that an interrupted run finished.
        progress: Whether to show a progress bar on standard error.

    Example:
        >>> print(restore("ortho.tif", "clean.tif"))  # doctest: +SKIP
        Wrote clean.tif (100.0 Mpx in 11.2 s; ONNX Runtime in int8 on the CPU): restored jpeg:75,mode=420 with ...
    """
    check_format(format)
    options: Options = {
        "model": model,
        "codec": codec,
        "format": format,
        "aoi": aoi,
        "crs": crs,
        "resolution": resolution,
        "resampling": resampling,
        "chunk": chunk,
        "workers": workers,
        "scheduler": scheduler,
        "creation_options": creation_options or {},
        "overwrite": overwrite,
        "resume": resume,
        "progress": progress,
    }
    if format == SAME and local(source).is_dir():
        return _mirror_folder(local(source), destination, options)
    if is_mirror(source, destination, format):
        return mirror_alone(source, destination, options)
    return write_raster(joined(source) if mosaic else gdal_name(source), destination, options)


def _mirror_folder(source: Path, destination: PathLike, options: Options) -> Report:
    """One failure does not stop the others, and is raised at the end."""
    tally, started = Tally(), time.perf_counter()
    for name, result in mirror_all([source], destination, options):
        tally.add(name, result)
    if first := next(iter(tally.failed.values()), None):
        raise FileError(f"{tally}. The first: {first}") from first
    return tally.report(str(source), Path(destination), time.perf_counter() - started)
