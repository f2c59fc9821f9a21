"""The files that a list, a folder, STAC items or a table stand for."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin

from oto_tf.errors import ArgumentError

from ...errors import NotARasterError, SourceError
from ..access import gdal_name
from ..opening import open_raster
from .folders import find_rasters

Sources = str | os.PathLike[str] | Iterable[Any]
"""A path or URL; or a mosaic: a folder, a list, STAC items or assets, or a table with a column of paths."""

_COLUMNS = ("location", "href", "path", "url", "filename", "assets")
_USUAL_ASSETS = ("visual", "image")
_RASTER_TYPES = ("image/tiff", "image/jp2", "image/vnd.stac.geotiff", "image/x.geotiff")
_RASTER_SUFFIXES = (".tif", ".tiff", ".jp2", ".jpg", ".jpeg", ".ntf", ".vrt")


def files_in(sources: Sources) -> list[str]:
    """GDAL's name for each file, in order. A file that is named twice keeps its last place, as that one shows."""
    names = [gdal_name(name) for name in _names(sources)]
    if not names:
        raise ArgumentError("A mosaic needs at least one file. Received: none")
    return list(dict.fromkeys(reversed(names)))[::-1]


def _names(given: Any) -> Iterator[str | os.PathLike[str]]:
    if isinstance(given, str | os.PathLike):
        yield from find_rasters(given) if _is_folder_of_rasters(given) else [given]
    elif hasattr(given, "columns"):
        yield from _names(_column_of(given))
    elif hasattr(given, "get_absolute_href"):  # A pystac.Asset.
        yield given.get_absolute_href() or given.href
    elif hasattr(given, "item_collection"):  # A search of pystac-client.
        yield from _names(given.item_collection())
    elif hasattr(given, "get_items"):  # A pystac.Catalog or Collection, whose own assets are not its imagery.
        yield from _names(given.get_items(recursive=True))
    elif hasattr(given, "assets"):  # A pystac.Item.
        yield from _names(given.assets[_imagery({key: asset.to_dict() for key, asset in given.assets.items()})])
    elif isinstance(given, Mapping):
        yield from _names(given["features"]) if "features" in given else [_href_in(given)]
    elif isinstance(given, Iterable) and not isinstance(given, bytes):
        for each in sorted(given, key=str) if isinstance(given, set | frozenset) else given:
            yield from _names(each)
    else:
        raise ArgumentError(f"A source is a path, a URL, a STAC item, or a list of them. Received: {given!r:.80}")


def _is_folder_of_rasters(name: str | os.PathLike[str]) -> bool:
    """Some folders are one raster, such as a Zarr store or an ArcInfo grid."""
    if not os.path.isdir(name):  # noqa: PTH112 - pathlib raises on a very long name
        return False
    with suppress(SourceError):
        try:
            open_raster(name).close()
        except NotARasterError:
            return True
    return False


def _column_of(table: Any) -> Any:
    columns = {str(column).lower(): column for column in table.columns}
    if name := next((name for name in _COLUMNS if name in columns), None):
        return [{"assets": row} for row in table[columns[name]]] if name == "assets" else table[columns[name]]
    raise ArgumentError(
        f"A table's paths are in a column named {', '.join(_COLUMNS)}. Pass any other alone, as table[column]. "
        f"Received: {list(table.columns)}"
    )


def _href_in(json: Mapping[str, Any]) -> str:
    """The file of an asset or an item that is a dictionary."""
    if "href" in json:
        return str(json["href"])
    href = json["assets"][_imagery(json["assets"])]["href"] if "assets" in json else _imagery({})
    base = next((link["href"] for link in json.get("links", ()) if link.get("rel") == "self"), "")
    scheme, separator, rest = base.rpartition("://")
    if "://" in href or href.startswith("/"):
        return str(href)
    # urljoin knows no scheme of a bucket.
    return scheme + urljoin(f"http://{rest}", href).removeprefix("http") if separator else urljoin(base, href)


def _imagery(assets: Mapping[str, Any]) -> str:
    """The key of the asset that an item stands for."""
    assets = {key: asset for key, asset in assets.items() if asset}  # A table has None for those that a row lacks.
    rasters = [key for key, asset in assets.items() if _is_raster(asset)]
    if chosen := [key for key in _USUAL_ASSETS if key in assets] or (rasters if len(rasters) == 1 else []):
        return chosen[0]
    raise ArgumentError(
        'A STAC item stands for its asset "visual" or "image", or for its only raster. Choose another as '
        f"[item.assets[key] for item in items]. Received: an item with the assets {list(assets)}"
    )


def _is_raster(asset: Mapping[str, Any]) -> bool:
    roles = asset.get("roles")
    if roles is not None and {"thumbnail", "overview"} & set(roles):
        return False
    by_name = asset["href"].partition("?")[0].lower().endswith(_RASTER_SUFFIXES)
    return by_name or (asset.get("type") or "").startswith(_RASTER_TYPES)
