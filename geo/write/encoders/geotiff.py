"""The Cloud Optimized GeoTIFF format: lossless, unless its creation options ask for JPEG or WebP."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from oto_tf.geometry import round_up

from ...detect.mark import CODING_TAG
from ...read.raster import Raster
from .. import metadata
from ..quality import Setting
from . import cog_driver, premultiplied, tiff_tags
from .base import Encoder, gdal_round_trip, given_quality

_VAST_PIXELS = 2**30
_QUALITIES = (*range(40, 80, 5), 80, 83, 86, 88, *range(90, 101))


class GeoTiff(Encoder):
    name = "GeoTIFF"

    def __init__(self, raster: Raster, shape: tuple[int, int], options: Mapping[str, object]) -> None:
        super().__init__(raster, shape, options)
        self._compress = self.options.get("COMPRESS", "").upper()
        self.keeps_alpha = self._compress != "JPEG" or raster.alpha_bands != [raster.count - 1]
        if self._compress in ("JPEG", "WEBP"):
            given = given_quality(options)
            self.ladders = [[{"QUALITY": str(round(each))} for each in ([given] if given else _QUALITIES)]]
            # GDAL's YCbCr is always subsampled, which often loses too much at any quality.
            if self._compress == "JPEG" and len(raster.image_bands) == 3 and not given:
                self.ladders.append([setting | cog_driver.AS_RGB for setting in self.ladders[0]])

    def prepare(self, layout: metadata.Layout) -> list[str]:
        self._options = cog_driver.creation_options(self.raster, self.options, layout.vrt)
        return [*layout.not_kept, *cog_driver.not_kept(layout.vrt)]

    def round_trip(self, pixels: np.ndarray, setting: Setting) -> tuple[np.ndarray, int]:
        options: dict[str, object] = {"compress": self._compress, "blockysize": round_up(len(pixels), 16)}
        if self._compress == "JPEG":
            options["jpeg_quality"] = setting["QUALITY"]
            options["photometric"] = "ycbcr" if self._mode(setting) == "420" else "minisblack"
        elif self._compress == "WEBP":
            options |= {"webp_lossless": True} if self.is_lossless(setting) else {"webp_level": setting["QUALITY"]}
        else:
            options |= cog_driver.gtiff_defaults(pixels.dtype)
        return gdal_round_trip(pixels, "GTiff", options)

    def is_lossless(self, setting: Setting) -> bool:
        return not self.ladders or (self._compress == "WEBP" and setting["QUALITY"] == "100")

    def describe(self, setting: Setting) -> str:
        if self._compress == "WEBP":
            return "lossless WebP" if self.is_lossless(setting) else f"WebP of QUALITY={setting['QUALITY']}"
        return f"{'RGB ' * (self._mode(setting) == 'rgb')}JPEG of QUALITY={setting['QUALITY']}"

    def write(self, layout: metadata.Layout, result: Path, setting: Setting) -> None:
        tags = tiff_tags.filler_for(layout.tiff_tags)
        if self._compress == "JPEG":
            tags[CODING_TAG] = f"jpeg:{setting['QUALITY']}"
        metadata.set_tags(layout.vrt, "", tags)
        # Not every reader takes a TIFF that leaves out its blank tiles, so only one that is vast and nearly empty does.
        is_sparse = self.shape[0] * self.shape[1] > max(_VAST_PIXELS, 10 * layout.filled)
        cog_driver.write(layout.vrt, result, ({"SPARSE_OK": "TRUE"} if is_sparse else {}) | self._options | setting)
        if layout.tiff_tags:
            tiff_tags.add(result, layout.tiff_tags)
        premultiplied.copy_label(self.raster, result)

    def _mode(self, setting: Setting) -> str:
        if len(self.raster.image_bands) == 3 and "PHOTOMETRIC" not in setting:
            return "420"
        return "rgb" if len(self.raster.image_bands) >= 3 else "grey"
