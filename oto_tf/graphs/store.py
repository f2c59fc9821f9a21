"""Finding a model's graphs: pretrained models ship with theirs, and any other is converted once for each user."""

import hashlib
import os
import subprocess
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

import platformdirs

from ..backend import can_run_tensorflow
from ..errors import OtoError
from ..files import write_atomically
from .archive import Graphs, pack, unpack

_CACHED_MODELS = 32
_DECIDE_PIXELS = "architecture networks blocks/* codecs/* graphs/* inference/* int8/* restorers/*"


@cache
def code_revision() -> str:
    """A digest of the code that decides restored pixels, so that nothing stale outlives an upgrade."""
    files = sorted(file for name in _DECIDE_PIXELS.split() for file in Path(__file__).parents[1].glob(f"{name}.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


def converted(content: bytes, digest: str, precision: str) -> Graphs:
    """The graphs of a .keras file. Converting takes some seconds, so they are kept in the user's cache folder."""
    folder = platformdirs.user_cache_path("oto-tf")
    path = folder / f"{digest}-{precision}-{code_revision()}.zip"
    with suppress(Exception):  # Damage can raise nearly anything, and whatever it is, converting again mends it.
        return unpack(path.read_bytes())
    packed = _convert(content, precision)
    with suppress(OSError):  # Without a writable home it is only slower.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, packed)
        for old in sorted(folder.glob("*.zip"), key=os.path.getmtime)[:-_CACHED_MODELS]:
            old.unlink()
    return unpack(packed)


def _convert(content: bytes, precision: str) -> bytes:
    """In another process, unless this one uses TensorFlow anyway."""
    if can_run_tensorflow():
        from .convert import convert

        return pack(convert(content, precision))
    command = [sys.executable, "-P", "-m", "oto_tf.graphs.convert", precision]
    settings = {"KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": "-1"}
    result = subprocess.run(command, input=content, capture_output=True, env=os.environ | settings)
    if result.returncode:
        cause = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise OtoError(f"The model cannot be converted for ONNX Runtime: {cause}")
    return result.stdout
