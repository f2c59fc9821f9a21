"""Options that several commands take."""

from typing import Annotated

import typer

Sources = Annotated[
    list[str], typer.Argument(metavar="SRC", help="A raster or URL. Several, or a folder, are a mosaic.")
]
Model = Annotated[
    str, typer.Option(metavar="tiny|fast|best|FILE", help="A pretrained size, a .keras file, or grpc://HOST:PORT/NAME.")
]
CodecOverride = Annotated[
    str | None, typer.Option(metavar="SPEC", help="Override detection, as in jpeg:75, jpeg2000:20 or spiht:16.")
]
Aoi = Annotated[str | None, typer.Option(metavar="FILE", help="Crop to the polygons of a vector file, in any CRS.")]
Crs = Annotated[str | None, typer.Option("--crs", metavar="CRS", help="Warp after restoring, as to EPSG:3857.")]
Resolution = Annotated[str | None, typer.Option(metavar="SIZE", help="The size of a pixel, in the units of the CRS.")]
Resampling = Annotated[str | None, typer.Option(metavar="METHOD", help="One of gdalwarp's; by default near.")]
Peak = Annotated[
    float | None,
    typer.Option(metavar="N", help="The span of possible values, such as 4095; by default that of the bit depth."),
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
