"""Keeping the secrets of signed URLs out of messages, tags and logs."""

import re

# A query, as GDAL may quote it: after a whole URL, after a file's name alone, or as /vsicurl?url=...
_QUERY = re.compile(r"""((?:://|/vsi)[^\s'"?]*|\.\w{2,7}(?=\?[^\s'"]*=))\?[^\s'"]*[^\s'".,:;)]""")
_PASSWORD = re.compile(r"""(://)[^\s'"/]+@""")


def redact(text: object) -> str:
    """The text without any URL's query or credentials.

    Example:
        >>> redact("Cannot read https://user:password@example.com/a.tif?sig=secret.")
        'Cannot read https://example.com/a.tif.'
    """
    return _PASSWORD.sub(r"\1", _QUERY.sub(r"\1", str(text)))
