"""Running a restoration in a test, and checking how it failed."""

import sys

from oto_tf import geo

OTO = [sys.executable, "-m", "oto_tf.geo"]


def restored(source, **options):
    return geo.restore(source, source.with_name("out.tif"), overwrite=True, **options).destination


def with_setup(setup, command):
    """The command, after a line of Python. preexec_fn would fork this process, which gRPC's handlers may abort."""
    script = f"import os, resource, signal, sys; {setup}; os.execv(sys.argv[1], sys.argv[1:])"
    return [sys.executable, "-c", script, *command]


def fails(result, said, destination):
    assert result.status != 0 and not result.out and not destination.exists()
    assert len(result.err.splitlines()) == 1 and said in result.err
