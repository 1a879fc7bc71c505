"""Pictures of one source, and what is said of scores that mislead."""

import json
import shutil
from pathlib import Path

import pytest
from builders import DOG, TINY, TINY_SETTINGS, blotches, load, problems, voc_xml, write
from PIL import Image

import ssdcli
from ssdcli.metrics.thresholds import best_f1, operating_points
from ssdcli.training.events import Validated


def put(name, image):
    write(f"data/{name}.xml", voc_xml([DOG], size=None))
    image.save(f"data/{name}.jpg")


def sides(source_of):
    splits = load("data").splits
    return [{source_of(sample.path.stem) for sample in splits[name]} for name in ("train", "val")]


def test_mirrored_and_turned_copies_stay_on_one_side():
    for number in range(20):
        for letter, pose in zip("abcdefg", Image.Transpose, strict=True):
            put(f"{letter}{number}", blotches(number).transpose(pose))
    train, val = sides(lambda stem: stem[1:])
    assert val and not train & val


@pytest.mark.parametrize("names", [["{}_jpg.rf.1f3e", "{}_jpg.rf.90c2"], ["{}", "{}_aug_1", "{} - Copy"]])
def test_versions_of_one_name_stay_on_one_side(names):
    for number in range(25):
        for name in names:
            put(name.format(f"p{number:02}"), blotches(f"{name} {number}"))
    train, val = sides(lambda stem: stem[:3])
    assert val and not train & val


def panned(seed, frame):
    return blotches(seed, (240, 80)).crop((4 * frame, 0, 4 * frame + 120, 80))


def test_the_frames_of_a_clip_stay_on_one_side():
    for number in range(80):
        put(f"frame{number}", panned(number // 10, number % 10))
    train, val = sides(lambda stem: int(stem[5:]) // 10)
    assert val and not train & val


def test_a_fixed_camera_still_trains(ssd):
    for number in range(60):
        put(f"frame{number}", blotches(0).point(lambda value, number=number: value * (1 - number / 300)))
    _, val = sides(lambda stem: int(stem[5:]))
    assert all(number - 1 in val or number + 1 in val for number in val)
    assert problems(load("data"), "one scene")
    ssd("train", "--dataset=data", *TINY, "--epochs=1", "--out=run")
    result = json.loads(Path("run/result.json").read_text())
    assert result["map"] is not None and result["map_unseen"] is None and "seen" in result["caveats"]


@pytest.fixture
def leaky(shapes):
    """Its val also has mirrored copies of 6 training photos, with wrong labels."""
    shutil.copytree(shapes, "data")
    for number in range(6):
        Image.open(f"data/JPEGImages/train0{number}.jpg").transpose(0).save(
            f"data/JPEGImages/twin{number}.jpg"
        )
        write(f"data/Annotations/twin{number}.xml", voc_xml([("red", 0, 80, 9, 90)], size=None))
    with Path("data/ImageSets/Main/val.txt").open("a") as file:
        file.writelines(f"\ntwin{number}" for number in range(6))
    return "data"


def test_weights_and_threshold_are_chosen_on_the_pictures_without_a_twin(ssd, shapes, trained, leaky):
    events = []
    with pytest.warns(ssdcli.SsdWarning) as told:
        settings = [*TINY_SETTINGS, "train.lr=1e-3"]
        run = ssdcli.train(leaky, weights=trained, settings=settings, epochs=4, listen=events.append)
    assert "6 x held-out photo has a twin" in str(told[0].message) and "map_unseen" in str(told[-1].message)
    clean, result = ssdcli.evaluate(shapes, run), json.loads((run / "result.json").read_text())
    best = max(event.score_unseen for event in events if isinstance(event, Validated))
    assert result["map"] < result["map_unseen"] == best == pytest.approx(clean.map)
    assert ssdcli.Detector.load(run).card.threshold == pytest.approx(
        best_f1(operating_points(clean.curves.values()))[0], abs=1e-4
    )

    assert "map_unseen" in ssd("eval", "--dataset", leaky, "--out=scores.json").out
    scores = json.loads(Path("scores.json").read_text())
    assert (scores["images"], scores["map"], scores["map_unseen"]) == pytest.approx((14, result["map"], best))
    assert scores["caveats"] == result["caveats"] != {}


def test_detections_cut_at_a_display_threshold_are_labelled(ssd, shapes, trained):
    for threshold, is_cut in (0.3, True), (0.01, False):
        ssd(
            "detect",
            shapes / "JPEGImages",
            f"--weights={trained}",
            f"--threshold={threshold}",
            "--out=r.json",
        )
        ran = ssd("eval", "--dataset", shapes, "--detections=r.json", "--out=scores.json")
        assert (
            ("cut at" in ran.out)
            == ("cut" in json.loads(Path("scores.json").read_text())["caveats"])
            == is_cut
        )


def test_a_word_in_a_name_makes_no_twins():
    for number in range(12):
        put(f"apple_black_rot_{number}", blotches(number))
    assert len(set(load("data").sources.values())) == 12


def test_an_unfinished_file_of_detections_is_labelled(ssd, shapes, trained):
    ssd("detect", shapes / "JPEGImages/val00.jpg", f"--weights={trained}", "--threshold=0.01", "--out=r.csv")
    assert "no entry for 7 of the 8" in ssd("eval", "--dataset", shapes, "--detections=r.csv").err
    assert (
        "would be lost"
        in ssd("detect", "samples", f"--weights={trained}", "--out=r.csv", "--resume", code=2).err
    )
