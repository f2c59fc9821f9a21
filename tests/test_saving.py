import re
import subprocess
import sys
import zipfile
from pathlib import Path

import keras
import pytest
from scenes import scene, write

import oto_tf
from oto_tf.errors import OtoError
from oto_tf.registration import registered_class
from oto_tf.weights import locate


@pytest.fixture
def saved(tmp_path):
    oto_tf.ARCNN().save(tmp_path / "model.keras")
    return tmp_path / "model.keras"


def test_damaged_weights_get_one_line(oto, saved, tmp_path):
    content = bytearray(saved.read_bytes())
    content[len(content) // 2] ^= 255
    saved.write_bytes(content)
    with pytest.raises(OtoError, match=r"model\.keras.*damaged"):
        oto_tf.load(saved)
    result = oto("evaluate", write(tmp_path / "a.tif", scene(16, 16)), "--codec", "jpeg:30", "--model", saved)
    assert (result.status, result.err.count("\n")) == (1, 1) and "damaged" in result.err


def test_a_newer_format_is_not_loaded(saved, tmp_path):
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(tmp_path / "newer.keras", "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b'"format": 1', b'"format": 99'))
    with pytest.raises(OtoError, match="newer oto-tf"):
        oto_tf.load(tmp_path / "newer.keras")


def test_the_name_of_the_file_does_not_matter(saved, tmp_path):
    blob = saved.rename(tmp_path / "blob")
    saved.symlink_to(blob)
    assert oto_tf.load(saved).halo == oto_tf.load(blob).halo == 9


@pytest.mark.parametrize("imports", ["import oto_tf, keras", "import keras, oto_tf"])
def test_keras_loads_a_model_after_either_order_of_imports(imports):
    code = f"{imports}, sys; print(keras.models.load_model(sys.argv[1]).name)"
    result = subprocess.run([sys.executable, "-c", code, locate("jpeg-fast")], capture_output=True, text=True)
    assert result.stdout == "jpeg-fast\n", result.stderr


def test_every_registered_class_has_a_stand_in():
    sources = Path(oto_tf.__file__).parent.rglob("*.py")
    names = {name for path in sources for name in re.findall(r"@.*register.*\nclass (\w+)", path.read_text())}
    assert len(names) > 20
    for name in names:
        assert registered_class(f"oto_tf>{name}") is keras.saving.get_registered_object(f"oto_tf>{name}")
