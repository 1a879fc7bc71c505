"""Teachers, and other projects' detectors as weights."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from builders import DOG, TINY, load, voc_xml, write, write_labels
from PIL import Image

import ssdcli
from ssdcli.core.boxes import pairwise_iou
from ssdcli.data.source import Data, DataSource
from ssdcli.training import teacher
from ssdcli.workflows.train_data import load_training_data
from ssdcli.zoo.locate import SAMPLES


@pytest.fixture
def photos(shapes):
    return shutil.copytree(shapes / "JPEGImages", "photos", ignore=shutil.ignore_patterns("val*"))


def test_photos_alone_give_a_detector_whose_score_is_called_agreement(ssd, shapes, trained, photos):
    ran = ssd(
        "train",
        "--dataset",
        photos,
        f"--teacher={trained}",
        "--class=red",
        *TINY,
        "--set=train.steps=100",
        "--out=run",
    )
    assert "agreement with the teacher" in ran.out and "mAP" not in ran.out + ran.err
    card = ssdcli.Detector.load("run").card
    assert (card.classes, card.training.teacher) == (["red"], "trained")
    for keys in (
        json.loads(Path("run/result.json").read_text()),
        card.training.scores,
        Path("run/metrics.csv").read_text(),
    ):
        assert "agreement" in keys and "map" not in keys
    assert ssdcli.evaluate(shapes, "run", classes=["red"]).map > 0.9


def taught(*sources, **options):
    return load_training_data(Data(list(map(DataSource, sources)), **options), "cpu", print, lambda *_: None)


def test_it_labels_what_people_have_not_and_nothing_that_is_held_out(shapes, trained):
    truth = load(shapes)
    for split, count in ("train", 4), ("val", 8):
        for sample in truth.splits[split][:count]:
            write(f"data/{split}/{sample.path.name}", sample.path.read_bytes())
            write(
                f"data/{split}/{sample.path.stem}.xml",
                voc_xml([("red", *sample.boxes[sample.labels == 1][0])], size=None),
            )
    dataset = taught(
        "data", classes=["blue", "red"], teacher=str(trained), extra_photos=[shapes / "JPEGImages"]
    )
    assert [s.path.name for s in dataset.splits["train"]] == [s.path.name for s in truth.splits["train"]]
    assert dataset.count_objects("val").tolist() == [0, 8] and not dataset.judged_by_teacher
    for ours, theirs in zip(dataset.splits["train"], truth.splits["train"], strict=True):
        overlaps = pairwise_iou(theirs.boxes, ours.boxes) * (theirs.labels[:, None] == ours.labels)
        assert overlaps.max(axis=1).min() > 0.5 and ours.unlabelled is None


def test_its_pass_goes_on_where_it_stopped(trained, photos, monkeypatch):
    add, added = teacher._Cache.add, []

    def counting(cache, digest, found):
        added.append(digest)
        add(cache, digest, found)
        if len(added) == 5:
            with cache.path.open("a") as file:
                file.write('\n["cut short by a ki')
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(teacher._Cache, "add", counting)
    with pytest.raises(ssdcli.SsdError, match="repeat the command"):
        taught(teacher=str(trained), extra_photos=[Path(photos)])
    first, again = (taught(teacher=str(trained), extra_photos=[Path(photos)]).split("all") for _ in range(2))
    assert len(added) == len(set(added)) == 24
    assert all(np.array_equal(a.boxes, b.boxes) for a, b in zip(first, again, strict=True))


def test_what_a_teacher_cannot_do_is_refused(ssd, shapes, trained, photos):
    assert "nothing to add" in ssd("train", "--dataset", shapes, f"--teacher={trained}", code=2).err
    assert "--teacher" in ssd("train", "--dataset", shapes, "--extra-photos", photos, code=2).err
    assert "knows none" in ssd("train", "--dataset", shapes, "--teacher=builtin", code=2).err
    assert (
        "found nothing" in ssd("train", "--dataset", photos, "--teacher=builtin", "--class=cow", code=1).err
    )
    assert "--teacher" in ssd("train", "--dataset", photos, code=1).err


def test_a_hub_model_gives_the_detections_of_transformers_own_steps(ssd):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    config = transformers.YolosConfig(**sizes, id2label={0: "N/A", 1: "cat", 2: "dog"}, initializer_range=0.2)
    theirs = transformers.YolosForObjectDetection(config).eval()
    processor = transformers.YolosImageProcessor(size={"height": 96, "width": 128})
    theirs.save_pretrained("model"), processor.save_pretrained("model")
    photo = Image.open(SAMPLES / "cat.jpg").resize((128, 96))
    with torch.no_grad():
        outputs = theirs(**processor(photo, return_tensors="pt"))
    (wanted,) = processor.post_process_object_detection(outputs, 0.01, [(96, 128)])
    order = [at for at in wanted["scores"].argsort(descending=True, stable=True) if wanted["labels"][at]]
    ours = ssdcli.Detector.load("hf:model")(photo, threshold=0.01)
    assert len(ours) and ours.names == [config.id2label[int(wanted["labels"][at])] for at in order]
    np.testing.assert_allclose(
        ours.boxes, wanted["boxes"][order,].numpy().clip(0, [128, 96, 128, 96]), atol=0.01
    )
    assert "another project's model" in ssd("export", "--weights=hf:model", code=1).err

    write("model/config.json", json.dumps({"model_type": "mine", "auto_map": {"AutoConfig": "code.Config"}}))
    write("model/code.py", "open('ran', 'w')")
    assert "Cannot load hf:model" in ssd("detect", "samples", "--weights=hf:model", code=1).err
    assert not Path("ran").exists()


def test_a_labelled_set_is_no_folder_of_extra_photos(trained, photos):
    write_labels("coco", "dogs", {f"{n}.jpg": [DOG] for n in range(6)}, ["dog"])
    own = load("dogs").splits["train"]
    dataset = taught("dogs", classes=["red"], teacher=str(trained), extra_photos=[Path(photos)])
    assert len(dataset.splits["train"]) == len(own) + 24 and dataset.metric == "coco"


@pytest.mark.parametrize("format", ["coco", "voc"])
def test_a_score_against_pre_labels_says_so(ssd, trained, photos, format):
    out = "photos/labels.json" if format == "coco" else "labels"
    ssd("detect", photos, f"--weights={trained}", f"--format={format}", f"--out={out}")
    assert "marked as a model's" in ssd("check", out, "--images", photos).out
    assert "agreement" in ssd("eval", f"--dataset={out}", f"--images={photos}", f"--weights={trained}").err
