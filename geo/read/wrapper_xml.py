"""The names in a wrapper's XML. GDAL's own list leaves out subdatasets, masks, grids and data files."""

import html
import re
from contextlib import suppress

from ..errors import SourceError
from .access import open_bytes

_NAMING_TAGS = {
    "<VRTDataset": r'SourceFilename|SourceDataset|DEMPath|MDI(?= key="[XY]_DATASET")|Argument(?= name="\w+_filename)',
    "<MRF_META": "DataFile|IndexFile|Source",
    "<VSISparseFile": "Filename",
}
_START = 1024


def xml_of(name: str) -> str:
    """The XML of a wrapper, which is in its name or in its file; empty for anything else."""
    if name.lstrip().startswith("<"):
        return name
    with suppress(SourceError, OSError), open_bytes(name) as file:
        start = file.read(_START)
        if any(root.encode() in start for root in _NAMING_TAGS):
            return (start + file.read()).decode(errors="replace")
    return ""


def names_in(xml: str) -> list[tuple[str, bool]]:
    """Each name, and whether it may be relative to the wrapper."""
    if not (tags := next((tags for root, tags in _NAMING_TAGS.items() if root in xml[:_START]), None)):
        return []
    found = re.findall(rf"<(?:{tags})(\s[^>]*)?>\s*([^<\s][^<]*)</", xml, re.IGNORECASE)
    return [
        (html.unescape(name).rstrip(), not re.search("relative(ToVRT)?=.0", attributes, re.IGNORECASE))
        for attributes, name in dict.fromkeys(found)
    ]
