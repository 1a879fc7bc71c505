"""Several data sets in one run, and a choice of classes."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from builders import DOG, TINY, TINY_SETTINGS, coco_json, contents, load, names, network, write, write_labels

import ssdcli
from ssdcli.config.schema import AugmentConfig
from ssdcli.data.load import load_dataset
from ssdcli.data.source import Data, DataSource
from ssdcli.models.protocol import Batch
from ssdcli.models.ssd.loss import multibox_loss
from ssdcli.training.augment import Augmenter
from ssdcli.training.batches import TrainingSet

PLANE = (60, 10, 100, 50)


@pytest.fixture
def two_sets():
    write_labels("voc", "one/train", {"a.jpg": [DOG, ("aeroplane", *PLANE)]})
    write_labels("voc", "one/val", {"b.jpg": [DOG]})
    write_labels(
        "coco",
        "two",
        {f"{n}.jpg": [("airplane", *PLANE), ("cat", *DOG[1:])] for n in range(6)},
        ["cat", "airplane"],
    )
    return Data([DataSource("one"), DataSource("two")])


def test_each_set_keeps_its_splits_and_classes_join_by_name(two_sets):
    mixed, own = load_dataset(two_sets), names(load("two"))
    assert (mixed.classes, mixed.metric) == (["aeroplane", "dog", "cat"], "voc12")
    assert names(mixed) == {"train": [*own["train"], "a.jpg"], "val": [*own["val"], "b.jpg"]}
    assert [sample.unlabelled.tolist() for sample in mixed.splits["train"][:2]] == [
        [False, False, True],
        [False, True, False],
    ]
    data = TrainingSet(mixed.splits["train"][:2], Augmenter(AugmentConfig(mosaic=1), (64, 64), (0, 0, 0)), 0)
    assert data.batch([(0, 0, True), (0, 0, False)])[-1].tolist() == [
        [False, False, True],
        [False, True, True],
    ]


def test_class_picks_classes(ssd, two_sets):
    picked = load_dataset(Data(two_sets.sources[:1], ["Airplane"]))
    assert contents(picked) == {"a.jpg": [("aeroplane", *PLANE)], "b.jpg": []}
    assert "Did you mean 'dog'" in ssd("train", "--dataset=one", "--class=dogg", code=2).err


@pytest.mark.parametrize("classification", ["softmax", "quality"])
def test_a_class_that_a_set_does_not_label_is_not_background_there(classification):
    model = network("lite", *TINY_SETTINGS, f"loss.classification={classification}")
    priors, boxes = len(model.priors_cxcywh), torch.tensor([[[0.1, 0.1, 0.5, 0.5]]] * 2)
    logits = torch.zeros(2, priors, model.card.outputs, requires_grad=True)
    batch = Batch(
        None, boxes, torch.zeros(2, 1).long(), boxes[:, :0], torch.tensor([[False, True], [False, False]])
    )
    terms = multibox_loss(model.card.training.loss, model.outputs(logits, torch.zeros(2, priors, 4)), batch)
    far_from_the_object = torch.autograd.grad(terms["class"].total, logits)[0][:, 12 * 12 - 1]
    assert (far_from_the_object[:, -2:] > 0).tolist() == [[True, False], [True, True]]


def test_two_sets_that_each_label_one_class_teach_both(ssd, shapes):
    samples = load(shapes).splits
    for name, own in ("red", samples["train"][:12]), ("blue", samples["train"][12:]):
        for sample in own:
            x1, y1, x2, y2 = sample.boxes[sample.labels == (name == "red")][0] / [128, 96, 128, 96]
            write(f"{name}/{sample.path.name}", sample.path.read_bytes())
            write(f"{name}/{sample.path.stem}.txt", f"0 {(x1 + x2) / 2} {(y1 + y2) / 2} {x2 - x1} {y2 - y1}")
        write(f"{name}/classes.txt", name)
    both = "--dataset=red", "--dataset=blue"
    assert json.loads(ssd("check", "red", "blue", "--json").out)["classes"] == ["red", "blue"]
    ssd("train", *both, *TINY, "--set=train.steps=120")
    run = Path("runs/red+blue-lite")
    ssd("eval", *both, "--out=scores.json")
    assert (
        json.loads(Path("scores.json").read_text())["map"]
        == json.loads((run / "result.json").read_text())["map"]
        > 0.9
    )
    assert np.min(list(ssdcli.evaluate(shapes, run).per_class.values())) > 0.9
    assert "finished already" in ssd("train", "--resume", run).err


def test_two_label_files_for_the_same_photos_both_count(ssd, shapes):
    for label, name in enumerate(["blue", "red"]):
        pictures = {
            s.path.name: [(name, *s.boxes[s.labels == label][0].tolist())] for s in load(shapes).split("all")
        }
        document = coco_json(pictures, [name])
        for image in document["images"]:
            image.update(width=128, height=96)
        write(f"data/{name}.json", json.dumps(document))
    shutil.copytree(shapes / "JPEGImages", "data", dirs_exist_ok=True)
    both = ["data/blue.json", "data/red.json"]

    def interrupt(event):
        if getattr(event, "step", 0) == 2:
            raise KeyboardInterrupt

    settings = [*TINY_SETTINGS, "train.steps=3", "train.checkpoint_seconds=0"]
    with pytest.raises(KeyboardInterrupt):
        ssdcli.train(both, settings=settings, weights="random", out="run", listen=interrupt)
    ssd("train", "--resume=run")
    objects = [curve.objects for curve in ssdcli.evaluate(both, "run").curves.values()]
    assert objects[0] == objects[1] > 0


def test_each_set_is_scored_as_it_would_be_alone(ssd):
    for folder, count in ("loose", 10), ("bench/test", 3), ("split/train", 4), ("split/val", 2):
        write_labels("voc", folder, {f"{folder[-3:]}{n}.jpg": [DOG] for n in range(count)})
    sets = "--dataset=loose", "--dataset=bench", "--dataset=split"
    assert "on all + test + val, 15 pictures" in ssd("eval", *sets, "--weights=builtin").out


def test_a_dry_run_fetches_no_set_of_a_mix(ssd, shapes):
    assert "downloads nothing" in ssd("train", "--dataset=coco", "--dataset", shapes, "--dry-run", code=2).err
