"""Detecting truncation in the formats where GDAL reads the missing bytes as zeros."""

import io

import numpy as np
from rasterio.io import DatasetReader

from ..errors import SourceError
from .access import open_bytes

_PCIDSK_BLOCK, _PCIDSK_FIRST_BLOCK, _PCIDSK_BLOCK_COUNT = 512, slice(304, 320), slice(320, 336)


def check_whole(dataset: DatasetReader) -> None:
    """Refuses a raw ENVI or PCIDSK file that ends before its pixels do."""
    if dataset.driver not in ("ENVI", "PCIDSK") or dataset.tags(ns="ENVI").get("file_compression", "0") != "0":
        return
    with open_bytes(dataset.name) as file:
        header, size = file.read(_PCIDSK_BLOCK), file.seek(0, io.SEEK_END)
    if dataset.driver == "ENVI":
        start = int(dataset.tags(ns="ENVI").get("header_offset") or 0)
        end = start + dataset.count * dataset.height * dataset.width * np.dtype(dataset.dtypes[0]).itemsize
    else:
        end = (int(header[_PCIDSK_FIRST_BLOCK]) - 1 + int(header[_PCIDSK_BLOCK_COUNT])) * _PCIDSK_BLOCK
    if size < end:
        raise SourceError(f"{dataset.name} is truncated: it has {size:,} bytes, and its pixels need {end:,}.")
