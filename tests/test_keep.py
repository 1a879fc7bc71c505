import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from builders import TINY, TINY_SETTINGS, write

import ssdcli
from ssdcli import Detector


def renamed(shapes, folder, **names):
    shutil.copytree(shapes, folder)
    for path in Path(folder).glob("Annotations/*"):
        text = path.read_text()
        for old, new in names.items():
            text = text.replace(f">{old}<", f">{new}<")
        write(path, text)
    return folder


def test_kept_classes_lose_nothing_through_two_runs_a_resume_and_an_export(ssd, trained, shapes):
    def stop(event):
        if getattr(event, "step", 0) == 3:
            raise KeyboardInterrupt

    first = renamed(shapes, "first", red="ruby", blue="sky")
    settings = [*TINY_SETTINGS, "train.steps=20", "train.checkpoint_seconds=0"]
    with pytest.raises(KeyboardInterrupt):
        ssdcli.train(first, weights=trained, keep=["RED"], settings=settings, out="one", listen=stop)
    assert "a frozen network for red" in ssd("train", "--resume=one").err
    second = renamed(shapes, "second", red="a", blue="b")
    flags = "--weights=one", "--keep=red", "--keep=sky", "--set=model.size=64", "--epochs=1", "--out=two"
    ssd("train", "--dataset", second, *TINY[1:], *flags, "--set=train.precision=bfloat16")
    assert Detector.load("two").classes == ["a", "b", "red", "sky"]

    picture = shapes / "JPEGImages/val00.jpg"
    before, after = (Detector.load(weights)(picture, classes=["red"]) for weights in (trained, "one"))
    np.testing.assert_allclose(after.boxes, before.boxes, atol=1e-3)  # each at its own threshold
    ssd("export", "--weights=two")
    with pytest.warns(ssdcli.SsdWarning):
        assert ssdcli.evaluate(shapes, "model.onnx").per_class["red"] > 0.9


def test_a_class_that_the_start_lacks(ssd, shapes):
    assert "Did you mean 'person'" in ssd("train", "--dataset", shapes, "--keep=persn", code=2).err
    assert not Path("runs").exists()


def test_the_built_in_model_keeps_its_class_beside_any_recipe(ssd, shapes):
    ssd("train", "--dataset", shapes, *TINY, "--keep=cat", "--epochs=1", "--out=run")
    entries = json.loads(ssd("detect", "samples", "--weights=run", "--class=cat").out)
    assert [len(entry["detections"]) for entry in entries] == [1, 0, 0]
