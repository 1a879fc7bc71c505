import json
import shutil
import signal
import time
from pathlib import Path

import pytest
from builders import clip
from servers import PASSWORD, Files, MjpegCamera, RtspCamera, serving

from ssdcli import Detector, SsdError, SsdWarning
from ssdcli.inference.urls import path_or_url
from ssdcli.workflows import detect
from ssdcli.zoo.locate import SAMPLES


@pytest.mark.parametrize(("camera", "scheme"), [(RtspCamera, "rtsp"), (MjpegCamera, "http")])
def test_a_live_source_drops_frames_and_is_taken_up_again(camera, scheme):
    with serving(camera) as server, pytest.warns(SsdWarning) as notes:
        results = Detector.load("builtin").stream(f"{scheme}://me:{PASSWORD}@{server.host}/live")
        first, sent = next(results), server.shots
        while server.shots < sent + 40:  # the caller is busy
            time.sleep(0.01)
        later = next(results)
        assert later.frame > first.frame + 10 and later.time > first.time
        server.hang_up.set()
        while len(notes) < 2:
            latest = next(results)
        assert latest.frame > later.frame
        results.close()
    assert [str(note.message).split(" ", 1)[1] for note in notes] == [
        "broke off. Trying again until it answers.",
        "is back.",
    ]


def test_the_password_is_in_no_output(ssd, trained, monkeypatch):
    entry = detect.Entry.of

    def stopping(*arguments, **frame):
        if frame["frame"] > 8:
            signal.raise_signal(signal.SIGINT)
        return entry(*arguments, **frame)

    monkeypatch.setattr(detect.Entry, "of", stopping)
    with serving(MjpegCamera) as server:
        address = f"http://me:{PASSWORD}@{server.host}/live?token=s3c"
        flags = f"--weights={trained}", "--out=found.jsonl", "--draw=drawn", "--counts=counts.json"
        told = [ssd("detect", address, *flags).err, ssd("detect", address, clip("a.mp4", 1), code=2).err]
        assert "would lose" in ssd("detect", address, *flags, "--resume", code=2).err
        told += [ssd("detect", address.replace("me:", "you:"), code=1).err]
        told += [ssd("detect", address.replace("http", "htp"), code=2).err]
    files = [path for path in Path().rglob("*") if path.is_file()]
    assert len(files) == 4 and "never ends" in told[1] and "password" in told[2] and "rtsp" in told[3]
    assert json.loads(Path("found.jsonl").read_text().splitlines()[0])["image"].endswith("/live?token=***")
    assert not any("s3c" in text for text in [*told, *map(str, files), Path("found.jsonl").read_text()])
    with pytest.raises(SsdError, match=r"^An address"):
        Detector.load(trained)(address)


@pytest.mark.parametrize(
    ("typed", "opened"),
    [
        ("RTSP://me:s3c@cam:554/a", "rtsp://me:s3c@cam:554/a"),
        (Path("rtsp://me:s3c@cam/a"), "rtsp://me:s3c@cam/a"),
        ("rtsp://me:s3c?/s3c@cam/a", "rtsp://me:s3c%3F%2Fs3c@cam/a"),
        (" rtsp://me:s3c@s3c@cam/a\n", "rtsp://me:s3c%40s3c@cam/a"),
        ("rtsp://me:s3c%2F@cam/a", None),
        ("rtsp://cam/user=me&password=s3c&channel=1", None),
        ("http://cam/video.cgi?loginuse=me&loginpas=s3c", None),
        ("http://cam/video.cgi?user=me&psw=s3c", None),
    ],
)
def test_addresses_as_people_type_them(typed, opened):
    url = path_or_url(typed)
    assert url.whole == (opened or typed)
    assert "s3c" not in f"{url} {url!r} {url.name}" and "/" not in url.name


@pytest.mark.parametrize(
    "typed", ["rtsp://me:s3c@cam/live@2", "http://cam?token=a@s3c", "rtsp://me:123/s3c@cam/a", "me:s3c@cam/a"]
)
def test_an_unclear_address_is_refused_without_being_shown(typed):
    with pytest.raises(SsdError) as error:
        path_or_url(typed)
    assert "s3c" not in str(error.value)


def test_a_file_on_a_server_loses_no_frame_and_ends(ssd):
    content = clip("a.avi", 90, "MJPG").read_bytes()
    Path("half.avi").write_bytes(content[: len(content) // 2])
    shutil.copy(SAMPLES / "cat.jpg", ".")
    with serving(Files) as server:
        lines = ssd("detect", f"http://{server.host}/a.avi", "--every=20").out.splitlines()
        assert [(x["frame"], x["time"]) for x in map(json.loads, lines)] == [
            (number, round(number / 30, 3)) for number in range(0, 90, 20)
        ]
        raw = clip("a.mjpeg", 12, "MJPG")  # it states no number of frames
        assert len(ssd("detect", f"http://{server.host}/{raw}").out.splitlines()) == 12
        assert "cut short" in ssd("detect", f"http://{server.host}/half.avi", "--every=50", code=1).err
        assert (
            json.loads(ssd("detect", f"http://{server.host}/cat.jpg").out)["detections"][0]["label"] == "cat"
        )
