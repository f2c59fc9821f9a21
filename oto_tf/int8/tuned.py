"""Knowing whether a model still has the weights that were tuned for int8. Others would overflow its steps."""

import hashlib
import io
import zipfile
from typing import Any

from ..errors import OtoError


def weights_digest(content: bytes) -> str:
    """A digest of the layers' weights in a .keras file, which saving them as float16 does not change."""
    import h5py

    state = hashlib.sha256()

    def add(_: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            state.update(item[()].astype("float16").tobytes())

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            weights = archive.read("model.weights.h5")
    except Exception:  # Damage can raise nearly anything.
        raise OtoError("The model is not a .keras model file, or is damaged.") from None
    with h5py.File(io.BytesIO(weights)) as file:
        file["layers"].visititems(add)
    return state.hexdigest()[:16]
