import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from builders import chromium, photo, sample, write, write_labels

from ssdcli.core.detections import Detections
from ssdcli.metrics.average_precision import weighted_aps
from ssdcli.metrics.errors import ErrorKind, confusion
from ssdcli.metrics.pool import Pool
from ssdcli.metrics.scores import score

KINDS = [kind.text for kind in ErrorKind]
CLASSES = ("<script>document.title='ran'</script>", "$a^{$ & <b>")
PICTURES = {f"<i>{n}&.jpg": [(CLASSES[0], 10, 10, 40, 40), (CLASSES[1], 70, 30, 110, 70)] for n in range(12)}


def planted(kind):
    """Perfect detections, but for much of one kind of error and a little of each other."""
    entries = []
    for n, (name, ((first, *box), (second, *other))) in enumerate(PICTURES.items()):
        mistake = kind if n >= len(KINDS) else KINDS[n]
        rows = {
            "wrong class": [(second, box)],
            "poor box": [(first, [25, 10, 55, 40])],
            "duplicate": [(first, box), (first, box)],
            "background": [(first, [0, 60, 20, 80]), (first, box)],
            "missed": [],
        }[mistake] + [(second, other)]
        found = [
            {"label": k, "box": b, "score": 0.3 + 0.05 * n - 0.01 * at} for at, (k, b) in enumerate(rows)
        ]
        entries.append({"image": name, "detections": found})
    write_labels("coco", "data", PICTURES, CLASSES)
    return "--dataset", "data", "--detections", write("found.json", json.dumps(entries))


@pytest.mark.parametrize("kind", KINDS)
def test_the_planted_error_comes_first(ssd, kind):
    shown = ssd("eval", *planted(kind), "--report", "report.html").out
    assert re.search("|".join(KINDS), shown)[0] == kind
    assert re.search("|".join(KINDS), Path("report.html").read_text().split("<body>")[1])[0] == kind


def test_the_page_in_a_browser(ssd):
    ssd("eval", *planted("background"), "--report", "report.html")
    command = chromium("--dump-dom", Path("report.html").resolve().as_uri())
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    assert re.findall("<h2>(.*?)</h2>", dom)[::6] == ["What the errors cost", "Missing labels?"]
    assert "<td>&lt;script&gt;" in dom and "<figcaption>&lt;i&gt;" in dom
    assert not re.search("<(script|b|i)>", re.sub('"[^"]*"', "", dom))
    assert {source[:22] for source in re.findall('(?:src|href)="([^"]*)', dom)} == {"data:image/jpeg;base64"}


def test_confusion_by_hand():
    a, b, c, nowhere = ([20 * n, 0, 20 * n + 10, 10] for n in range(4))
    found = Detections.of([a, b, nowhere], [0.9, 0.8, 0.7], [0, 0, 1])
    assert confusion(Pool.of([sample([a, b, c], [0, 1, 1])], [found]), 2).tolist() == [
        [1, 0, 0],
        [1, 0, 1],
        [0, 1, 0],
    ]


def noisy(count):
    rng, samples, detections = np.random.default_rng(0), [], []
    for number in range(count):
        boxes = np.array([[0, 0, 40, 40], [60, 60, 120, 100]])
        samples.append(sample(boxes, [0, 1], id=number))
        detections.append(Detections.of(boxes + rng.normal(0, 7, (2, 4)), rng.random(2), [0, 1]))
    return samples, detections


@pytest.mark.parametrize("metric", ["voc07", "voc12", "coco"])
def test_a_weighted_picture_is_a_repeated_one(metric):
    samples, detections = noisy(7)
    weights = np.array([2, 0, 1, 3, 1, 0, 0])
    rankings = score(samples, detections, "ab", metric).rankings
    repeated = ([items[at] for at in np.repeat(range(7), weights)] for items in (samples, detections))
    ours = np.mean([weighted_aps(ranking, weights[None], metric) for ranking in rankings])
    assert ours == pytest.approx(score(*repeated, "ab", metric).map)


def test_the_interval_narrows_with_more_pictures():
    few, many = (score(*noisy(count), "ab", "voc12") for count in (100, 1600))
    assert many.interval[0] < many.map < many.interval[1]
    assert 2.5 < np.ptp(few.interval) / np.ptp(many.interval) < 6


@pytest.mark.parametrize("name", ["results.json", "results"])
def test_saved_results_score_like_the_model(ssd, trained, shapes, name):
    direct = ssd(
        "eval", "--dataset", shapes, "--weights", trained, "--metric=coco", "--save-results", name
    ).out
    assert ssd("eval", "--dataset", shapes, "--detections", name, "--metric=coco").out == direct


def test_results_for_a_test_split_without_labels(ssd, trained, shapes):
    shutil.copytree(shapes, "data")
    write("data/ImageSets/Main/test.txt", "val00\n")
    for name in ("Annotations/val00.xml", "ImageSets/Main/val.txt"):
        Path("data", name).unlink()
    photo("data/JPEGImages/stray.jpg")
    arguments = "eval", "--dataset=data", "--split=test", "--weights", trained
    assert "--save-results" in ssd(*arguments, code=1).err
    ssd(*arguments, "--save-results", "results")
    assert {line.split()[0] for line in Path("results/comp4_det_test_red.txt").read_text().splitlines()} == {
        "val00"
    }


def test_the_confusion_matrix_counts_an_object_once():
    a, b = [0, 0, 50, 50], [100, 100, 150, 150]
    found = Detections.of([a, a, b, b], [0.9, 0.8, 0.7, 0.6], [1, 2, 1, 0])
    counts = confusion(Pool.of([sample([a, b], [0, 0])], [found]), 3)
    assert counts[[0, 3]].tolist() == [[1, 1, 0, 0], [0, 1, 1, 0]]
