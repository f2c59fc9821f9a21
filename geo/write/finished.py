"""Telling whether an existing file is the result that a folder run would write, or somebody's original."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ..detect.headers import detect
from ..detect.mark import MODEL_TAG, tags_in
from ..errors import DestinationError, SourceError
from ..read.access import pixels_only, settings
from ..read.mosaics.warping import warped
from ..read.opening import open_raster
from ..run.fingerprint import SETTINGS_TAG, SOURCE_TAG, origin_tags, source_versions
from ..run.footprint import Footprint
from ..run.source import RestoredSource
from .running import Options


def tags_of(file: Path) -> dict[str, str] | None:
    """A result's tags. They are empty for lossy imagery that we did not write, and None for any other file."""
    with suppress(SourceError), settings(one_thread=False, **pixels_only(str(file))), open_raster(file) as dataset:
        found = detect(dataset)
        tags = dataset.tags() | tags_in(found.mark)
        return tags if tags.keys() & {MODEL_TAG, SOURCE_TAG} else {} if found.codec else None
    return None


def expected_tags(name: str, options: Options) -> dict[str, str]:
    name = warped(name, options["crs"], options["resolution"], options["resampling"])
    source = RestoredSource.open(name, options["model"], options["codec"])
    footprint = Footprint(source.raster, options["aoi"])
    return origin_tags(source, footprint, source_versions(source, footprint), options["creation_options"])


def why_not_finished(tags: Mapping[str, str] | None, expected: Mapping[str, str]) -> str | None:
    """None if a file's tags say that it came from this source with these settings, and otherwise a clause."""
    if not tags or SOURCE_TAG not in tags:
        return "does not say which source it came from"
    if tags.get(SETTINGS_TAG) != expected[SETTINGS_TAG]:
        return "was made with other settings"
    return None if tags[SOURCE_TAG] == expected[SOURCE_TAG] else "came from another source, or an earlier version of it"


def looks_like_a_source(file: Path) -> DestinationError:
    return DestinationError(
        f"{file} is compressed imagery, so it looks like a source. Check that the destination comes last, or delete "
        "this file if it is to be replaced."
    )
