import json
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from builders import blotches, clip, photo, write

from ssdcli import Detector, SsdError, SsdWarning


def frames(ssd, *arguments, code=0):
    ran = ssd("detect", *arguments, code=code)
    return list(map(json.loads, ran.out.splitlines())), ran.err


def test_it_reads_on_past_a_lost_frame(ssd):
    pieces = clip("whole.mp4", 30).read_bytes().split(b"\0\0\1\xb6")
    data = b"\0\0\1\xb6".join(pieces[:21]) + bytes(4 + len(pieces[21]))
    write("lost.mp4", b"\0\0\1\xb6".join([data, *pieces[22:]]))
    lines, told = frames(ssd, "lost.mp4", code=1)
    assert [line["frame"] for line in lines] == [*range(20), *range(21, 30)]
    assert lines[-1]["time"] == round(29 / 30, 3) and "29 of its 30 frames" in told


@pytest.mark.parametrize(("name", "codec"), [("a.avi", "MJPG"), ("a.mkv", "MJPG")])
def test_a_half_copied_video_is_named(ssd, name, codec):
    content = clip(name, 60, codec).read_bytes()
    assert len(frames(ssd, name)[0]) == 60
    lines, told = frames(ssd, write(name, content[: len(content) // 2]), code=1)
    assert 15 < len(lines) < 45 and "of its 60 frames" in told


def test_time_is_the_frames_own(ssd):
    content = bytearray(clip("a.mkv", 6, "MJPG", rate=10).read_bytes())
    # A Matroska block holds its track, its time in milliseconds from its cluster's, and its flags.
    at = content.rindex(b"\xff\xd8\xff") - 3
    (own,) = struct.unpack_from(">h", content, at)
    struct.pack_into(">h", content, at, own + 1500)
    lines, _ = frames(ssd, write("a.mkv", bytes(content)))
    assert [line["time"] for line in lines] == [0, 0.1, 0.2, 0.3, 0.4, 2]


@pytest.mark.parametrize(
    ("made", "codec", "name"),
    [
        ("a.ts", "mpg2", "a.ts"),
        ("a.ts", "mpg2", "a.MTS"),
        ("a.asf", "WMV2", "a.asf"),
        ("a.mp4", "mp4v", "a.3gp"),
    ],
)
def test_other_suffixes(ssd, made, codec, name):
    assert len(frames(ssd, shutil.move(clip(made, 12, codec, 25), name))[0]) == 12


def test_nothing_is_passed_over_without_a_word(ssd):
    photo("folder/a.jpg"), clip("folder/b.mp4", 2), write("folder/c.dng", "raw"), write("folder/a.txt", "")
    blotches(0).save("folder/pages.tif", save_all=True, append_images=[blotches(1)] * 2)
    told = ssd("detect", "folder").err
    assert "2 files in folder (1 .mp4, 1 .dng)" in told and "pages.tif holds 3 pictures" in told
    with pytest.warns(SsdWarning, match="holds 3 pictures"):
        Detector.load("builtin")("folder/pages.tif")


def test_a_generator_may_refill_its_array(trained, shapes):
    detector, paths = Detector.load(trained), sorted(shapes.glob("JPEGImages/*"))
    expected = list(detector.stream(paths))

    def refilled():
        frame = np.empty((96, 128, 3), np.uint8)
        for result in expected:
            frame[:] = result.detections[:0].draw()
            yield frame

    for ours, wanted in zip(list(detector.stream(refilled())), expected, strict=True):
        np.testing.assert_allclose(ours.detections.boxes, wanted.detections.boxes, atol=1e-3)
        np.testing.assert_array_equal(ours.source, wanted.detections[:0].draw())


def test_python_takes_any_source_or_says_why_not():
    detector, path = Detector.load("builtin"), photo("folder/a.jpg")
    np.testing.assert_array_equal(detector(path.read_bytes(), 0).boxes, detector(path, 0).boxes)
    assert [(one.frame, one.time) for one in detector.stream(str(clip("a.mp4", 3, rate=10)))] == [
        (0, 0),
        (1, 0.1),
        (2, 0.2),
    ]
    assert [one.source for one in detector.stream("folder")] == [str(Path("folder/a.jpg"))]
    for wrong in None, [path], b"text", 7, np.zeros(3):
        with pytest.raises(SsdError):
            detector(wrong)
    for wrong in None, [None], "gone.mp4":
        with pytest.raises(SsdError):
            list(detector.stream(wrong))


def test_a_trimmed_video_is_whole(ssd):
    content = bytearray(clip("a.mp4", 30).read_bytes())
    # Editors trim by shortening the edit list. The index still counts every frame.
    at = content.rindex(b"elst") + 12
    struct.pack_into(">I", content, at, struct.unpack_from(">I", content, at)[0] // 2)
    assert len(frames(ssd, write("a.mp4", bytes(content)))[0]) == 15


def test_a_hole_in_a_transport_stream_is_named(ssd):
    content = clip("a.ts", 75, "mpg2", 25).read_bytes()
    third = len(content) // 564 * 188
    lines, told = frames(ssd, write("a.ts", content[:third] + content[2 * third :]), code=1)
    assert lines[-1]["frame"] in range(72, 75) and "damaged" in told
