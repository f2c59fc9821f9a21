import base64
import io
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
import rasterio
from PIL import Image
from scenes import TRANSFORM, scene, write

from oto_tf import metrics
from oto_tf.codecs import JPEG
from oto_tf.errors import OtoError
from oto_tf.geo.compare import compare

MARKUP = "<img src=x onerror=\"document.title='ran'\"> {{ 7 * 7 }} &amp;"


def picture(page, description):
    encoded = re.search(rf'base64,([^"]+)" alt="{description}"', page.read_text()).group(1)
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(encoded))))


def page_of(folder, before, after, after_options=None, **options):
    files = (
        write(folder / "before.tif", before, **options),
        write(folder / "after.tif", after, **after_options or options),
    )
    compare(*files, folder / "page.html")
    return folder / "page.html"


@pytest.fixture
def browser(tmp_path):
    """Sends a DevTools command to a page of headless Chromium, over a pipe."""
    program = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.skip("Chromium is not on PATH")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --remote-debugging-pipe --window-size=1200,1000"
    flags += " --no-sandbox" * (os.geteuid() == 0)
    command = [
        "sh",
        "-c",
        'exec "$@" 3<&0 4>&1 >/dev/null',
        "-",
        program,
        *flags.split(),
        f"--user-data-dir={tmp_path}/u",
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        session = {}

        def send(method, until=None, **params):
            process.stdin.write(json.dumps({"id": 1, "method": method, "params": params, **session}).encode() + b"\0")
            process.stdin.flush()
            while True:
                reply = json.loads(b"".join(iter(lambda: process.stdout.read(1).strip(b"\0"), b"")))
                if reply.get("method") == until:
                    return reply.get("result")

        session.update(send("Target.attachToTarget", flatten=True, **send("Target.createTarget", url="about:blank")))
        send("Page.enable")
        yield send


def test_the_page_in_a_browser(tmp_path, browser):
    truth = scene(128, 200)
    before, after = JPEG(10).degrade(truth), JPEG(60).degrade(truth)
    files = write(tmp_path / f"{MARKUP}.tif", before), write(tmp_path / "after.tif", after)
    with rasterio.open(files[1], "r+") as raster:
        raster.update_tags(NOTE=MARKUP, SOURCE="https://example.com/a.tif?signature=secret")
    compare(*files, tmp_path / "page.html", truth=write(tmp_path / "truth.tif", truth))
    browser("Page.navigate", until="Page.loadEventFired", url=(tmp_path / "page.html").as_uri())

    def ask(expression):
        return browser("Runtime.evaluate", expression=expression, returnByValue=True)["result"]["value"]

    def drag(selector, start, end):
        box = ask(f"document.querySelector('{selector}').getBoundingClientRect().toJSON()")
        for kind, share in (("mousePressed", start), ("mouseMoved", end), ("mouseReleased", end)):
            place = {"x": box["x"] + share * box["width"], "y": box["y"] + box["height"] / 2}
            browser("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **place)

    def shown():
        """The first crop as it is drawn, at one pixel for each of the raster's."""
        box = ask("document.querySelector('.swipe').getBoundingClientRect().toJSON()")
        screen = Image.open(io.BytesIO(base64.b64decode(browser("Page.captureScreenshot")["data"]))).convert("RGB")
        area = box["left"], box["top"], box["right"], box["bottom"]
        return np.asarray(screen.resize((128, 128), Image.Resampling.NEAREST, area))

    assert ask("document.title") == ask("document.querySelector('h1').textContent") == f"{MARKUP}.tif → after.tif"
    assert ask("document.querySelector('.tags td').textContent") == MARKUP
    assert "secret" not in (tmp_path / "page.html").read_text()
    assert ask("[...document.images].every(image => image.src.startsWith('data:') && image.naturalWidth > 0)")
    assert f"{metrics.psnr_b(truth, after):.2f}" in ask("document.querySelector('#scores').innerText")

    clear = np.s_[80:124]  # Below the labels and the handle.
    assert np.array_equal(shown()[clear, :60], before[clear, :60])
    drag(".swipe", 0.5, 0.25)
    assert np.array_equal(shown()[clear, :28], before[clear, :28])
    assert np.array_equal(shown()[clear, 36:120], after[clear, 36:120])
    drag("#truth", 0.5, 0.5)
    assert np.array_equal(shown()[clear, :28], truth[clear, :28])
    drag("#truth", 0.5, 0.5)

    ask("document.querySelector('[value=blink]').click() || 0")
    for milliseconds, image in ((100, before), (700, after)):
        ask(f"document.getAnimations().map(each => (each.pause(), each.currentTime = {milliseconds}))")
        assert np.array_equal(shown()[clear], image[clear, :128])
    ask("document.querySelector('[value=difference]').click() || 0")
    factor = int(ask("document.querySelector('.difference span').textContent").split()[-1])
    amplified = (128 + factor * (after.astype(int) - before)).clip(0, 255)
    assert np.array_equal(shown()[clear], amplified[clear, :128])


def test_crops_and_the_map_show_where_it_changed(tmp_path):
    before = scene(300, 2100) // 2
    after = before.copy()
    after[280:, 2060:] += 9
    after[130:140, 1030:1040] += 3
    page = page_of(tmp_path, before, after)
    assert np.array_equal(picture(page, "Crop 1, after")[..., :3], after[-128:, -128:])
    assert np.array_equal(picture(page, "Crop 2, before")[..., :3], before[128:256, 1024:1152])
    assert "Crop 3" not in page.read_text()
    assert "Against" not in page.read_text()
    changed = (after != before).reshape(100, 3, 700, 3, 3).any((1, 3, 4))
    assert np.array_equal(picture(page, "Difference map")[..., 0] > 0, changed)
    assert np.abs(picture(page, "Overview")[..., :3] - after.reshape(100, 3, 700, 3, 3).mean((1, 3))).max() <= 0.5


def test_a_small_difference_is_amplified(tmp_path):
    before = scene(64, 64) // 2
    after = before + np.eye(64, dtype="uint8")[..., None] * 3
    assert np.array_equal(
        picture(page_of(tmp_path, before, after), "Crop 1, difference")[..., 0], 128 + 96 * np.eye(64)
    )


def test_after_may_be_a_crop(tmp_path):
    before = scene(200, 300)
    page = page_of(
        tmp_path, before, before[21:70, 33:90] // 2, {"transform": TRANSFORM @ rasterio.Affine.translation(33, 21)}
    )
    assert np.array_equal(picture(page, "Crop 1, before")[..., :3], before[21:70, 33:90])
    assert re.search(r"row 21,\s+column 33", page.read_text())


@pytest.mark.parametrize(("dtype", "nodata"), [("uint16", 0), ("float32", np.nan)])
def test_deep_data_is_stretched_and_nodata_is_clear(tmp_path, dtype, nodata):
    before = (scene(64, 64, 1) * 8.0 + 5000).astype(dtype)
    before[:10] = nodata
    crop = picture(page_of(tmp_path, before, before * 2, nodata=nodata), "Crop 1, before")
    assert (crop[:10, :, -1].max(), crop[10:, :, -1].min()) == (0, 255)
    assert (crop[10:, :, 0].min(), crop[10:, :, 0].max()) == (0, 255)


@pytest.mark.parametrize(("nodata", "message"), [(None, "Nothing changed"), (7, "No pixel is valid")])
def test_nothing_to_show_is_said(tmp_path, nodata, message):
    pixels = np.full((5, 1, 1), 7, "uint16")
    assert message in page_of(tmp_path, pixels, pixels, nodata=nodata).read_text()


def test_no_file_is_replaced_unasked(tmp_path):
    raster, page = write(tmp_path / "a.tif", scene(8, 8)), tmp_path / "page.html"
    page.write_text("mine")
    for target, message in ((page, "exists"), (raster, "end in .html"), (tmp_path / "no/page.html", "folder")):
        with pytest.raises(OtoError, match=message):
            compare(raster, raster, target)
    assert page.read_text() == "mine"
    compare(raster, raster, page, overwrite=True)
    assert "a.tif" in page.read_text()


def test_a_deeper_original_is_not_scored_against_8_bits(tmp_path):
    raster, truth = write(tmp_path / "a.tif", scene(8, 8)), write(tmp_path / "b.tif", scene(8, 8) * np.uint16(16))
    with pytest.raises(OtoError, match="uint16 and uint8"):
        compare(raster, raster, tmp_path / "page.html", truth=truth)
