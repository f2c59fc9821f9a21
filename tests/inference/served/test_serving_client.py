"""The client. Tests that take `serve` also run against `tensorflow_model_server` when it is on PATH."""

import itertools
import pickle
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
import tensorflow as tf
from exports import decoded, exported, jpeg_file, restored_locally, tiny
from model_server import REAL_SERVER, Process, StandIn, free_port
from scenes import YCBCR, gap, read, scene, vrt, write

import oto_tf
from oto_tf import geo
from oto_tf.codecs import JPEG, JPEG2000
from oto_tf.inference.engines.served import client, connection
from oto_tf.inference.models import Model, resolve
from oto_tf.serving import ServingError, connect

pytestmark = pytest.mark.usefixtures("keras_engine")

CODEC = JPEG(40)
PIXELS = CODEC.degrade(scene(90, 70))
NO_REAL_SERVER = pytest.mark.skipif(not REAL_SERVER, reason="tensorflow_model_server is not on PATH")


def servers(kind):
    started = []

    def start(folder=None, **options):
        server = kind("oto", folder or exported("jpeg-fast"), **options)
        started.append(server)
        server.start()
        server.url = f"grpc://127.0.0.1:{server.port}/oto"
        return server

    yield start
    for server in started:
        server.stop()


@pytest.fixture(params=[StandIn, pytest.param(Process, marks=NO_REAL_SERVER)], ids=["stand-in", "real"])
def serve(request):
    yield from servers(request.param)


@pytest.fixture
def stand_in():
    """For faults that a real server cannot be told to have."""
    yield from servers(StandIn)


@pytest.fixture(autouse=True)
def _short_waits_in_float32(monkeypatch):
    monkeypatch.setattr(connection, "_FIRST_WAIT", 0.002)
    monkeypatch.setenv("OTO_PRECISION", "float32")
    client._start_engine.cache_clear()


@pytest.fixture
def on_request(monkeypatch):
    """`on_request(n, action)` calls the action as the client is about to send its nth pixel request."""

    def arrange(number, action):
        count, send = itertools.count(1), client.ServedEngine._request

        def request(*arguments):
            if next(count) == number:
                action()
            return send(*arguments)

        monkeypatch.setattr(client.ServedEngine, "_request", request)

    return arrange


@pytest.fixture(scope="module")
def mosaic(tmp_path_factory):
    """Two JPEG files of different quality side by side, off each other's block grid."""
    folder, clean = tmp_path_factory.mktemp("mosaic"), scene(250, 393)
    west = write(folder / "west.tif", clean[:, :203], **YCBCR | {"jpeg_quality": 30})
    east = write(folder / "east.tif", clean[:, 203:], **YCBCR | {"jpeg_quality": 70})
    return vrt(folder / "mosaic.vrt", (250, 393), [(west, 0, 0), (east, 0, 203)])


def assert_is_local_result(path, mosaic):
    geo.restore(mosaic, path.with_name("local.tif"), overwrite=True)
    assert gap(read(path), read(mosaic)) > 5
    assert gap(read(path), read(path.with_name("local.tif"))) <= 1


def restore_command(mosaic, target, url):
    return "restore", mosaic, target, "--model", url, "--chunk", 128, "--workers", 1


def test_a_mosaic_equals_the_local_result(serve, oto, mosaic, tmp_path):
    outcome = oto("restore", mosaic, tmp_path / "out.tif", "--model", serve().url, "--chunk", 128)
    assert outcome.status == 0 and "with jpeg-fast" in outcome.err
    assert_is_local_result(tmp_path / "out.tif", mosaic)


def test_a_restart_half_way_is_waited_for(serve, on_request, mosaic, tmp_path, monkeypatch, caplog):
    server = serve()
    monkeypatch.setattr(connection, "_FIRST_WAIT", 0.1)
    restart = threading.Timer(0.3, server.start)
    on_request(4, lambda: (server.stop(), restart.start()))
    geo.restore(mosaic, tmp_path / "out.tif", model=f"{server.url}?retries=20", chunk=128)
    restart.join()
    assert "Trying again" in caplog.text
    assert_is_local_result(tmp_path / "out.tif", mosaic)


