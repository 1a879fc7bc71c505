"""What follows a first run: suspect labels, comparisons and false alarms."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from builders import DOG, TINY, load, photo, sample, voc_xml, write, write_labels

import ssdcli
from ssdcli import Detections
from ssdcli.core.classes import COCO
from ssdcli.data.class_names import look_alikes
from ssdcli.metrics.comparison import compare
from ssdcli.metrics.scores import Scored, score
from ssdcli.metrics.suspects import find_suspects
from ssdcli.models.weights import read_weights, save_weights
from ssdcli.report.evaluation import ADVICE


def test_planted_mistakes_lead_the_suspects(ssd, trained, shapes):
    # On a perfect validation split, the run's own threshold is as high as its weakest correct detection.
    state, card = read_weights(trained / "best.safetensors")
    trained = Path("trained.safetensors")
    save_weights(trained, state, card.model_copy(update={"threshold": 0.35}))
    data = load(shutil.copytree(shapes, "data"))
    for kind, one in zip(("missing", "wrong_class", "badly_placed"), data.splits["train"], strict=False):
        (name, *box), other = ((data.classes[k], *b) for k, b in zip(one.labels, one.boxes, strict=True))
        changed = {
            "missing": [],
            "wrong_class": [(other[0], *box)],
            "badly_placed": [(name, *np.add(box, 9))],
        }
        write(f"data/Annotations/{one.id}.xml", voc_xml([*changed[kind], other], size=None))
    suspects = json.loads(ssd("check", "data", "--weights", trained, "--json", "--draw=drawn").out)[
        "suspects"
    ]
    assert {(Path(x["file"]).stem, x["kind"]) for x in suspects[:3]} == {
        ("train00", "missing"),
        ("train01", "wrong_class"),
        ("train02", "badly_placed"),
    }
    assert len(list(Path("drawn").glob("suspect-0[123]-*"))) == 3
    shutil.copy(shapes / "Annotations/train00.xml", "data/Annotations")
    ssd("check", "data", "--weights", trained, "--draw=drawn")
    assert len(list(Path("drawn").glob("suspect-01-*"))) == len(list(Path("drawn").glob("suspect-02-*"))) == 1
    assert "wrong_class" in ssd("check", "data", "--weights", trained).out
    assert "suspects" not in ssdcli.check("data").as_json()


def test_a_rare_mistake_is_not_buried_under_a_habit():
    boxes = [[0, 0, 9, 9], [50, 50, 70, 70]]
    samples = [sample(boxes[:1], id=number) for number in range(100)]
    found = [Detections.of(boxes, [0.9, 0.9], [0, 0])] * 99 + [Detections.of(boxes[:1], [0.3], [1])]
    suspects = find_suspects(samples, found, 0.2)
    assert len(suspects) == 100 and "wrong_class" in [suspect.kind for suspect in suspects[:5]]


@pytest.mark.parametrize(
    ("names", "alike"),
    [
        *((pair, True) for pair in ("raccoon,racoon", "dog,dogs", "hard hat,hard-hat", "helmet,helemt")),
        *((pair, False) for pair in ("cat,car", "helmet,no-helmet", "sign_a,sign_b", "class1,class2", "K,k")),
        (",".join(COCO), False),
    ],
)
def test_names_that_look_alike(names, alike):
    assert bool(list(look_alikes(names.split(",")))) == alike


def test_a_paired_interval_sees_what_two_separate_ones_cannot():
    rng, box = np.random.default_rng(0), [[0, 0, 9, 9]]
    samples = [sample(box, id=number) for number in range(200)]
    luck = rng.random(200)

    def scored(share):
        found = [Detections.of(box, [0.9], [0])[: int(own < share)] for own in luck]
        return Scored(score(samples, found, ["a"], "voc12"), samples, found)

    worse, better = scored(0.5), scored(0.56)
    gain, (low, high), gaps = compare(worse, better)
    assert gain == pytest.approx(((luck >= 0.5) & (luck < 0.56)).mean()) and 0 < low < gain < high
    assert better.scores.interval[0] < worse.scores.interval[1]
    assert all(0.5 <= luck[at] < 0.56 and mistakes == (1, 0) for at, mistakes in gaps)


@pytest.mark.parametrize("metric", ["voc12", "coco"])
def test_models_are_compared_with_their_false_alarms(ssd, trained, shapes, metric):
    ssd("train", "--dataset", shapes, *TINY, "--epochs=1", "--out=weak")
    (
        photo("empty/a.jpg", seed=1),
        write("empty/c.jpg", "no picture"),
        shutil.copy(shapes / "JPEGImages/val00.jpg", "empty/b.jpg"),
    )
    command = "eval", f"--dataset={shapes}", "--weights=weak", f"--weights={trained}", "--negatives=empty"
    for _ in range(2):  # it knows these files for its own
        shown = ssd(*command, f"--metric={metric}", "--out=scores.json", "--report=report.html").out
    (weak, good), (difference,) = json.loads(Path("scores.json").read_text()).values()
    assert difference["map"] == good["map"] - weak["map"] and difference["interval"][0] > 0
    assert (
        good["model"] == str(trained / "best.safetensors")
        and good["model"] in Path("report.html").read_text()
    )
    assert good["class_thresholds"]["red"]["recall"] == 1 and "differ most" in shown
    negatives = good["negatives"]
    assert "empty/b.jpg" in negatives["worst"] and negatives["false_alarms_per_image"] >= 1


def test_a_comparison_is_on_the_pictures_that_either_model_held_out(ssd):
    write_labels("voc", "flat", {f"{n}.jpg": [DOG] for n in range(10)})
    ssd("train", "--dataset=flat", *TINY, "--epochs=1", "--out=run")
    for order in ("builtin", "run"), ("run", "builtin"):
        assert "On val, " in ssd("eval", "--dataset=flat", *(f"--weights={x}" for x in order)).out


def test_advice_names_flags_that_exist(ssd):
    helps = "".join(ssd(command, "--help").out for command in ("train", "detect", "check"))
    assert all(flag in helps for text in ADVICE.values() for flag in re.findall(r"--[\w-]+", text))


def test_tensorboard_gets_each_step(trained):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    read = events.EventAccumulator(str(trained / "tensorboard")).Reload()
    assert [one.step for one in read.Scalars("train/loss")] == list(range(1, 151))
    assert len(read.Tags()["scalars"]) == 3
