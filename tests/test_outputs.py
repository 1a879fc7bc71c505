"""The guard on outputs, and what a stop or a full disk leaves behind."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import onnx
import pytest
from builders import DOG, TINY, clip, coco_json, photo, voc_xml, write, write_labels
from matplotlib.figure import Figure

from ssdcli.cli.app import main
from ssdcli.core import atomic
from ssdcli.workflows import detect

DATA, PHOTO = "--dataset=data", "photos/a.jpg"
# A command, what is put before its output's path, and the files that it would write there.
OUTPUTS = [
    (["eval", DATA], "--out=", "{}.json", ""),
    (["eval", DATA], "--report=", "{}.html", ""),
    (["eval", DATA], "--save-results=", "{}.json", ""),
    (["eval", DATA, "--split=all"], "--save-results=", "{}", "comp4_det_all_dog.txt"),
    (["detect", PHOTO], "--out=", "{}.json", ""),
    (["detect", PHOTO], "--out=", "{}.jsonl", ""),
    (["detect", PHOTO], "--out=", "{}.csv", ""),
    (["detect", PHOTO], "--out=", "{}.jpg", ""),
    (["detect", PHOTO, "--resume"], "--out=", "{}.json", ""),
    (["detect", PHOTO, "--format=coco"], "--out=", "{}.json", ""),
    (["detect", "photos", "--format=voc"], "--out=", "{}", "a.xml"),
    (["detect", "photos", "--format=yolo"], "--out=", "{}", "a.txt"),
    (["detect", "photos", "--format=yolo"], "--out=", "{}", "classes.txt"),
    (["detect", PHOTO], "--draw=", "{}", "a.jpg"),
    (["detect", "clip.mp4"], "--draw=", "{}", "clip.mp4.detected.mp4"),
    (["check", "data"], "--draw=", "{}", "val-00-v.jpg"),
    (["priors"], "--plot=", "{}.png", ""),
    (["priors"], "--plot=", "{}.svg", ""),
    (["priors", DATA, "--fit"], "--out=", "{}.toml", ""),
    (["detect", "clip.mp4"], "--counts=", "{}.json", ""),
    (["export"], "--out=", "{}.onnx", ""),
    *((["export", "--openvino"], "--out=", "{}", name) for name in ("model.bin", "model.json")),
    (["train", DATA, *TINY], "--out=", "{}", "config.toml"),
    (["train", DATA, *TINY], "--out=", "{}", ""),
]


@pytest.fixture
def inputs():
    write_labels("voc", "data/train", {"t.jpg": [DOG]})
    write_labels("voc", "data/val", {"v.jpg": [DOG]})
    photo(PHOTO), photo("photos/b.jpg"), clip("clip.mp4", 3)


def other_peoples_files(rng):
    graph = onnx.helper.make_graph([], "theirs", [], [])
    Figure().savefig("theirs.png"), Figure().savefig("theirs.svg")
    ours_retyped = [{"image": PHOTO, "width": 120, "height": 80, "detections": []}]
    return [
        *(Path(name).read_bytes() for name in (PHOTO, "clip.mp4", "theirs.png", "theirs.svg")),
        onnx.helper.make_model(graph).SerializeToString(),
        voc_xml([DOG]),
        json.dumps(coco_json({"a.jpg": [DOG]})),
        json.dumps([{"image": "a.jpg", "label": [{"x": 1, "y": 2}]}]),
        json.dumps(ours_retyped, indent=2),
        json.dumps([{"image_id": 1, "category_id": 1, "bbox": [1, 2, 3, 4], "score": 0.5}]),
        json.dumps({"split": "val", "images": 3, "metric": "coco", "map": 0.5}, indent=1),
        '{"image": "a.jpg", "boxes": []}\n',
        "[]",
        "image,width,height,label,x1,y1,x2,y2\r\na.jpg,1,1,dog,0,0,1,1\r\n",
        "a 0.9 1.0 2.0 3.0 4.0\n",
        "0 0.5 0.5 0.2 0.2\n",
        "[train]\nlr = 0.1\n",
        "<!doctype html><html><body>My notes</body></html>",
        rng.randbytes(rng.randrange(1, 5000)),
    ]


@pytest.mark.parametrize("case", range(len(OUTPUTS)))
def test_no_output_changes_a_file_that_ssd_did_not_write(inputs, case):
    command, flag, name, inner = OUTPUTS[case]
    rng = random.Random(case)
    for number, content in enumerate(other_peoples_files(rng)):
        output = Path(name.format(f"target{number}"))
        aimed_at = output / inner
        theirs = write(f"elsewhere/{number}", content)
        aimed_at.parent.mkdir(exist_ok=True)
        rng.choice([shutil.copy, os.link, os.symlink])(theirs.absolute(), aimed_at)
        before = theirs.read_bytes()
        with pytest.raises(SystemExit) as end:
            main([*command, f"{flag}{output}"])
        assert end.value.code in (1, 2)
        assert theirs.read_bytes() == aimed_at.read_bytes() == before


@pytest.mark.parametrize(
    "command",
    [
        "eval --dataset data --out s.json --report r.html --save-results c.json",
        "eval --dataset data --save-results devkit",
        "detect photos clip.mp4 --out r.csv --draw drawn",
        "check data --draw drawn",
        "priors --dataset data --fit --plot p.jpg",
        *(f"priors --plot p.{kind}" for kind in ("png", "svg", "pdf")),
    ],
)
def test_our_own_results_are_replaced(ssd, inputs, command):
    ssd(*command.split())
    ssd(*command.split())


def test_an_edited_recipe_is_no_longer_ours(ssd, inputs):
    ssd("priors", DATA, "--fit")
    edited = Path("fitted.toml").read_text().replace("lr = 0.002", "lr = 0.001")
    write("fitted.toml", edited)
    ssd("priors", DATA, "--fit", code=2)
    assert Path("fitted.toml").read_text() == edited


def test_outputs_are_no_inputs_and_share_no_path(ssd, inputs):
    ssd("eval", DATA, "--save-results=c.json")
    assert "also an input" in ssd("eval", DATA, "--detections=c.json", "--save-results=c.json", code=2).err
    assert "would share" in ssd("eval", DATA, "--out=x.json", "--save-results=./x.json", code=2).err
    assert "would share" in ssd("detect", PHOTO, "--out=x", "--draw=x", code=2).err
    photo("photos/a.png")
    assert "would share" in ssd("detect", "photos", "--format=yolo", "--out=y", code=2).err


@pytest.mark.parametrize(
    "command",
    ["detect photos --format coco --out clip.mp4/l.json", "eval --dataset data --report clip.mp4/r.html"],
)
def test_an_output_that_cannot_be_written_is_found_first(ssd, inputs, monkeypatch, command):
    monkeypatch.setattr(detect.Detector, "stream", None)
    assert "Cannot write" in ssd(*command.split(), code=1).err


def stop_after(monkeypatch, pictures, number=signal.SIGINT):
    entry, left = detect.Entry.of, iter(range(pictures - 1, -1, -1))

    def stopping(*arguments, **frame):
        if next(left, None) == 0:
            signal.raise_signal(number)
        return entry(*arguments, **frame)

    monkeypatch.setattr(detect.Entry, "of", stopping)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("flags", ["--out={}.json", "--out={}.csv", "--out={}.json --format=coco"])
def test_a_stopped_detection_keeps_its_pictures_and_goes_on(ssd, trained, shapes, monkeypatch, flags, number):
    command = "detect", shapes / "JPEGImages", f"--weights={trained}"
    ssd(*command, *flags.format("whole").split())
    stop_after(monkeypatch, 5, number)
    told = ssd(*command, *flags.format("cut").split(), code=1).err
    assert "Stopped after 5 pictures" in told and "Error" not in told
    assert (
        "other weights or flags"
        in ssd(*command, *flags.format("cut").split(), "--resume", "--class=red", code=2).err
    )
    assert "in 27 pictures" in ssd(*command, *flags.format("cut").split(), "--resume").err
    cut, whole = sorted(path for path in Path().iterdir() if ".provenance" not in path.name)
    if "coco" in flags or cut.suffix == ".json":
        cut, whole = (
            json.loads(path.read_text(), parse_float=lambda x: round(float(x))) for path in (cut, whole)
        )
        assert cut == whole
    else:
        assert [row[:60] for row in cut.read_text().splitlines()] == [
            row[:60] for row in whole.read_text().splitlines()
        ]


def test_unfinished_results_do_not_replace_whole_ones(ssd, monkeypatch):
    ssd("detect", "samples", "--out=r.json")
    whole = Path("r.json").read_text()
    stop_after(monkeypatch, 1)
    ssd("detect", "samples", "--out=r.json", code=1)
    assert Path("r.json").read_text() == whole
    assert len(json.loads(Path("r.unfinished.json").read_text())) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, the next run removes what a kill leaves")
def test_a_killed_labelling_leaves_nothing_lying_and_goes_on(ssd):
    for number in range(150):
        photo(f"photos/{number}.jpg")
    command = ["detect", "photos", "--format=yolo", "--out=labels", "--device=cpu"]
    process = subprocess.Popen([sys.executable, "-m", "ssdcli", *command], stderr=subprocess.DEVNULL)
    while len(list(Path("labels").glob("*.txt"))) < 4 and process.poll() is None:
        time.sleep(0.005)
    process.kill()
    process.wait()
    assert len(list(Path("labels").glob("*.txt"))) < 151
    ssd(*command)
    side_files = {"classes.txt", "obj.data", "prelabels.list", "ssd.provenance.json"}
    assert {path.name for path in Path("labels").iterdir()} == {f"{n}.txt" for n in range(150)} | side_files


def test_a_full_disk_keeps_the_old_drawing_of_a_video(ssd):
    resource = pytest.importorskip("resource")
    clip("clip.mp4", 40)
    ssd("detect", "clip.mp4", "--draw=drawn")
    (drawing,) = Path("drawn").iterdir()
    good = drawing.read_bytes()
    ran = subprocess.run(
        [sys.executable, "-B", "-m", "ssdcli", "detect", "clip.mp4", "--draw=drawn", "--device=cpu"],
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (len(good) // 2,) * 2),
    )
    assert ran.returncode == 1 and b"Cannot write" in ran.stderr
    assert [path.read_bytes() for path in Path("drawn").iterdir()] == [good]


def test_a_file_that_is_locked_for_a_moment_is_still_replaced(monkeypatch):
    replace, locks = Path.replace, iter([PermissionError, PermissionError])

    def locked(path, target):
        if error := next(locks, None):
            raise error
        return replace(path, target)

    monkeypatch.setattr(atomic, "LOCK_WAITS", (0, 0, 0))
    monkeypatch.setattr(Path, "replace", locked)
    atomic.write_file(write("checkpoint", "old"), "new")
    assert Path("checkpoint").read_text() == "new"


def test_a_control_character_leaves_the_xml_whole():
    from xml.etree import ElementTree

    from ssdcli.formats.prelabels import format_voc
    from ssdcli.formats.results import Entry, Found

    entry = Entry("a\x01.jpg", (9, 9), [Found("do\x08g", 1, [0, 0, 5, 5])])
    assert ElementTree.fromstring(format_voc(entry)).findtext("object/name") == "do\ufffdg"
