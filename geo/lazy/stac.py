"""A reader driver for odc-stac that restores each asset before it is put on the common grid."""

import uuid
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from oto_tf.codecs import Codec, parse
from oto_tf.extras import require
from oto_tf.inference.models import Model, ModelLike, resolve

from ..errors import SourceError
from ..read.access import gdal_name, settings
from ..read.hooks.computed_files import computed_file
from ..read.random_access import with_random_access
from ..read.raster import stamp_of
from ..run import workers
from ..run.reading import read_restored
from ..run.redirection import restored_tiff
from ..run.source import RestoredSource
from ..run.virtual_tiff import VirtualTiff


class StacDriver:
    """For `odc.stac.load(items, driver=geo.StacDriver())`. Assets are restored wherever dask reads them.

    Args:
        model: "tiny", "fast", "best", a .keras file, a Keras model, or the grpc:// address of a served one.
        codec: How every asset was compressed, if detection should be overridden.
    """

    def __init__(self, model: ModelLike = "fast", codec: Codec | str | None = None) -> None:
        self._plain = require("odc.loader", extra="stac").RioDriver()
        self._request = _Request(resolve(model), None if codec is None else parse(codec), uuid.uuid4().hex)

    def __getattr__(self, name: str) -> Any:
        """The rest is odc's own driver. It is no base class, so that this module imports without odc."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._plain, name)

    def capture_env(self) -> dict[str, Any]:
        # odc names its tasks by these settings and not by the driver, so dask would mix up restored and plain loads.
        return {**self._plain.capture_env(), "OTO_STAC_DRIVER": self._request.name}

    def open(self, src: Any, ctx: Any) -> Any:
        return _Reader(src, partial(self._plain.open, ctx=ctx), self._request)


@dataclass(frozen=True)
class _Request:
    """`name` is the driver's own, so a new driver sees remote assets as they are now."""

    model: Model | str
    codec: Codec | None
    name: str


class _Reader:
    def __init__(self, asset: Any, open_plain: Callable[[Any], Any], request: _Request) -> None:
        self._asset, self._open_plain, self._request = asset, open_plain, request

    def read(self, cfg: Any, dst_geobox: Any, **options: Any) -> Any:
        try:
            name = gdal_name(self._asset.uri)
            if self._asset.subdataset or (tiff := _restored(name, stamp_of(name), self._request)) is None:
                return self._open_plain(self._asset).read(cfg, dst_geobox, **options)
            with settings(one_thread=True), computed_file(tiff) as restored:
                return self._open_plain(self._asset.patch(uri=restored)).read(cfg, dst_geobox, **options)
        except SourceError as error:
            if cfg.fail_on_error:
                raise
            warnings.warn(f"An asset is left out, as fail_on_error=False asks: {error}", stacklevel=1)
            return np.s_[:0, :0], np.empty((0, 0), cfg.dtype)


@lru_cache(maxsize=256)
def _restored(name: str, stamp: object, request: _Request) -> VirtualTiff | None:
    """None if there is nothing to restore. Each band is a task of its own, and they share this file's tiles."""
    workers.prepare()
    source = RestoredSource.open(name, request.model, request.codec)
    if source.is_left_alone:
        return None
    source = replace(source, raster=with_random_access(source.raster))
    return restored_tiff(source.raster, partial(read_restored, source))
