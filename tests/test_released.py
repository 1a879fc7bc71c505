"""What a release wrote opens in every later one. released/make.py wrote each folder, with that release."""

import json
import shutil
from pathlib import Path

import micro_backbone  # noqa: F401
import pytest
import safetensors.torch
import torch
from builders import voc_xml, write

import ssdcli
from ssdcli.config.card import FORMAT
from ssdcli.config.recipe import load_recipe
from ssdcli.models.weights import read_weights


@pytest.fixture(
    params=sorted(Path(__file__).parent.glob("released/[0-9]*")), ids=lambda path: path.name, autouse=True
)
def release(request, _own_folder):
    shutil.copytree(request.param, ".", dirs_exist_ok=True)


def read(name):
    return json.loads(Path(name).read_text())


@pytest.mark.parametrize("weights", ["finished", "finished/best.onnx", "finished --precision=float32"])
def test_weights_detect_and_score_as_they_did(ssd, weights):
    (now,), (then,) = (
        json.loads(ssd("detect", "shapes/JPEGImages/val00.jpg", "--weights", *weights.split()).out),
        read("detections.json"),
    )
    assert len(now["detections"]) == len(then["detections"]) > 0
    for ours, theirs in zip(now["detections"], then["detections"], strict=True):
        assert [ours["score"], *ours["box"]] == pytest.approx([theirs["score"], *theirs["box"]], abs=0.02)
    then = read("scores.json")
    ssd("eval", "--dataset=shapes", "--weights", *weights.split(), "--out=scores.json")
    assert read("scores.json")["per_class"] == then["per_class"]
    assert (
        "has trained on 12"
        in ssd("eval", "--dataset=shapes", "--split=train", "--weights", *weights.split()).err
    )


def test_a_stopped_run_ends_where_it_would_have(ssd):
    told = ssd("train", "--resume=stopped", "--dataset=shapes", "--set=train.checkpoint_seconds=60").err
    assert "step 149 of this run" in told and "labels have changed" not in told
    rows = [
        [row.split(",") for row in Path(run, "metrics.csv").read_text().split()]
        for run in ("stopped", "finished")
    ]
    assert rows[0][:-1] == [[*theirs[:-1], ours[-1]] for ours, theirs in zip(*rows, strict=True)][:-1]
    assert read("stopped/result.json")["score"] == read("finished/result.json")["score"]
    ours, theirs = (
        read_weights(Path(name))[0] for name in ("stopped/last.safetensors", "finished/best.safetensors")
    )
    torch.testing.assert_close(ours, theirs, atol=0.05, rtol=0.05)
    assert "finished already" in ssd("train", "--resume=finished", "--dataset=shapes").err


def test_a_stopped_run_resumes_on_labels_that_are_read_better_now(ssd):
    write("shapes/Annotations/train00.xml", voc_xml([("red", 1, 1, 30, 30)] * 2, size=None))
    flags = "--set=train.checkpoint_seconds=60", "--dry-run"
    assert "labels have changed" in ssd("train", "--resume=stopped", "--dataset=shapes", *flags).err


@pytest.mark.parametrize("recipe", ["finished/config.toml", "fitted.toml"])
def test_recipes_still_train(recipe):
    settings = ["train.onnx_copy=false"]
    run = ssdcli.train(
        "shapes", recipe=recipe, weights="finished", epochs=1, settings=[*settings, "train.lr=1e-5"]
    )
    assert read(run / "result.json")["score"] > 0.5


def test_a_runs_recipe_takes_nothing_from_todays():
    assert load_recipe("large").model.shortcut
    then = read_weights(Path("finished/best.safetensors"))[1].model
    assert load_recipe("finished/config.toml", default="large").model == then


@pytest.mark.parametrize(
    "change",
    [
        lambda card: card.update(format=FORMAT + 1),
        lambda card: card.update(masks=True),
        lambda card: card["model"].update(neck="bifpn"),
        lambda card: card["detect"].update(soft_nms=0.5),
    ],
)
def test_a_file_from_a_newer_release_says_so(change):
    state, card = read_weights(Path("finished/best.safetensors"))
    fields = card.model_dump()
    fields["training"] |= {"teacher": "x", "loss": {"regression": "newer"}}
    safetensors.torch.save_file(state, "newer.safetensors", {"ssd": json.dumps(fields)})
    assert ssdcli.Detector.load("newer.safetensors").classes == [
        "blue",
        "red",
    ]  # how it was trained is no matter
    change(fields)
    safetensors.torch.save_file(state, "newer.safetensors", {"ssd": json.dumps(fields)})
    with pytest.raises(ssdcli.SsdError, match="newer release"):
        ssdcli.Detector.load("newer.safetensors")


@pytest.mark.parametrize(
    ("content", "words"),
    [('{"format": 99}', "newer release"), ("{}", "damaged"), ("[]", "damaged"), ("", "not valid")],
)
def test_a_run_file_that_cannot_be_used(ssd, content, words):
    write("stopped/run.json", content)
    assert words in ssd("train", "--resume=stopped", code=1).err
