"""A seeded property test: combining features changes no object count and no score."""

import random
import shutil
from pathlib import Path

import pytest
from builders import photo, write_labels
from scripted import CLASSES, install_scripted_model

import ssdcli
from ssdcli.data.load import load_dataset
from ssdcli.data.source import Data, DataSource

pytestmark = pytest.mark.filterwarnings("ignore::ssdcli.SsdWarning")
WEIGHTS = "model.safetensors"


def create_objects(detector, rng, name):
    """The model's detections in the image `name`, of which some get another class and some are omitted."""
    detections = detector(photo(Path("images", name), seed=name), threshold=0.01)
    objects = [
        (label if rng.random() < 0.7 else rng.choice(CLASSES), *box)
        for label, box in zip(detections.names, detections.boxes.round().astype(int).tolist(), strict=True)
    ]
    return rng.sample(objects, rng.randint(1, 3))


def count_objects(sources, classes=()):
    dataset = load_dataset(Data([DataSource(x, unlabelled="background") for x in sources], classes))
    labels = [label for sample in dataset.split("all") for label in sample.labels]
    return {name: labels.count(index) for index, name in enumerate(dataset.classes) if index in labels}


def compute_aps(sources, weights=WEIGHTS, **options):
    sources = [DataSource(source, unlabelled="background") for source in sources]
    scores = ssdcli.evaluate(sources, weights, split="all", metric="voc12", **options)
    return {name: ap for name, ap in scores.per_class.items() if ap is not None}


@pytest.mark.parametrize("seed", range(6))
def test_combinations_equal_the_plain_dataset(ssd, monkeypatch, seed):
    install_scripted_model(monkeypatch)
    rng, detector = random.Random(seed), ssdcli.Detector.load(WEIGHTS)
    images = {f"{seed}-{x}.png": create_objects(detector, rng, f"{seed}-{x}.png") for x in "abcdefghijkl"}
    write_labels("coco", "plain", images, CLASSES)
    names, sources = list(images), ["first", "second"]
    for source, part in zip(sources, (names[:6], names[6:]), strict=True):
        write_labels(
            rng.choice(["coco", "yolo"]), source, {x: images[x] for x in part}, rng.sample(CLASSES, 3)
        )
    sources += [rng.choice(sources), shutil.copytree(rng.choice(sources), "copy")]
    rng.shuffle(sources)
    classes = rng.sample(CLASSES, rng.randint(1, 3))
    plain_aps = compute_aps(["plain"])
    expected_aps = {name: ap for name, ap in plain_aps.items() if name in classes}
    expected_counts = {name: count for name, count in count_objects(["plain"]).items() if name in classes}

    assert count_objects(sources, classes) == expected_counts
    assert compute_aps(sources, classes=classes) == pytest.approx(expected_aps)

    ssd(
        "detect",
        "images",
        f"--weights={WEIGHTS}",
        "--threshold=0.01",
        f"--out=r.{rng.choice(['json', 'csv'])}",
    )
    compute_aps(["first"], save_results="saved.json")
    for source, path in ("plain", next(Path().glob("r.*"))), ("first", "saved.json"):
        path = str(path).removesuffix(".provenance.json")
        expected = compute_aps([source], classes=classes)
        assert compute_aps([source], None, detections=path, classes=classes) == pytest.approx(expected)

    # Pre-labels of one class add its objects, and leave the other classes' scores unchanged.
    prelabeled, format = classes[0], ("coco", "voc", "yolo")[seed % 3]
    paths = [photo(f"extra/{seed}-extra-{x}.png") for x in "abcdefgh"]
    output = "extra/labels.json" if format == "coco" else "extra"
    ssd(
        "detect",
        "extra",
        f"--weights={WEIGHTS}",
        f"--class={prelabeled}",
        f"--format={format}",
        f"--out={output}",
    )
    expected_counts = count_objects(["plain"])
    expected_counts[prelabeled] += sum(len(detector(path, classes=[prelabeled])) for path in paths)
    assert count_objects([*sources, "extra"]) == expected_counts
    mixed_aps = compute_aps([*sources, "extra"])
    assert mixed_aps | {prelabeled: 0} == pytest.approx(plain_aps | {prelabeled: 0})
    assert compute_aps(["extra"]) == {prelabeled: 1}
