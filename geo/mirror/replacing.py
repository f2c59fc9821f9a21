"""Deciding whether a file that is already in a mirror is kept, replaced, or in the way."""

import filecmp
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from ..errors import DestinationError
from ..write.destination import copy
from ..write.finished import looks_like_a_source, why_not_finished
from ..write.running import Options


def holds_other(target: Path, source: Path) -> bool:
    """Whether the target exists, and is not just a copy of the source, which could be replaced at no loss."""
    if not target.is_file():
        return os.path.lexists(target)
    if source.samefile(target):
        raise DestinationError(f"{target} is the source, or a link to it. Choose another destination.")
    return not filecmp.cmp(source, target, shallow=False)


def copy_file(source: Path, target: Path, options: Options) -> Literal["copied", "done before"]:
    differs = holds_other(target, source)
    if target.exists() and not differs:
        return "done before"
    if differs and not options["overwrite"]:
        raise DestinationError(f"{target} exists, and differs from {source}. Add --overwrite to replace it.")
    copy(source, target)
    return "copied"


def is_finished(target: Path, tags: Mapping[str, str] | None, expected: Mapping[str, str], options: Options) -> bool:
    """Whether a target that is no plain copy can stay, or else may be replaced. The tags are as from `tags_of`."""
    reason = why_not_finished(tags, expected)
    if options["resume"] and reason is None:
        return True
    if tags == {}:
        raise looks_like_a_source(target)
    if not options["overwrite"]:
        raise DestinationError(f"{target} exists{f', but {reason}' if reason else ''}. Add --overwrite to replace it.")
    return False
