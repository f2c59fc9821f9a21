"""`oto view`."""

from typing import Annotated

import typer

from .messages import log
from .options import CodecOverride, Crs, Model, Resampling, Resolution, Sources


def view(
    sources: Sources,
    model: Model = "fast",
    codec: CodecOverride = None,
    crs: Crs = None,
    resolution: Resolution = None,
    resampling: Resampling = None,
    port: Annotated[int, typer.Option(metavar="N", help="The port on 127.0.0.1; 0 takes a free one.")] = 0,
) -> None:
    """Print a URL of restored pixels.

    QGIS, gdalwarp and any other GDAL reader open it as a GeoTIFF, until Ctrl-C.
    """
    from ..read.mosaics.warping import warped
    from ..read.sources.joining import joined
    from ..run.source import RestoredSource
    from ..views.server import Server

    source = RestoredSource.open(warped(joined(sources), crs, resolution, resampling), model, codec)
    server = Server(source, port)
    print(server.url, flush=True)
    log(f"Serving {source.raster.label}, restored as it is read. Ctrl-C stops.")
    server.run()
    raise KeyboardInterrupt  # The server has swallowed it.
