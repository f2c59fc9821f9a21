"""Opening and warping datasets where rasterio cannot."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from ctypes import byref, c_char_p, c_void_p
from xml.etree import ElementTree

import numpy as np
import rasterio
import rasterio.shutil
from rasterio._path import _parse_path
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.io import DatasetReader

from ...errors import SourceError
from .library import function, required

_OPEN_RASTER, _OPEN_VECTOR, _OPEN_VERBOSELY = 0x02, 0x04, 0x40


def _text(error: UnicodeDecodeError) -> str:
    return error.object.decode(errors="backslashreplace")


class _Reader(DatasetReader):
    """A dataset whose text need not be UTF-8. Other bytes are given as escapes, such as \\xfc."""

    def read_crs(self) -> CRS | None:
        try:
            return super().read_crs()
        except UnicodeDecodeError as error:
            return CRS.from_wkt(_text(error))

    def get_gcps(self) -> tuple[list[GroundControlPoint], CRS | None]:
        try:
            return super().get_gcps()
        except UnicodeDecodeError:
            with rasterio.open(self._as_vrt()) as copy:
                return copy.gcps

    def tags(self, bidx: int = 0, ns: str | None = None) -> dict[str, str]:
        try:
            return super().tags(bidx, ns)
        except UnicodeDecodeError as error:  # Only an XML domain raises, and it is one text.
            return {str(ns): _text(error)}

    @property
    def descriptions(self) -> tuple[str | None, ...]:
        return self._of_bands("descriptions", "Description")

    @property
    def units(self) -> tuple[str | None, ...]:
        return self._of_bands("units", "UnitType")

    def _of_bands(self, attribute: str, element: str) -> tuple[str | None, ...]:
        try:
            return getattr(super(), attribute)
        except UnicodeDecodeError:
            return tuple(band.findtext(element) for band in ElementTree.XML(self._as_vrt()).findall("VRTRasterBand"))

    def _as_vrt(self) -> str:
        with rasterio.MemoryFile(ext=".vrt") as file:
            rasterio.shutil.copy(self, file.name, driver="VRT")
            return bytes(file.getbuffer()).decode(errors="backslashreplace")


@rasterio.env.ensure_env_with_credentials
def open_dataset(name: str, **options: str) -> DatasetReader:
    """As `rasterio.open`, which raises on a CRS, a band's name or XML that is not UTF-8."""
    return _Reader(_parse_path(name), sharing=False, **options)


@contextmanager
def virtual_database(name: str) -> Iterator[Callable[[str], list[str]]]:
    """Opens an SQLite file that only GDAL can reach. Gives a function from a query to its one column of text."""
    if not function("GDALOpenEx"):
        raise SourceError(f"{name} cannot be read in place, as rasterio's GDAL library was not found. Copy it.")
    if not (database := function("GDALOpenEx")(f"SQLITE:{name}".encode(), _OPEN_VECTOR | _OPEN_VERBOSELY, *[None] * 3)):
        raise SourceError(f"{name} cannot be opened as a database.")

    def query(sql: str) -> list[str]:
        rows = []
        if layer := function("GDALDatasetExecuteSQL")(database, sql.encode(), None, None):
            while feature := function("OGR_L_GetNextFeature")(layer):
                rows.append(function("OGR_F_GetFieldAsString")(feature, 0).decode(errors="replace"))
                function("OGR_F_Destroy")(feature)
            function("GDALDatasetReleaseResultSet")(database, layer)
        return rows

    try:
        yield query
    finally:
        function("GDALClose")(database)


@rasterio.env.ensure_env_with_credentials
def warp_to_vrt(name: str, arguments: list[str]) -> str:
    """The XML that gdalwarp writes, or ValueError. rasterio's own warps choose another grid, and other options."""

    def made(value: int | None) -> int:
        if not value:
            raise ValueError(function("CPLGetLastErrorMsg")().decode(errors="replace"))
        return value

    required("CPLErrorReset")()
    with ExitStack() as stack:
        words = (c_char_p * (len(arguments) + 1))(*(argument.encode() for argument in arguments))
        stack.callback(
            function("GDALWarpAppOptionsFree"), options := made(function("GDALWarpAppOptionsNew")(words, None))
        )
        source = made(function("GDALOpenEx")(name.encode(), _OPEN_RASTER | _OPEN_VERBOSELY, *[None] * 3))
        stack.callback(function("GDALClose"), source)
        result = made(function("GDALWarp")(b"", None, 1, (c_void_p * 1)(source), options, None))
        stack.callback(function("GDALClose"), result)
        return str(function("GDALGetMetadata")(result, b"xml:VRT")[0].decode(errors="backslashreplace"))


def transform_pixels(xml: bytes, rows: np.ndarray, columns: np.ndarray, to_source: bool) -> np.ndarray | None:
    """Rows and columns after a warped VRT's own transformer, NaN where it fails. None if GDAL cannot make it."""
    tree, transformer = required("CPLParseXMLString")(xml), c_void_p()
    function("GDALDeserializeTransformer")(tree, byref(c_void_p()), byref(transformer))
    function("CPLDestroyXMLNode")(tree)
    if not transformer:
        return None
    x, y, z = np.array([columns, rows, np.zeros(len(rows))], "float64")
    done = np.zeros(len(rows), "intc")
    function("GDALUseTransformer")(transformer, to_source, len(rows), *(each.ctypes.data for each in (x, y, z, done)))
    function("GDALDestroyTransformer")(transformer)
    return np.where(done, [y, x], np.nan)