@pytest.mark.parametrize(("fault", "message"), [("stop", "is unavailable.* Tried 8 times"), ("freeze", "within 1.5 s")])
def test_a_server_that_dies_or_hangs_gives_one_line_and_resume_finishes(
    serve, oto, on_request, mosaic, tmp_path, fault, message
):
    server, target = serve(), tmp_path / "out.tif"
    oto_tf.restore(PIXELS, CODEC, server.url)
    on_request(5, getattr(server, fault))
    failed = oto(*restore_command(mosaic, target, server.url + "?timeout=1.5" * (fault == "freeze")), "--quiet")
    assert failed.status == 1 and re.search(f"^Error: .*{message}.*--resume", failed.err, re.MULTILINE)
    assert "Traceback" not in failed.err and not target.exists()
    server.stop()
    resumed = oto(*restore_command(mosaic, target, serve().url), "--resume")
    assert resumed.status == 0 and re.search("resumed after [1-9]", resumed.err)
    assert_is_local_result(target, mosaic)


def test_another_model_under_the_same_version_is_neither_mixed_in_nor_resumed(serve, oto, on_request, mosaic, tmp_path):
    (tmp_path / "oto").symlink_to(exported("tiny"))
    server = serve(tmp_path / "oto")
    other = oto_tf.export(tiny(seed=1), tmp_path / "other").parent

    def swap():
        (tmp_path / "oto").unlink()
        (tmp_path / "oto").symlink_to(other)
        if isinstance(server, Process):
            server.stop()
            server.command = [part.replace(str(exported("tiny")), str(other)) for part in server.command]
            server.start()

    on_request(4, swap)
    command = *restore_command(mosaic, tmp_path / "out.tif", server.url + "?retries=12"), "--codec", "jpeg:30"
    assert "no longer the model that the job began with" in oto(*command).err
    assert "the model has changed" in oto(*command, "--resume").err


def test_a_wrong_address_gets_one_line(serve, oto, mosaic, tmp_path):
    server = serve()
    for url, message in {
        f"grpc://127.0.0.1:{free_port()}/oto": "is unavailable: .*refused",
        f"{server.url}s": "has no model named 'otos'",
        f"{server.url}?version=7": "does not serve version 7 of 'oto'",
        f"grpc://127.0.0.1:{server.rest_port}/oto?timeout=1": "is that its gRPC port|did not answer",
        server.url.replace("grpc", "grpcs"): "is that its gRPC port",
    }.items():
        outcome = oto("restore", mosaic, tmp_path / "out.tif", "--model", url)
        assert outcome.status == 1 and re.search(message, outcome.err) and outcome.err.count("\n") == 1, outcome.err
    assert not list(tmp_path.iterdir())


def test_someone_elses_model_is_refused(serve, tmp_path):
    double = tf.function(lambda x: {"y": 2 * x}, autograph=False).get_concrete_function(tf.TensorSpec([None], name="x"))
    tf.saved_model.save(tf.Module(), tmp_path / "1", double)
    with pytest.raises(ServingError, match="not written by oto export"):
        connect(serve(tmp_path).url)


def test_a_model_for_another_codec_is_refused(serve):
    with pytest.raises(oto_tf.OtoError, match="restores jpeg"):
        oto_tf.restore(JPEG2000(20).degrade(scene()), "jpeg2000", serve().url)


def test_deep_and_masked_pixels_equal_the_local_result(serve):
    pixels = JPEG2000(30).degrade(scene(140, 150, 2).astype("uint16") * 13)
    valid = np.arange(150) > np.arange(140)[:, None] - 100
    served = oto_tf.restore(pixels, "jpeg2000", serve(exported("jpeg2000-fast")).url, valid=valid)
    assert gap(served, pixels) > 5
    assert gap(served, oto_tf.restore(pixels, "jpeg2000", valid=valid)) <= 1


