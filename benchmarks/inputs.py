"""Large rasters for timing, laid out from real 256 px tiles."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.transform import from_origin
from sheets import TILE, sheet

YCBCR = {"compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": 75}
_CRS, _NORTH, _WEST, _METRES = "EPSG:32611", 4_100_000, 400_000, 0.6


@cache
def tiles(data: Path) -> np.ndarray:
    """The NAIP tiles in the sheets of `data`/train."""
    return np.concatenate([sheet(path) for path in sorted((data / "train").glob("naip_*.webp"))])


def mosaic(data: Path, path: Path, side: int, bands: int = 3, dtype: str = "uint8", **profile: Any) -> Path:
    """A square GeoTIFF of tiles in a seeded order, written a row of tiles at a time. An existing one is kept."""
    if path.exists():
        return path
    pool, random, across = tiles(data), np.random.default_rng(side), -(-side // TILE)
    place = {"crs": _CRS, "transform": from_origin(_WEST, _NORTH, _METRES, _METRES), "bigtiff": "if_safer"}
    unfinished = path.with_suffix(".unfinished")
    with rasterio.open(unfinished, "w", "GTiff", side, side, bands, dtype=dtype, **place | profile) as target:
        for top in range(0, side, TILE):
            row = np.hstack(pool[random.integers(len(pool), size=across)])[: side - top, :side, np.arange(bands) % 3]
            row = row.astype(dtype) * (1 if dtype == "uint8" else 40)
            target.write(row.transpose(2, 0, 1), window=((top, top + len(row)), (0, side)))
    return unfinished.replace(path)


def converted(source: Path, path: Path, driver: str, **options: Any) -> Path:
    if not path.exists():
        rasterio.shutil.copy(source, path, driver=driver, **options)
    return path


def vrt(path: Path, files: Sequence[Path], side: int, across: int) -> Path:
    """A VRT of `across` x `across` RGB files of one size, taken in turn from `files`."""
    size = f'xSize="{side}" ySize="{side}"'
    properties = f'<SourceProperties RasterXSize="{side}" RasterYSize="{side}" DataType="Byte"/>'
    bands = []
    for band, colour in enumerate(("Red", "Green", "Blue"), start=1):
        sources = (
            f"<SimpleSource><SourceFilename>{escape(str(files[index % len(files)].resolve()))}</SourceFilename>"
            f'<SourceBand>{band}</SourceBand>{properties}<SrcRect xOff="0" yOff="0" {size}/>'
            f'<DstRect xOff="{index % across * side}" yOff="{index // across * side}" {size}/></SimpleSource>'
            for index in range(across**2)
        )
        content = f"<ColorInterp>{colour}</ColorInterp>{''.join(sources)}"
        bands.append(f'<VRTRasterBand dataType="Byte" band="{band}">{content}</VRTRasterBand>')
    path.write_text(
        f'<VRTDataset rasterXSize="{side * across}" rasterYSize="{side * across}"><SRS>{_CRS}</SRS>'
        f"<GeoTransform>{_WEST}, {_METRES}, 0, {_NORTH}, 0, -{_METRES}</GeoTransform>{''.join(bands)}</VRTDataset>"
    )
    return path


def tiled_vrt(source: Path, path: Path, across: int) -> Path:
    """Cuts a square raster into `across` x `across` JPEG GeoTIFFs of three qualities, under one VRT."""
    folder, files = path.with_suffix(""), []
    folder.mkdir(exist_ok=True)
    with rasterio.open(source) as whole:
        side = whole.width // across
        for index in range(across**2):
            files.append(folder / f"{index}.tif")
            if not files[-1].exists():
                window = rasterio.windows.Window(index % across * side, index // across * side, side, side)
                place = {"crs": whole.crs, "transform": whole.window_transform(window), "dtype": "uint8"}
                coding = YCBCR | {"jpeg_quality": (50, 75, 90)[index % 3]}
                with rasterio.open(files[-1], "w", "GTiff", side, side, 3, **place, **coding) as tile:
                    tile.write(whole.read(window=window))
    return vrt(path, files, side, across)
