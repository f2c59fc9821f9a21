"""Finding the package's dotted names in prose or code."""

import pkgutil
import re


def unresolved(text):
    """The `oto_tf...` and `geo...` names that the text mentions or imports, and that do not exist."""
    names = set(re.findall(r"(?<![\w./-])(?:oto_tf|geo)(?:\.\w+)+", text))
    for module, imported in re.findall(r"\bfrom (oto_tf[\w.]*) import (\([^)]*\)|[\w, ]+)", text):
        names |= {f"{module}.{name}" for name in re.findall(r"(\w+)(?: as \w+)?", imported)}
    return [name for name in sorted(names) if not _exists(re.sub(r"^geo\.", "oto_tf.geo.", name))]


def _exists(name):
    try:
        pkgutil.resolve_name(name)
    except ImportError, AttributeError:
        return False
    return True
