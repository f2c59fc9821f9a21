"""What a view holds: restored pixels, the source's mask and metadata, and overviews of the stored pixels."""

import threading
from concurrent.futures import Future, ThreadPoolExecutor
from copy import deepcopy
from functools import cache, partial
from xml.etree.ElementTree import Element

import rasterio.shutil

from oto_tf.inference.restoration import threads_for

from ..detect.mark import MODEL_TAG
from ..read.access import no_georeferencing_warning
from ..read.mosaics.vrt import zoomable
from ..read.overviews import overview_shapes, scaled_mask, scaled_pixels
from ..run.footprint import Footprint
from ..run.job import Job
from ..run.reading import check_unchanged, read_restored
from ..run.source import RestoredSource
from ..run.virtual_tiff import Level, VirtualTiff
from ..write import gdal_xml, metadata


class Content:
    """A source as a TIFF, whose tiles are restored on every core."""

    def __init__(self, source: RestoredSource) -> None:
        raster = self.raster = source.raster
        # A mosaic's files are examined as they are needed. One file's faults can be told at once.
        decisions = {region: source.decision(region) for region in source.regions if len(source.regions) == 1}
        self._layout = metadata.describe(Job(source, Footprint(raster, None), decisions), {}).vrt
        if len(source.regions) > 1:
            name = source.model if isinstance(source.model, str) else source.model.card.name
            metadata.set_tags(self._layout, "", {MODEL_TAG: name})
        mask = partial(scaled_mask, raster, raster.shape)
        levels = [Level(raster.shape, lambda box: read_restored(source, box).pixels, mask)]
        stored = cache(partial(zoomable, raster))  # It reads a mosaic's XML once more, which opening need not wait for.

        def overview(shape: tuple[int, int]) -> Level:
            return Level(
                shape, lambda box: scaled_pixels(stored(), shape, box), lambda box: scaled_mask(stored(), shape, box)
            )

        levels += map(overview, overview_shapes(raster))
        self._tiff = VirtualTiff(raster, _template(self._layout), levels)
        self.size, self._restored = self._tiff.size, self._tiff.images[0]
        self._threads = threads_for([] if isinstance(source.model, str) else [source.model])
        self._pool, self._lock = ThreadPoolExecutor(self._threads), threading.Lock()
        self._under_way: dict[int, Future[bytes]] = {}

    def read(self, start: int, stop: int) -> bytearray:
        check_unchanged(self.raster)
        image, wanted = self._restored, self._restored.tiles_in(start, stop)
        with self._lock:
            in_order = bool(wanted) and all(image.is_cached(wanted.start - back) for back in (1, 2))
            missing = [self._started(number) for number in wanted if not image.is_cached(number)]
            # A reader that goes through the file asks for one tile at a time, which would keep only one core busy.
            for number in range(image.count)[wanted.stop :][: 2 * self._threads] if in_order else ():
                if not image.is_cached(number) and len(self._under_way) < len(missing) + 2 * self._threads:
                    self._started(number)
        for tile in missing:
            tile.result()
        return self._tiff.read(start, stop)

    def _started(self, number: int) -> Future[bytes]:
        """A tile is queued once, or one thread would wait for another to finish it."""
        if (tile := self._under_way.get(number)) is None:
            tile = self._under_way[number] = self._pool.submit(self._restored.tile, number)
            tile.add_done_callback(lambda _: self._under_way.pop(number))
        return tile

    def as_vrt(self, name: str) -> bytes:
        """A VRT of the whole TIFF, which GDAL opens by `name`."""
        root = metadata.attach(self._layout, name, name if self.raster.has_mask else None, [self.raster.extent])
        for band in root.iterfind("MaskBand//SourceBand"):
            band.text = "mask,1"
        return gdal_xml.text_of(root).encode()


def _template(layout: Element) -> bytes:
    """GDAL turns the georeferencing and the metadata into tags, by writing one pixel."""
    tiny = deepcopy(layout)
    tiny.attrib = {"rasterXSize": "1", "rasterYSize": "1"}
    with rasterio.MemoryFile() as file, no_georeferencing_warning():
        rasterio.shutil.copy(gdal_xml.text_of(tiny), file.name, driver="GTiff", INTERLEAVE="PIXEL")
        return bytes(file.getbuffer())
