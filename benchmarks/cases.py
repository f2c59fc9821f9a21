"""What the speed benchmark times: each feature through each interface, on inputs of one size."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import inputs
import numpy as np
import rasterio

import oto_tf
from oto_tf import codecs, geo, metrics
from oto_tf.geo import cli
from oto_tf.inference.engines.choice import keras_engine

SMALL = 1000
TILED, JPEG2000, DECODING = "CLI, tiled GeoTIFF", "CLI, JPEG 2000", "JPEG 2000 decoding alone"
Work = Callable[[], Any]


def oto(*arguments: Any) -> None:
    if cli.run([*map(str, arguments), "--overwrite", "--quiet"]):
        raise RuntimeError(f"oto {arguments[0]} failed.")


class Services:
    """A cluster and a model server on loopback, started on first use so that both sizes find them warm."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.stack = folder, ExitStack()

    def stop(self) -> None:
        self.stack.close()
        for address in ("scheduler", "served_model"):
            vars(self).pop(address, None)

    @cached_property
    def scheduler(self) -> str:
        from oto_tf.geo.run.cluster import local_cluster

        return self.stack.enter_context(local_cluster(2, 1)).scheduler_address

    @cached_property
    def served_model(self) -> str:
        from model_server import Process

        server = Process(
            "oto", oto_tf.export("jpeg-fast", self.folder / "served", bfloat16=_has_bfloat16()).parent
        ).start()
        self.stack.callback(server.stop)
        return f"grpc://127.0.0.1:{server.port}/oto"


