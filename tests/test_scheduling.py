import os
import sys
import threading
from dataclasses import replace

import dask.system
import pytest
from scenes import YCBCR, scene, write

from oto_tf.geo import scheduling
from oto_tf.geo.raster import Raster

SETTING = "TF_NUM_INTRAOP_THREADS"


@pytest.mark.parametrize(
    ("claimed", "threads", "chunks", "own", "expected"),
    [
        (True, 4, 100, None, "1"),
        (False, 4, 100, None, None),
        (True, 2, 100, None, None),
        (True, 4, 5, None, None),
        (True, 4, 100, "3", "3"),
    ],
)
def test_only_a_process_of_our_own_with_work_for_every_core_limits_tensorflow(
    claimed, threads, chunks, own, expected, monkeypatch
):
    monkeypatch.setattr(os, "environ", {SETTING: own} if own else {})
    monkeypatch.setattr(dask.system, "CPU_COUNT", 4)
    monkeypatch.setattr(scheduling, "_claimed", threading.Event())
    monkeypatch.delitem(sys.modules, "tensorflow")
    if claimed:
        scheduling.claim_process()
    scheduling._give_each_chunk_a_core(threads, chunks)
    assert os.environ.get(SETTING) == expected


@pytest.mark.parametrize(("block", "swath"), [(256, 4096), (1024, 16384), (2048, 8192), (8192, 4096)])
def test_large_blocks_get_wide_swaths_as_far_as_the_cache_affords(block, swath, tmp_path):
    raster = Raster.open(write(tmp_path / "a.tif", scene(), **YCBCR))
    assert replace(raster, shape=(10**5, 10**5), block_shape=(block, block)).swath == swath
