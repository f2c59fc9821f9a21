import ipaddress
import os
import socket
import threading

import dask
import numpy as np
import psutil
import pytest
import rioxarray
import xarray
from distributed import Client
from scenes import YCBCR, area, gap, read, scene, write

import oto_tf
from oto_tf import geo
from oto_tf.geo.run import cluster, journal, scheduling
from oto_tf.geo.run.job import prepare
from oto_tf.geo.run.progress import ProgressBar
from oto_tf.geo.write import running
from oto_tf.inference import models
from oto_tf.inference.engines.choice import Runtime


@pytest.fixture(scope="module")
def idle_client(tmp_path_factory):
    """Two worker processes that are told of two GPUs, which do not exist."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUDA_VISIBLE_DEVICES", "40,41")
        patch.setenv("TMPDIR", str(tmp_path_factory.mktemp("workers")))
        with cluster.local_cluster(2, 1) as local, Client(local, set_as_default=False) as client:
            yield client


@pytest.fixture
def address(idle_client):
    return idle_client.scheduler.address


@pytest.fixture(scope="module")
def ortho(tmp_path_factory):
    mask = ~np.tri(200, 260, -150, dtype=bool)
    return write(tmp_path_factory.mktemp("ortho") / "ortho.tif", scene(200, 260), mask, **YCBCR | {"jpeg_quality": 30})


@pytest.fixture(scope="module")
def expected(ortho):
    return read(geo.restore(ortho, ortho.with_name("threads.tif"), chunk=48).destination)


@pytest.fixture
def not_here(monkeypatch, expected):
    """Fails any attempt to run a model in this process."""
    monkeypatch.setattr(models, "_start_engine", None)


def pixels_of(store):
    return xarray.open_zarr(store).band_data.transpose("y", "x", "band").values


@pytest.fixture
def client(address):
    with Client(address) as active:
        yield active


@pytest.fixture
def impatient():
    with dask.config.set({"distributed.comm.timeouts.connect": "2s"}):
        yield


def test_every_door_to_a_cluster_gives_the_same_pixels(oto, address, ortho, expected, not_here, tmp_path, monkeypatch):
    monkeypatch.setattr(running, "engines_of", lambda _: ["this process"])
    assert oto("restore", ortho, tmp_path / "cli.tif", "--scheduler", address, "--chunk", 48).status == 0
    assert oto("restore", ortho, tmp_path / "cli.zarr", "--scheduler", address, "--chunk", 48).status == 0
    with Client(address):
        report = geo.restore(ortho, tmp_path / "api.tif", chunk=48, workers=1)
        lazy = geo.open(ortho).oto.restore(chunk=48).transpose("y", "x", "band").values
        sliced = rioxarray.open_rasterio(ortho, chunks=100)[:, 3:, 5:].oto.restore().transpose("y", "x", "band").values
    for result in read(tmp_path / "cli.tif"), pixels_of(tmp_path / "cli.zarr"), read(tmp_path / "api.tif"), lazy:
        np.testing.assert_array_equal(result, expected)
    assert gap(sliced, expected[3:, 5:]) <= 1 < gap(read(ortho), expected)
    assert report.engines == ["ONNX Runtime in int8 on the CPU"]


def test_each_worker_has_one_model_its_own_threads_and_its_own_gpu(client, ortho, tmp_path):
    def facts():

        settings = os.environ["CUDA_VISIBLE_DEVICES"], os.environ["TF_NUM_INTRAOP_THREADS"]
        return *settings, models._start_engine.cache_info().misses

    geo.restore(ortho, tmp_path / "out.tif", chunk=48)
    assert sorted(client.run(facts).values()) == [("40", "1", 1), ("41", "1", 1)]
    assert "restore-" not in str(client.run(lambda dask_worker: list(dask_worker.plugins)))


def test_every_port_is_on_loopback(idle_client):
    processes = [psutil.Process(), *map(psutil.Process, idle_client.run(os.getpid).values())]
    listening = [c.laddr.ip for p in processes for c in p.net_connections() if c.status == psutil.CONN_LISTEN]
    assert len(listening) >= 5
    assert all(ipaddress.ip_address(ip).is_loopback for ip in listening)


def test_a_users_own_model_reaches_workers_without_its_file(address, ortho, tmp_path):
    network = oto_tf.OTO("R", width=4)
    network.set_weights([weight + 0.02 for weight in network.get_weights()])
    here = read(geo.restore(ortho, tmp_path / "here.tif", model=network).destination)
    network.save(tmp_path / "mine.keras")
    lazy = geo.open(ortho).oto.restore(tmp_path / "mine.keras").transpose("y", "x", "band")
    (tmp_path / "mine.keras").unlink()
    with Client(address):
        assert gap(lazy.values, here) <= 1
        assert gap(read(geo.restore(ortho, tmp_path / "there.tif", model=network).destination), here) <= 1
    assert gap(here, read(ortho)) > 1


def test_an_arrays_own_values_and_an_area_run_on_workers(client, ortho, expected, tmp_path):
    array = xarray.DataArray(read(ortho), dims=("y", "x", "band"))
    assert gap(array.oto.restore(codec="jpeg:30", chunk=64).values, oto_tf.restore(array.values, "jpeg:30")) <= 1
    geo.restore(ortho, tmp_path / "part.zarr", aoi=area([(9, 7), (99, 7), (99, 77), (9, 77)]), chunk=48)
    assert gap(pixels_of(tmp_path / "part.zarr"), expected[7:77, 9:99]) <= 1


def test_a_source_that_workers_cannot_read_is_named(address, ortho, tmp_path, monkeypatch):
    path = tmp_path / "gone.tif"
    path.write_bytes(ortho.read_bytes())
    monkeypatch.setattr(ProgressBar, "start", lambda _: path.unlink())
    with pytest.raises(oto_tf.OtoError, match=r"gone\.tif does not exist") as raised:
        geo.restore(path, tmp_path / "out.tif", scheduler=address)
    assert "on the worker" in raised.value.__notes__[0]
    assert not list(tmp_path.iterdir())


@pytest.fixture
def gpu_engine(monkeypatch):
    monkeypatch.setattr(scheduling, "choose_runtime", lambda _: Runtime("TensorFlow", "float32", "GPU"))


def test_with_several_gpus_the_work_goes_to_their_processes(
    idle_client, ortho, expected, not_here, gpu_engine, tmp_path, monkeypatch
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "40,41")
    monkeypatch.setattr(cluster, "on_gpus", {2: idle_client}.get)
    assert gap(read(geo.restore(ortho, tmp_path / "out.tif", workers=2).destination), expected) <= 1


def test_killing_a_worker_half_way_changes_nothing(client, ortho, expected, tmp_path, monkeypatch):
    victim, done, advance = psutil.Process(min(client.run(os.getpid).values())), [], ProgressBar.advance

    def advance_and_kill(bar, pixels):
        advance(bar, pixels)
        done.append(pixels)
        if len(done) == 12:
            victim.kill()

    monkeypatch.setattr(ProgressBar, "advance", advance_and_kill)
    geo.restore(ortho, tmp_path / "out.zarr", chunk=48)
    assert len(done) == 30
    np.testing.assert_array_equal(pixels_of(tmp_path / "out.zarr"), expected)
    client.wait_for_workers(2, timeout=120)
    assert not victim.is_running()


def test_an_address_with_no_scheduler_is_one_line(oto, ortho, tmp_path, impatient):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        outcome = oto("restore", ortho, tmp_path / "a.tif", "--scheduler", f"127.0.0.1:{unused.getsockname()[1]}")
    assert (outcome.status, outcome.err.count("\n")) == (1, 1)
    assert "No dask scheduler answers" in outcome.err
    assert not list(tmp_path.iterdir())


def test_losing_the_scheduler_keeps_the_finished_chunks(ortho, expected, tmp_path, monkeypatch, impatient):
    options = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "worker_dashboard_address": "127.0.0.1:0",
        "n_workers": 1,
        "threads_per_worker": 1,
    }
    with (
        cluster.distributed.LocalCluster(processes=False, protocol="tcp://", **options) as local,
        monkeypatch.context() as patch,
    ):
        closer = threading.Thread(target=local.sync, args=[local.scheduler.close])
        patch.setattr(ProgressBar, "advance", lambda *_: closer.ident or (closer.start(), closer.join()))
        with pytest.raises(oto_tf.OtoError, match="lost"):
            geo.restore(ortho, tmp_path / "out.tif", chunk=48, scheduler=local.scheduler_address)
    assert journal.has_chunks(journal.folder_for(tmp_path / "out.tif"))
    assert geo.restore(ortho, tmp_path / "out.tif", chunk=48, resume=True).resumed
    np.testing.assert_array_equal(read(tmp_path / "out.tif"), expected)


@pytest.mark.parametrize(
    ("visible", "asked", "processes"), [("0,1,2", 2, 2), ("0,1", 8, 2), ("0,1", None, 0), ("0", 4, 0), ("-1", 4, 0)]
)
def test_workers_become_processes_only_with_several_gpus(visible, asked, processes, ortho, gpu_engine, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert scheduling._gpu_processes(prepare(ortho).models, asked) == processes


def test_the_cpu_engine_stays_on_threads_beside_several_gpus(ortho, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    monkeypatch.setenv("OTO_ENGINE", "onnx")
    assert scheduling._gpu_processes(prepare(ortho).models, 4) == 0