class Bench:
    """The inputs of one size, and for each case what is timed and on how many pixels."""

    def __init__(self, data: Path, folder: Path, side: int, services: Services) -> None:
        self.data, self.folder, self.side, self.services = data, folder, side, services
        self.result = folder / "result.tif"

    def mosaic(self, name: str, shrink: int = 1, **profile: Any) -> Path:
        side = max(self.side // shrink, min(self.side, SMALL))
        return inputs.mosaic(self.data, self.folder / f"{name}-{side}.tif", side, **profile)

    def tiled(self, shrink: int = 1) -> Path:
        return self.mosaic("tiled", shrink, tiled=True, **inputs.YCBCR)

    def converted(self, name: str, suffix: str, driver: str, options: dict[str, Any], **clean: Any) -> Path:
        source = self.mosaic(f"clean-{name}" if clean else "clean", tiled=True, **clean)
        return inputs.converted(source, source.with_name(f"{name}-{self.side}{suffix}"), driver, **options)

    def jpg(self) -> Path:
        return self.converted("plain", ".jpg", "JPEG", {"quality": 75})

    def jp2(self, name: str = "rgb", **clean: Any) -> Path:
        return self.converted(name, ".jp2", "JP2OpenJPEG", {"quality": 8, "resolutions": 4}, **clean)

    def cli(self, source: Path, *options: Any, result: Path | None = None) -> tuple[Work, int]:
        return partial(oto, "restore", source, result or self.result, *options), _pixels(source)

    def cases(self) -> dict[str, Callable[[], tuple[Work, int]]]:
        four = {"bands": 4, "tiled": True, "compress": "jpeg", "photometric": "rgb", "alpha": "unspecified"}
        return {
            TILED: lambda: self.cli(self.tiled()),
            "CLI, stripped GeoTIFF": lambda: self.cli(self.mosaic("strips", blockysize=16, **inputs.YCBCR)),
            "CLI, .jpg": lambda: self.cli(self.jpg()),
            "CLI, VRT of 4 x 4 tiles": partial(self.vrt, 4),
            "CLI, VRT of 200 px tiles": partial(self.vrt, self.side // 200),
            "CLI, folder of 200 px files": self.files,
            "CLI, nodata": lambda: self.cli(self.mosaic("nodata", tiled=True, nodata=0, **inputs.YCBCR)),
            "CLI, 4 bands (two passes)": lambda: self.cli(self.mosaic("four", 2, **four)),
            JPEG2000: lambda: self.cli(self.jp2()),
            DECODING: lambda: (partial(_decode, self.jp2()), self.side**2),
            "CLI, JPEG 2000, 16 bits, 1 band": lambda: self.cli(self.jp2("deep", shrink=2, bands=1, dtype="uint16")),
            "CLI, `tiny`": lambda: self.cli(self.tiled(), "--model", "tiny"),
            "CLI, `best`": lambda: self.cli(self.tiled(3), "--model", "best"),
            "CLI, Zarr": partial(self.written_as, "zarr"),
            "CLI, to .png": partial(self.written_as, "png"),
            "CLI, to .jpg": partial(self.written_as, "jpg"),
            "CLI, to .jp2": partial(self.written_as, "jp2"),
            "CLI, `COMPRESS=JPEG`": lambda: self.cli(self.tiled(), "--co", "COMPRESS=JPEG"),
            "CLI, `COMPRESS=WEBP`": lambda: self.cli(self.tiled(), "--co", "COMPRESS=WEBP"),
            "CLI, `--format same`, .jpg": lambda: self.cli(
                self.jpg(), "--format", "same", result=self.folder / "a.jpg"
            ),
            "CLI, GeoPackage as itself": self.geopackage,
            "`oto_tf.restore`": partial(self.on_array, lambda x: oto_tf.restore(x, "jpeg:75")),
            "`geo.open` and the accessor": partial(self.lazy, geo.open),
            "rioxarray and the accessor": self.rioxarray,
            "chips of 256 px": self.chips,
            "a cluster of two processes": lambda: self.cli(self.tiled(), "--scheduler", self.services.scheduler),
            "the serving client": lambda: self.cli(self.tiled(), "--model", self.services.served_model),
            "PSNR": partial(self.on_array, lambda x: metrics.psnr(x, x[::-1]), 3),
            "SSIM": partial(self.on_array, lambda x: metrics.ssim(x, x[::-1]), 3),
            "PSNR-B": partial(self.on_array, lambda x: metrics.psnr_b(x, x[::-1]), 3),
            "JPEG `degrade`": partial(self.on_array, codecs.JPEG(75).degrade, 3),
            "JPEG 2000 `degrade`": partial(self.on_array, codecs.JPEG2000(20).degrade, 3),
            "SPIHT `degrade`": partial(self.on_array, codecs.SPIHT(16).degrade, 3),
        }

    def vrt(self, across: int) -> tuple[Work, int]:
        path = self.folder / f"tiles-{self.side}-{across}.vrt"
        return self.cli(inputs.tiled_vrt(self.mosaic("clean", tiled=True), path, across))

    def files(self) -> tuple[Work, int]:
        across = max(self.side // 600, SMALL // 200)
        clean = inputs.mosaic(self.data, self.folder / f"clean-{200 * across}.tif", 200 * across, tiled=True)
        tiles = inputs.tiled_vrt(clean, self.folder / f"files-{across}.vrt", across).with_suffix("")
        return partial(oto, "restore", tiles, self.folder / "results"), _pixels(clean)

    def written_as(self, suffix: str) -> tuple[Work, int]:
        return self.cli(self.tiled(), result=self.folder / f"result.{suffix}")

    def geopackage(self) -> tuple[Work, int]:
        source = self.converted("cache", ".gpkg", "GPKG", {"tile_format": "JPEG", "quality": 75})
        return self.cli(source, result=self.folder / "result.gpkg")

    def on_array(self, function: Callable[[np.ndarray], Any], shrink: int = 1) -> tuple[Work, int]:
        pixels = np.ascontiguousarray(_decode(self.tiled(shrink)).transpose(1, 2, 0))
        return partial(function, pixels), pixels[..., 0].size

    def lazy(self, opener: Callable[[Path], Any]) -> tuple[Work, int]:
        source = self.tiled()
        return lambda: opener(source).oto.restore().max().compute(), self.side**2

    def rioxarray(self) -> tuple[Work, int]:
        import rioxarray

        return self.lazy(partial(rioxarray.open_rasterio, chunks={"x": 1024, "y": 1024}))

    def chips(self) -> tuple[Work, int]:
        source = self.tiled()
        return lambda: sum(1 for _ in geo.chips(source, 256)), self.side**2


def _has_bfloat16() -> bool:
    return bool(keras_engine().has_native_bfloat16())


def _pixels(path: Path) -> int:
    with rasterio.open(path) as raster:
        return raster.width * raster.height


def _decode(path: Path) -> np.ndarray:
    with rasterio.open(path) as raster:
        return raster.read()
