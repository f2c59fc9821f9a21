"""Writing a file so that nobody reads half of it."""

import os
from pathlib import Path


def write_atomically(path: Path, content: bytes) -> None:
    """After a crash at any moment, the file has its old content or its new one."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
