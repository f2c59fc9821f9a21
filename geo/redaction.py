"""Keeping the secrets of signed URLs out of messages, tags and logs."""

import re
from collections import deque

# A query, as GDAL may quote it: after a whole URL, after a file's name alone, or as /vsicurl?url=...
_QUERY = re.compile(r"""((?:://|/vsi)[^\s'"?]*|\.\w{2,7}(?=\?[^\s'"]*=))\?[^\s'"]*[^\s'".,:;)]""")
_PASSWORD = re.compile(r"""(://)[^\s'"/]+@""")
_SHORTEST_SECRET = 4
_recent_queries: deque[str] = deque(maxlen=256)


def public_name(name: str) -> str:
    """A path as it is, or a URL without its query and credentials."""
    is_url = "://" in name or name.startswith("/vsi")
    return _PASSWORD.sub(r"\1", name.partition("?")[0]) if is_url else name


def remember(name: str) -> bool:
    """Records a URL's query for `redact`, as no pattern finds its end in a message. Returns whether it has a secret."""
    if public_name(name) == name:
        return False
    if (query := name.partition("?")[2]) and query not in _recent_queries.copy():
        _recent_queries.append(query)
    return True


def redact(text: object) -> str:
    """The text without any URL's query or credentials.

    Example:
        >>> redact("Cannot read https://user:password@example.com/a.tif?sig=secret.")
        'Cannot read https://example.com/a.tif.'
    """
    result, queries = str(text), sorted(_recent_queries.copy(), key=len, reverse=True)
    for query in queries:
        result = result.replace(f"?{query}", "")
    for query in queries:
        # libtiff calls a file by what follows the last slash, even if that is inside the query.
        if len(tail := query.rpartition("/")[2]) >= _SHORTEST_SECRET:
            result = result.replace(tail, "...")
    return _PASSWORD.sub(r"\1", _QUERY.sub(r"\1", result))
