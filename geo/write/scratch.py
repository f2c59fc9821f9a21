"""Scratch space for finished chunks: the tiles of an uncompressed, preallocated TIFF.

Its directory never changes, so no crash can lose what was written, and threads write side by side.
"""

from pathlib import Path

import numpy as np

from ...geometry import round_up
from ..errors import DestinationError
from ..read.metadata.tiff_directory import LONG, LONG8, SHORT, Directory, Field, serialise
from ..run.plan import Plan

_BIGTIFF_HEADER = b"II+\0\x08\0\0\0" + (16).to_bytes(8, "little")
_SAMPLE_FORMATS = {"u": 1, "i": 2, "f": 3, "c": 6}
_PAGE = 4096
# GDAL makes overviews band by band, and would read all of an interleaved tile for each.
_MOST_INTERLEAVED_BANDS = 8


class TileFile:
    """An uncompressed TIFF with one tile for each chunk, or for each of its many bands. Existing tiles are kept."""

    def __init__(self, path: Path, plan: Plan, count: int, dtype: np.dtype) -> None:
        rows, columns = plan.chunk
        self.path, self.shape, self.tile_bytes = path, (rows, columns, count), rows * columns * count * dtype.itemsize
        self._dtype, self._by_band = dtype, count > _MOST_INTERLEAVED_BANDS
        self.start = round_up(len(_header(plan, count, dtype, 0)), _PAGE)
        try:
            path.touch()
            with path.open("r+b") as file:
                file.write(_header(plan, count, dtype, self.start))
                # The tiles are a hole in the file until they are written.
                file.truncate(self.start + len(plan) * self.tile_bytes)
        except OSError as error:
            raise DestinationError(
                f"Cannot make the scratch file {path} ({error.strerror}); the disk may be full, or limit a file's size."
            ) from None

    def write(self, index: int, array: np.ndarray) -> memoryview:
        if array.shape != self.shape:
            array = np.pad(array, [(0, full - given) for full, given in zip(self.shape, array.shape, strict=True)])
        array = np.ascontiguousarray(array)
        with self.path.open("r+b") as file:
            file.seek(self.start + index * self.tile_bytes)
            file.write((_band_by_band(array) if self._by_band else array).view("uint8").data)
        return array.view("uint8").data

    def read(self, index: int) -> memoryview:
        """The bytes that `write` returned, in which the bands are always interleaved."""
        stored = np.fromfile(self.path, "uint8", self.tile_bytes, offset=self.start + index * self.tile_bytes)
        if self._by_band:
            stored = np.ascontiguousarray(stored.view(self._dtype).reshape(self.shape[2], -1).T).view("uint8")
        return stored.data


def _band_by_band(array: np.ndarray) -> np.ndarray:
    planes = np.empty((array.shape[2], *array.shape[:2]), array.dtype)
    for row, pixels in enumerate(array):  # A row fits the processor's cache, and the whole array does not.
        planes[:, row] = pixels.T
    return planes


def _header(plan: Plan, count: int, dtype: np.dtype, start: int) -> bytes:
    """All of the TIFF but its tiles, which follow in order from `start`. Asking GDAL costs as much as a small chunk."""
    planes = count if count > _MOST_INTERLEAVED_BANDS else 1
    tile_bytes = plan.chunk[0] * plan.chunk[1] * count * dtype.itemsize // planes
    order = np.arange(len(plan) * planes).reshape(-1, planes).T.ravel()
    fields: Directory = {
        256: _numbers(LONG, [plan.box.shape[1]]),  # ImageWidth
        257: _numbers(LONG, [plan.box.shape[0]]),  # ImageLength
        258: _numbers(SHORT, [8 * dtype.itemsize] * count),  # BitsPerSample
        259: _numbers(SHORT, [1]),  # Compression: none
        262: _numbers(SHORT, [1]),  # PhotometricInterpretation: grey
        277: _numbers(SHORT, [count]),  # SamplesPerPixel
        322: _numbers(LONG, [plan.chunk[1]]),  # TileWidth
        323: _numbers(LONG, [plan.chunk[0]]),  # TileLength
        324: _numbers(LONG8, start + tile_bytes * order),  # TileOffsets
        325: _numbers(LONG8, np.full(len(order), tile_bytes)),  # TileByteCounts
        339: _numbers(SHORT, [_SAMPLE_FORMATS[dtype.kind]] * count),  # SampleFormat
    }
    if planes > 1:
        fields[284] = _numbers(SHORT, [2])  # PlanarConfiguration: band by band
    if count > 1:
        fields[338] = _numbers(SHORT, [0] * (count - 1))  # ExtraSamples
    return _BIGTIFF_HEADER + serialise(fields, len(_BIGTIFF_HEADER), is_big=True)


def _numbers(kind: int, values: list[int] | np.ndarray) -> Field:
    return Field(kind, len(values), np.asarray(values, {SHORT: "<u2", LONG: "<u4", LONG8: "<u8"}[kind]).tobytes())
