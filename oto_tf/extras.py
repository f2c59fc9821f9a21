"""Late imports of optional dependencies."""

import importlib
from types import ModuleType

from .errors import OtoError


def require(module: str, *, extra: str) -> ModuleType:
    """Imports `module`, or says which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise OtoError(
            f'This feature needs {module}. Install the "{extra}" extra: in the checkout, pip install ".[{extra}]"'
        ) from error
