"""Reading the URL of a served model."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from oto_tf.errors import ArgumentError

DEFAULT_PORT = 8500

_FILES = ("ca", "cert", "key")
_NUMBERS = {
    "version": (int, 0, 2**63 - 1),
    "timeout": (float, 0.01, 86_400),
    "retries": (int, 0, 100),
    "in_flight": (int, 1, 256),
}


@dataclass(frozen=True)
class Address:
    """Where a model is served and how to reach it. `connect` describes the options."""

    host: str
    port: int
    name: str
    secure: bool
    version: int | None = None
    timeout: float = 60.0
    retries: int = 7
    in_flight: int = 4
    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None

    @property
    def target(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def __str__(self) -> str:
        return f"{'grpcs' if self.secure else 'grpc'}://{self.target}/{self.name}"


def parse_address(url: str, **options: Any) -> Address:
    """Reads `grpc://HOST:PORT/NAME?OPTION=VALUE`. Keywords win over the URL's options."""
    try:
        parts = urlsplit(url)
        port, name = parts.port, unquote(parts.path).strip("/")
        host = parts.hostname or ""
        if parts.scheme not in ("grpc", "grpcs") or port == 0 or "@" in parts.netloc or parts.fragment:
            raise ValueError
        if not re.fullmatch(r"[\w.:%-]+", host) or not re.fullmatch(r"[^/\s]+", name):
            raise ValueError
    except ValueError:
        shown = re.sub(r"//.*@", "//", url, flags=re.DOTALL).partition("?")[0]
        raise ArgumentError(
            f"A served model is grpc://HOST:PORT/NAME, or grpcs:// for TLS, with no user name. Received: {shown!r}"
        ) from None
    pairs = (pair.partition("=") for pair in parts.query.split("&") if pair)
    given = {key: unquote(value) for key, _, value in pairs} | options
    checked = {key: _check_option(key, value) for key, value in given.items() if value is not None}
    if parts.scheme == "grpc" and checked.keys() & _FILES:
        raise ArgumentError("ca, cert and key are for TLS, and grpc:// is not encrypted. Use grpcs://.")
    if ("cert" in checked) != ("key" in checked):
        raise ArgumentError("A client certificate needs both cert and key.")
    return Address(host, port or DEFAULT_PORT, name, parts.scheme == "grpcs", **checked)


def _check_option(key: str, value: Any) -> Any:
    if key in _FILES:
        if isinstance(value, bytes) or not str(value).isprintable():
            raise ArgumentError(f"{key} is the path of a PEM file, not its content.")
        return Path(os.path.expanduser(value)).absolute()  # noqa: PTH111 - Path's raises for an unknown user
    if key not in _NUMBERS:
        raise ArgumentError(f"The options of a served model are {', '.join([*_NUMBERS, *_FILES])}. Received: {key!r}")
    kind, low, high = _NUMBERS[key]
    try:
        if low <= (number := kind(str(value))) <= high:
            return number
    except ValueError:
        pass
    described = "a whole number" if kind is int else "a number of seconds"
    raise ArgumentError(f"{key} is {described} from {low} to {high}. Received: {key}={value!r}")
