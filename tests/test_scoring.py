import json

import pytest
from builders import DOG, coco_json, photo, sample, voc_xml, write, write_labels

from ssdcli.core.detections import Detections
from ssdcli.metrics.scores import proposal_recall, score
from ssdcli.metrics.thresholds import best_f1, for_precision, for_recall, operating_points

A, B, C, NOWHERE = [0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10], [90, 90, 99, 99]


def found(*boxes):
    return Detections.of(boxes, [1 - 0.001 * at for at in range(len(boxes))], [0] * len(boxes))


def ap(truth, detections, metric="voc12"):
    return score([truth], [detections], ["a"], metric).map


def scored(ssd, *arguments):
    ssd("eval", *arguments, "--out", "scores.json")
    with open("scores.json") as file:  # noqa: PTH123
        return json.load(file)


def test_ap_by_hand():
    truth, detections = sample([A, B, C]), found(A, NOWHERE, A, B)  # the second A is a duplicate
    assert ap(truth, detections) == pytest.approx((1 + 0.5) / 3)
    assert ap(truth, detections, "voc07") == pytest.approx((4 * 1 + 3 * 0.5) / 11)


def test_a_recall_of_three_tenths_reaches_the_fourth_point():
    boxes = [[20 * n, 0, 20 * n + 10, 10] for n in range(10)]
    assert ap(sample(boxes), found(*boxes[:3]), "voc07") == pytest.approx(4 / 11)


def test_an_iou_of_exactly_one_half_counts():
    assert ap(sample([A]), found([0, 0, 10, 5])) == 1


def test_only_the_best_overlap_counts_even_if_claimed():
    assert ap(sample([A, [1, 0, 11, 10]]), found(A, A)) == 0.5


@pytest.mark.parametrize("metric", ["voc07", "voc12", "coco"])
def test_difficult_objects_absent_classes_and_no_detections(metric):
    truth = sample([A, B], difficult=[0, 1])
    assert score([truth], [found(B, A)], ["a", "b"], metric).per_class == {"a": pytest.approx(1), "b": None}
    assert ap(truth, found(), metric) == 0
    assert ap(sample([]), found(A), metric) is None


def test_cocos_cap_follows_the_data():
    boxes = [[12 * x, 12 * y, 12 * x + 10, 12 * y + 10] for x in range(20) for y in range(15)]
    scores = score([sample(boxes)], [found(*boxes)], ["a"], "coco")
    assert (scores.map, scores.extra["ap_large"]) == (pytest.approx(1), None)
    assert "600 detections" in scores.protocol


def test_thresholds_by_hand():
    scores = score([sample([A, B, C])], [found(A, NOWHERE, B, NOWHERE)], ["a"], "voc12")
    points = operating_points(scores.curves.values())
    assert best_f1(points) == pytest.approx((0.9975, 2 / 3, 2 / 3))
    assert for_precision(points, 0.9) == pytest.approx((0.9995, 1, 1 / 3))
    assert for_recall(points, 0.5) == best_f1(points)
    assert for_recall(points, 0.9) is None


def test_proposal_recall():
    assert [proposal_recall([sample([A, B])], [found(NOWHERE, A, B)], n) for n in (1, 2, 3)] == [0, 0.5, 1]


def test_three_kinds_of_results_need_no_photos(ssd):
    write("voc/a b.xml", voc_xml([DOG]))
    write("devkit/comp4_det_test_dog.txt", "\ufeffa b 0.9 11 21 50 60\r\n\r\n")
    write(
        "ours.json",
        json.dumps([{"image": "x\\a b.jpg", "detections": [{"label": "Dog", "score": 1, "box": DOG[1:]}]}]),
    )
    write("truth.json", json.dumps(coco_json({"a b.jpg": [DOG, ("dog", 60, 0, 90, 30)]})))  # every id is 0
    boxes = [10, 20, 40, 40], [60, 0, 30, 30]
    write(
        "coco.json", json.dumps([{"image_id": "0", "category_id": 1, "bbox": b, "score": 1} for b in boxes])
    )
    for truth, results in ("voc", "devkit"), ("voc", "ours.json"), ("truth.json", "coco.json"):
        assert scored(ssd, "--dataset", truth, "--detections", results, "--metric", "coco")[
            "map"
        ] == pytest.approx(1)


@pytest.mark.parametrize(
    ("results", "words"),
    [
        ('[{"image_id": 0, "category_id": 1, "bbox": [NaN, 0, 1, 1], "score": 1}]', "nan"),
        ('[{"image_id": 9, "category_id": 1, "bbox": [0, 0, 1, 1], "score": 1}]', "nothing fits"),
        ('{"images": []}', "neither COCO results"),
        ("[{", "not valid"),
    ],
)
def test_bad_results(ssd, results, words):
    write("truth.json", json.dumps(coco_json({"a.jpg": [DOG]})))
    assert (
        words in ssd("eval", "--dataset", "truth.json", "--detections", write("r.json", results), code=1).err
    )


@pytest.mark.real_data
def test_the_devkits_known_answers(ssd, real):
    scores = scored(
        ssd, "--dataset", real / "scoring/voc07-test", "--detections", real / "scoring/voc07-detections"
    )
    known = {"aeroplane": 0.683786, "bicycle": 0.791367, "cat": 0.836068, "cow": 0.625011, "horse": 0.822183}
    assert (scores["metric"], len(scores["per_class"])) == ("voc07", 20)
    assert scores["per_class"] == pytest.approx(dict.fromkeys(scores["per_class"], 0) | known, abs=1e-5)


@pytest.mark.real_data
def test_cocos_known_answers(ssd, real):
    folder = real / "scoring/coco"
    scores = scored(ssd, "--dataset", folder / "instances.json", "--detections", folder / "results.json")
    names = ["map", "ap50", "ap75", "ap_small", "ap_medium", "ap_large", "ar100"]
    known = [0.503647, 0.696973, 0.571667, 0.593252, 0.557991, 0.489363, 0.595353]
    assert [scores[name] for name in names] == pytest.approx(known, abs=1e-5)


def test_results_are_scored_against_the_labels_that_training_sees(ssd):
    write_labels("voc", "data", {"a.jpg": [DOG], "b.jpg": [DOG]})
    for name in "ab":
        photo(f"data/{name}.jpg", (60, 40))  # resized after labelling
    found = [{"label": "dog", "score": 1, "box": [5, 10, 25, 30]}]
    write("ours.json", json.dumps([{"image": f"{name}.jpg", "detections": found} for name in "ab"]))
    scores = scored(ssd, "--dataset", "data", "--detections", "ours.json")
    assert (scores["map"], scores["images"]) == (1, 2)


def test_each_split_has_its_own_category_ids_and_pictures(ssd):
    for split, classes in ("train", ("dog", "cat")), ("val", ("dog", "cat")), ("test", ("cat", "dog")):
        write_labels("coco", f"data/{split}", {"a.jpg": [DOG]}, classes)
    arguments = "--dataset=data", "--split=test", "--detections=r.json"
    write("r.json", json.dumps([{"image_id": 0, "category_id": 2, "bbox": [10, 20, 40, 40], "score": 1}]))
    assert scored(ssd, *arguments)["map"] == pytest.approx(1)
    write(
        "r.json",
        json.dumps([{"image": "train/a.jpg", "detections": [{"label": "dog", "score": 1, "box": A}]}]),
    )
    assert "nothing fits" in ssd("eval", *arguments, code=1).err