def test_an_answer_past_grpcs_usual_four_megabytes_arrives(serve):
    pixels = CODEC.degrade(scene(600, 600)).astype("float32")
    assert gap(oto_tf.restore(pixels, CODEC, serve().url), oto_tf.restore(pixels, CODEC)) < 0.1


def test_a_low_message_limit_splits_chunks_without_seams(serve):
    pixels = CODEC.degrade(scene(301, 420))
    assert gap(oto_tf.restore(pixels, CODEC, serve(max_message=100_000).url), oto_tf.restore(pixels, CODEC)) <= 1
    with pytest.raises(ServingError, match="larger than max"):
        oto_tf.restore(pixels, CODEC, serve(max_message=2000).url)


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """Self-signed pairs of files, by name."""
    if not shutil.which("openssl"):
        pytest.skip("openssl is not on PATH")
    folder = tmp_path_factory.mktemp("tls")
    for name in "server", "client":
        command = f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name}"
        files = f"-keyout {name}.key -out {name}.pem -addext subjectAltName=IP:127.0.0.1"
        subprocess.run(f"{command} {files}".split(), cwd=folder, check=True, capture_output=True)
    return folder


@pytest.mark.parametrize("mutual", [False, True])
def test_tls_trusts_only_whom_it_is_told_to(serve, certificates, monkeypatch, mutual):
    monkeypatch.chdir(certificates)
    key, certificate, clients = (Path(name).read_text() for name in ("server.key", "server.pem", "client.pem"))
    plain = serve(tls=(key, certificate, clients if mutual else None)).url
    url = plain.replace("grpc", "grpcs")
    served = oto_tf.restore(PIXELS, CODEC, f"{url}?ca=server.pem" + "&cert=client.pem&key=client.key" * mutual)
    assert gap(served, oto_tf.restore(PIXELS, CODEC)) <= 1
    for refused in plain, url, f"{url}?ca=client.pem", *[f"{url}?ca=server.pem"] * mutual:
        with pytest.raises(ServingError, match="unavailable"):
            connect(refused, retries=0)
    for file, message in ("missing.pem", "Cannot read"), (__file__, "PEM files"):
        with pytest.raises(oto_tf.OtoError, match=message):
            connect(url, ca=file)


def test_the_manuals_curl_line_restores_a_file(serve, tmp_path):
    if not all(map(shutil.which, ("curl", "jq", "base64"))):
        pytest.skip("curl, jq and base64 are not all on PATH")
    manual = Path(__file__).parents[3].joinpath("docs/guides/tf-serving.md").read_text()
    (line,) = (block for block in re.findall(r"```sh\n(.*?)```", manual, re.DOTALL) if "curl" in block)
    (tmp_path / "photo.jpg").write_bytes(content := jpeg_file(icc_profile=bytes(200_000)))
    line = line.replace("curl ", "curl --noproxy 127.0.0.1 ").replace(
        "localhost:8501", f"127.0.0.1:{serve().rest_port}"
    )
    subprocess.run(["sh", "-c", line], cwd=tmp_path, check=True)
    assert gap(decoded((tmp_path / "clean.png").read_bytes()), restored_locally(content, "420")) <= 1


def test_a_pickled_model_works_in_a_process_without_tensorflow_and_past_a_proxy_setting(serve, monkeypatch):
    model = resolve(serve().url)
    assert isinstance(model, Model) and model.card == resolve("jpeg-fast").card
    assert len({model, pickle.loads(pickle.dumps(model)), connect(str(model.address))}) == 1
    script = (
        "import pickle, sys, oto_tf; restored = oto_tf.restore(*pickle.load(sys.stdin.buffer));"
        "assert not {'tensorflow', 'keras'} & set(sys.modules); pickle.dump(restored, sys.stdout.buffer)"
    )
    monkeypatch.setenv("grpc_proxy", f"http://127.0.0.1:{free_port()}")
    answer = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps((PIXELS, CODEC, model)))
    assert gap(pickle.loads(answer), oto_tf.restore(PIXELS, CODEC)) <= 1


