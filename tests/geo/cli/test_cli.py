import re
import subprocess
import sys

from scenes import YCBCR, scene, write


def test_help_and_info_do_not_import_tensorflow(tmp_path):
    source = write(tmp_path / "in.tif", scene(), **YCBCR)
    code = (
        "import sys; from oto_tf.geo.cli import run; run(['--help']); run(['info', sys.argv[1]]); "
        "sys.exit(any(name in sys.modules for name in ('keras', 'tensorflow', 'xarray', 'numba')))"
    )
    result = subprocess.run([sys.executable, "-c", code, source], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert "restore jpeg:75,mode=420 with jpeg-fast" in result.stdout


def test_help_is_whole_and_a_missing_argument_shows_the_usage(oto):
    listed = oto("-h").out.partition("Commands:")[2]
    assert len(listed.strip().splitlines()) == 9 and "..." not in listed
    assert re.search("Missing argument.*SRC.*DST", oto("restore", "ortho.tif").err)
