"""Compressing, restoring and scoring the bundled sample."""

from importlib.resources import as_file, files
from pathlib import Path

import numpy as np
import rasterio.shutil
from PIL import Image, ImageDraw, ImageFont

from oto_tf.metrics import psnr

from .read.raster import Raster
from .restoring import restore

_CROP, _ZOOM, _CAPTION, _GUTTER = np.s_[56:152, 292:388], 4, 32, 8


def run_demo(folder: Path, quality: int, model: str) -> tuple[float, float, Path]:
    """Writes the compressed and restored sample and a picture. Returns the PSNR before and after, and the picture."""
    folder.mkdir(parents=True, exist_ok=True)
    compressed, restored, picture = (
        folder / f"demo-{name}" for name in ("jpeg.tif", "restored.tif", "before-after.png")
    )
    with as_file(files(__package__) / "assets" / "sample.tif") as sample:
        jpeg = {"compress": "jpeg", "photometric": "ycbcr", "jpeg_quality": quality, "tiled": True}
        rasterio.shutil.copy(sample, compressed, driver="GTiff", **jpeg)
        restore(compressed, restored, model=model, overwrite=True)
        truth, before, after = (r.read(r.extent).pixels for r in map(Raster.open, (sample, compressed, restored)))
    scores = psnr(truth, before), psnr(truth, after)
    panels = {f"JPEG, quality {quality}: {scores[0]:.2f} dB": before, f"Restored: {scores[1]:.2f} dB": after}
    _side_by_side(panels | {"Original (NAIP, USDA)": truth}).save(picture)
    return *scores, picture


def _side_by_side(panels: dict[str, np.ndarray]) -> Image.Image:
    crops = [Image.fromarray(pixels[_CROP].repeat(_ZOOM, 0).repeat(_ZOOM, 1)) for pixels in panels.values()]
    step = crops[0].width + _GUTTER
    picture = Image.new("RGB", (len(crops) * step - _GUTTER, crops[0].height + _CAPTION), "white")
    for index, (caption, crop) in enumerate(zip(panels, crops, strict=True)):
        picture.paste(crop, (index * step, _CAPTION))
        ImageDraw.Draw(picture).text((index * step + 4, 6), caption, "black", ImageFont.load_default(18))
    return picture