FORKING = """
import multiprocessing, os, pickle, sys, threading, oto_tf
from oto_tf.inference.engines.served import client
pixels, codec, model = pickle.load(sys.stdin.buffer)
def restore():
    try:
        return oto_tf.restore(pixels, codec, model).tobytes()
    except oto_tf.OtoError as error:
        return str(error)
first = restore()
print("restored", flush=True)
if sys.stdin.buffer.readline() == b"request\\n":
    threading.Thread(target=restore, daemon=True).start()
    sys.stdin.buffer.readline()
with client._ENGINES:  # As another thread might.
    pool = multiprocessing.get_context("fork").Pool(1)
with pool:
    result = pool.apply_async(restore).get(30)
print(result if isinstance(result, str) else f"same: {result == first == restore()}", flush=True)
os._exit(0)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.parametrize(("case", "said"), [("idle", "same: True"), ("request", '"spawn"'), ("off", '"spawn"')])
def test_a_forked_worker_restores_or_refuses_at_once(stand_in, monkeypatch, case, said):
    server, arrived, finished = stand_in(), threading.Event(), threading.Event()
    model = connect(server.url, retries=0)
    if case == "off":
        monkeypatch.setenv("GRPC_ENABLE_FORK_SUPPORT", "0")
    command = [sys.executable, "-c", FORKING]
    with subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        parent.stdin.write(pickle.dumps((PIXELS, CODEC, model)))
        assert parent.stdout.readline() == b"restored\n"
        if case == "request":
            server.before = lambda *_: (arrived.set(), finished.wait(60))
            parent.stdin.write(b"request\n")
            assert arrived.wait(60)
        answer, _ = parent.communicate(b"fork\n")
    finished.set()
    assert said in answer.decode()


def test_a_job_keeps_to_its_version(stand_in, tmp_path):
    (tmp_path / "1").symlink_to(exported("jpeg-fast") / "1")
    server = stand_in(tmp_path)
    first = connect(server.url)
    (tmp_path / "2").symlink_to(exported("tiny") / "1")
    second = connect(server.url)
    assert (first.address.version, second.address.version) == (1, 2) and first.digest != second.digest
    assert connect(server.url, version=1) == first
    assert gap(oto_tf.restore(PIXELS, CODEC, first), oto_tf.restore(PIXELS, CODEC)) <= 1
    (tmp_path / "3").symlink_to(exported("jpeg-fast") / "1")
    assert connect(server.url).digest == first.digest
    with pytest.raises(ServingError, match="does not serve version 1"):
        oto_tf.restore(PIXELS, CODEC, first)


@pytest.mark.parametrize(
    ("status", "tries"),
    [
        ("UNAVAILABLE", 4),
        ("NOT_FOUND", 4),
        ("RESOURCE_EXHAUSTED", 4),
        ("DEADLINE_EXCEEDED", 2),
        ("INVALID_ARGUMENT", 1),
        ("INTERNAL", 1),
        ("PERMISSION_DENIED", 1),
    ],
)
def test_only_passing_faults_are_retried_and_only_so_often(stand_in, status, tries):
    server, seen = stand_in(), []
    server.before = lambda _, context: (seen.append(1), context.abort(grpc.StatusCode[status], "a\n\x1b[31mb"))
    with pytest.raises(ServingError) as caught:
        oto_tf.restore(PIXELS, CODEC, f"{server.url}?retries=3")
    assert len(seen) == tries and str(caught.value).isprintable()
    assert pickle.loads(pickle.dumps(caught.value)).status == status


def test_a_refusal_from_inside_the_graph_reads_as_a_sentence(stand_in):
    parameters = {"tables": np.zeros((2, 64)), "mode": np.array(0)}
    with pytest.raises(ServingError, match=r"refused the request: Every step of the tables must be above 0 \(INV"):
        connect(stand_in().url).engine().run(PIXELS[None], parameters)


def test_several_requests_are_in_flight_and_no_more_than_allowed(stand_in, mosaic, tmp_path):
    server, active, peaks, three = stand_in(), [], [], threading.Event()

    def before(request, context):
        active.append(1)
        peaks.append(len(active))
        if len(active) == 3:
            three.set()
        assert three.wait(30)
        time.sleep(0.02)
        active.pop()

    server.before = before
    for workers in None, 8:
        three.clear()
        geo.restore(mosaic, tmp_path / f"{workers}.tif", model=f"{server.url}?in_flight=3", chunk=128, workers=workers)
    assert max(peaks) == 3


def test_requests_in_the_queue_give_up_with_the_first(stand_in):
    server, seen, everyone = stand_in(), [], threading.Barrier(6)
    server.before = lambda _, context: (seen.append(1), time.sleep(0.5), context.abort(grpc.StatusCode.UNAVAILABLE, ""))
    model = connect(server.url, in_flight=1, retries=0)
    with ThreadPoolExecutor(6) as pool:
        jobs = [pool.submit(lambda: (everyone.wait(), oto_tf.restore(PIXELS, CODEC, model))) for _ in range(6)]
    assert all(isinstance(job.exception(), ServingError) for job in jobs) and len(seen) == 1
    server.before = lambda *_: None
    assert oto_tf.restore(PIXELS, CODEC, model).shape == PIXELS.shape


def test_ctrl_c_does_not_wait_for_a_server_that_hangs(stand_in, oto, mosaic, tmp_path):
    server, first, main = stand_in(), threading.Lock(), threading.get_ident()

    def hang(request, context):
        hung_up = threading.Event()
        if first.acquire(blocking=False):
            signal.pthread_kill(main, signal.SIGINT)
        if context.add_callback(hung_up.set):
            hung_up.wait(60)

    server.before = hang
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    outcome = oto(*restore_command(mosaic, tmp_path / "out.tif", server.url + "?timeout=600"))
    signal.signal(signal.SIGINT, handler)
    server.before = lambda *_: None
    assert outcome.status == 130 and "Interrupted" in outcome.err
    # Had the client waited, it would have had its answer and kept the chunk.
    assert "resumed" not in oto(*restore_command(mosaic, tmp_path / "out.tif", server.url), "--resume").err
    assert_is_local_result(tmp_path / "out.tif", mosaic)


@pytest.mark.parametrize(("status", "taken"), [("INVALID_ARGUMENT", 0), ("ABORTED", 0), ("INVALID_ARGUMENT", 2)])
def test_bfloat16_is_used_until_a_server_refuses_it(stand_in, monkeypatch, status, taken):
    server, asked = stand_in(exported("jpeg-fast", bfloat16=True)), []

    def before(request, context):
        asked.append(request.model_spec.signature_name)
        if asked[-1] == "packed_bfloat16" and len(asked) > taken:
            context.abort(grpc.StatusCode[status], "not here")
        # This machine may have no bfloat16 either.
        request.model_spec.signature_name = "packed"

    server.before, expected = before, oto_tf.restore(PIXELS, CODEC)
    monkeypatch.delenv("OTO_PRECISION")
    for _ in range(3):
        assert gap(oto_tf.restore(PIXELS, CODEC, server.url), expected) <= 1
    assert asked == ["packed_bfloat16"] * (taken + 1) + ["packed"] * (3 - taken)


def test_default_precision_is_within_a_level_on_this_machine(serve, monkeypatch):
    expected = oto_tf.restore(PIXELS, CODEC)
    monkeypatch.delenv("OTO_PRECISION")
    assert gap(oto_tf.restore(PIXELS, CODEC, serve().url), expected) <= 1
