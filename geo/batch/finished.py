"""Telling whether an existing file is the result that a folder run would write."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from oto_tf.codecs import Codec
from oto_tf.inference.models import ModelLike

from ..detect.headers import own_tags
from ..errors import SourceError
from ..read.access import open_raster
from ..run.fingerprint import SETTINGS_TAG, SOURCE_TAG, origin_tags, source_versions
from ..run.footprint import Footprint
from ..run.source import RestoredSource


def why_not_finished(
    name: str, result: Path, model: ModelLike, codec: Codec | str | None, aoi: Any, options: Mapping[str, object]
) -> str | None:
    """None if the file's own tags say that it came from this source with these settings, and otherwise a clause."""
    try:
        with open_raster(result) as dataset:
            tags = own_tags(dataset)
    except SourceError:
        return "cannot be read"
    if SOURCE_TAG not in tags:
        return "does not say which source it came from"
    source = RestoredSource.open(name, model, codec)
    footprint = Footprint(source.raster, aoi)
    expected = origin_tags(source, footprint, source_versions(source, footprint), options)
    if tags.get(SETTINGS_TAG) != expected[SETTINGS_TAG]:
        return "was made with other settings"
    return None if tags[SOURCE_TAG] == expected[SOURCE_TAG] else "came from another source, or an earlier version of it"
