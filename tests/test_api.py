import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from builders import TINY_SETTINGS, clip, shapes_dataset
from PIL import Image, ImageChops

import ssdcli
from ssdcli.config import plan
from ssdcli.config.schema import Recipe
from ssdcli.zoo.locate import SAMPLES

DOCS = Path(__file__).parents[1] / "docs"
EXAMPLES = re.findall(r"```python\n(.*?)```", (DOCS / "python.md").read_text(), re.DOTALL)


def test_train_and_evaluate_from_code(shapes, capsys):
    events = []
    folder = ssdcli.train(shapes, settings=TINY_SETTINGS, weights="random", epochs=1, listen=events.append)
    assert [type(event).__name__ for event in events] == ["Checked", "Planned", *["Stepped"] * 3, "Validated"]
    assert ssdcli.evaluate(shapes, folder).map == events[-1].score
    with pytest.warns(UserWarning, match="has trained on 24"):
        ssdcli.evaluate(shapes, folder, split="train")
    assert capsys.readouterr() == ("", "")


@pytest.mark.filterwarnings("ignore::ssdcli.SsdWarning")
def test_the_examples_in_the_docs_run_offline(monkeypatch):
    monkeypatch.setattr(plan, "AUTO_MIN_STEPS", 1)
    monkeypatch.setattr(plan, "HOLD_EPOCHS", (1, 1))
    shapes_dataset(Path("my-data"), (("train", 4), ("val", 2)))
    Path("photo.jpg").write_bytes((SAMPLES / "cat.jpg").read_bytes())
    clip("clip.mp4", 2)
    printed = []
    for example in (example for example in EXAMPLES if "supervision" not in example):
        exec(example, {"print": lambda *values: printed.append(values)})
    assert printed[0][0] == "cat"
    assert 'start = "builtin"' in Path("runs/my-data-lite/config.toml").read_text()


def test_every_setting_is_documented():
    page = (DOCS / "recipes.md").read_text()
    sections = Recipe().model_dump(exclude={"name"})
    assert [key for table in sections.values() for key in table if f"`{key}`" not in page] == []


def test_detections_convert_to_supervisions_as_the_docs_say():
    pytest.importorskip("supervision")
    found = ssdcli.Detector.load("builtin")(SAMPLES / "cat.jpg")
    exec(next(example for example in EXAMPLES if "supervision" in example), scope := {"found": found})
    assert scope["theirs"]["class_name"].tolist() == ["cat"] and (scope["theirs"].xyxy == found.boxes).all()


def test_results_know_their_names_and_draw_themselves():
    found = ssdcli.Detector.load("builtin")(SAMPLES / "cat.jpg")
    assert (found.names, repr(found[:1])) == (["cat"], "<Detections: 1 cat>")
    drawn = Image.open(io.BytesIO(found._repr_jpeg_()))
    assert drawn.size == found.draw().size == (451, 300)
    assert ImageChops.difference(found.draw(), found[:0].draw()).getbbox()


def test_python_does_what_the_commands_do(ssd, shapes, trained):
    checked = ssdcli.check(shapes)
    assert checked.usable and json.loads(json.dumps(checked.as_json())) == json.loads(
        ssd("check", shapes, "--json").out
    )
    assert ssdcli.priors(recipe="lite").total == 2125
    tally = ssdcli.detect(shapes / "JPEGImages", trained, out="found.json", threshold=0.01)
    assert tally.pictures == 32
    with pytest.warns(ssdcli.SsdWarning, match="outside split"):
        assert ssdcli.evaluate(shapes, detections="found.json").map == ssdcli.evaluate(shapes, trained).map
    for wrong in (
        lambda: ssdcli.check(None),
        lambda: ssdcli.evaluate(shapes, metric="cocoa"),
        lambda: ssdcli.detect([1]),
    ):
        with pytest.raises(ssdcli.SsdError):
            wrong()


STATE = """
import logging, os, random, signal, sys, warnings, cv2, numpy, torch, PIL.Image

connections, network_events = [], ("socket.connect", "socket.getaddrinfo", "socket.sendto")

def record_connection(event, arguments):
    # Worker processes are reached through Unix sockets, whose address is a text.
    if event in network_events and not isinstance(arguments[1], str):
        connections.append(event)

sys.addaudithook(record_connection)

def state():
    loggers = [logging.getLogger(name) for name in ("", "timm")]
    return {
        "Pillow": PIL.Image.MAX_IMAGE_PIXELS,
        "threads": (cv2.getNumThreads(), torch.get_num_threads()),
        "seeds": (torch.get_rng_state().tolist(), numpy.random.get_state()[1].tolist(), random.getstate()),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "logging": [(log.level, log.handlers[:], logging.root.manager.disable) for log in loggers],
        "environment": [name for name in os.environ if name.startswith(("OPENCV", "NO_ALB", "ORT_"))],
        "cuDNN": torch.backends.cudnn.benchmark,
    }

before = state()
import ssdcli
run = ssdcli.train({shapes!r}, settings={settings!r}, weights="random", epochs=1)
ssdcli.export_model(run, int8=True, dataset={shapes!r}, max_drift=1)
ssdcli.evaluate({shapes!r}, "model.onnx")
ssdcli.detect("samples", run, draw="drawn")
print(connections + [name for name, value in state().items() if value != before[name]])
"""


def test_a_plain_script_makes_no_connection_and_keeps_its_process_state(shapes):
    script = STATE.replace("{shapes!r}", repr(str(shapes))).replace(
        "{settings!r}", repr([*TINY_SETTINGS, "train.workers=1"])
    )
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(("OPENCV", "ORT_", "HF_"))
    }
    environment.pop("CI", None)  # it would disable ONNX Runtime's telemetry
    Path("script.py").write_text(script)  # without a main guard
    ran = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, env=environment)
    assert ran.stdout.strip() == "[]", ran.stderr
    assert not list(Path(os.environ["XDG_CACHE_HOME"]).rglob("deviceid"))
