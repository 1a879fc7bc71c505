"""Runs each program in examples/, and plays a drawn video in a browser."""

import json
import os
import queue
import runpy
import shutil
import subprocess
import sys
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from builders import chromium, clip, write
from PIL import Image
from servers import Files, serving

from ssdcli.zoo.locate import SAMPLES

EXAMPLES = Path(__file__).parents[1] / "examples"
REPORT = "fetch('/', {method: 'POST', body: %s})"


def printed_by(program, weights, capsys, monkeypatch):
    assert "ssdcli" not in (EXAMPLES / program).read_text()
    monkeypatch.setattr(sys, "argv", [program, str(weights), "photo.jpg"])
    runpy.run_path(str(EXAMPLES / program))
    return list(map(json.loads, capsys.readouterr().out.splitlines()))


def assert_same(printed, ssd, weights):
    (entry,) = json.loads(ssd("detect", "photo.jpg", "--weights", weights).out)
    assert len(printed) == len(entry["detections"]) > 0
    for (label, score, *box), found in zip(printed, entry["detections"], strict=True):
        assert (label, score) == (found["label"], pytest.approx(found["score"], abs=1e-4))
        assert box == pytest.approx(found["box"], abs=0.05)


@pytest.mark.parametrize("size", [(451, 300), (1921, 1403), (4032, 3024)])
def test_onnx_runtime(ssd, shapes, exported, size, capsys, monkeypatch):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(shapes / "JPEGImages/val00.jpg").resize(size).rotate(90, expand=True).save(
        "photo.jpg", exif=exif
    )
    assert_same(printed_by("with_onnxruntime.py", exported(), capsys, monkeypatch), ssd, exported())


@pytest.mark.parametrize(
    ("program", "form"),
    [
        ("with_opencv.py", {"float_input": True, "nms": False, "batch": 1}),
        ("with_openvino.py", {"target": "openvino"}),
    ],
)
def test_other_runtimes(ssd, shapes, exported, program, form, capsys, monkeypatch):
    shutil.copy(shapes / "JPEGImages/val00.jpg", "photo.jpg")
    assert_same(printed_by(program, exported(**form), capsys, monkeypatch), ssd, exported(**form))


def test_the_service():
    def post(content):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return json.load(direct.open(address, content, timeout=60))

    with subprocess.Popen(
        [sys.executable, EXAMPLES / "service.py", "builtin", "0"], stdout=subprocess.PIPE
    ) as run:
        try:
            address = run.stdout.readline().split()[-1].decode()
            assert post((SAMPLES / "cat.jpg").read_bytes())[0]["label"] == "cat"
            with pytest.raises(urllib.error.HTTPError, match="400"):
                post(b"no picture")
        finally:
            run.kill()


def reported_by(page):
    with serving(Files, posts=queue.Queue()) as server:
        command = chromium("--remote-debugging-port=0", f"http://{server.host}/{page}")
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as browser:
            try:
                return server.posts.get(timeout=120)
            finally:
                browser.terminate()


@pytest.mark.skipif(not os.environ.get("SSD_TEST_NODE_MODULES"), reason="onnxruntime-web is not installed")
def test_the_web_page(ssd, shapes, exported):
    Path("node_modules").symlink_to(os.environ["SSD_TEST_NODE_MODULES"])
    shutil.copy(shapes / "JPEGImages/val00.jpg", "photo.jpg")
    shutil.copy(exported(), "."), shutil.copy(f"{exported()}.json", ".")
    user = f"""<script type="module">
        const input = document.querySelector("input"), files = new DataTransfer();
        files.items.add(new File([await (await fetch("photo.jpg")).blob()], "photo.jpg"));
        input.files = files.files;
        await input.onchange();
        {REPORT % 'document.querySelector("ol").innerText'};
    </script>"""
    write("index.html", (EXAMPLES / "web/index.html").read_text() + user)
    (entry,) = json.loads(ssd("detect", "photo.jpg", "--weights=model.onnx").out)
    shown = {label: float(score) for label, score in map(str.split, reported_by("index.html").splitlines())}
    assert shown == pytest.approx({one["label"]: one["score"] for one in entry["detections"]}, abs=0.03)


def test_a_drawn_video_plays_in_a_browser(ssd):
    ssd("detect", clip("a.mp4", 12, rate=24), "--draw=.")
    ended, failed = REPORT % "[this.videoWidth, this.duration]", REPORT % "this.error.message"
    write("a.html", f'<video src="a.mp4.detected.mp4" autoplay muted onended="{ended}" onerror="{failed}">')
    assert list(map(float, reported_by("a.html").split(","))) == pytest.approx([160, 0.5], abs=0.001)
