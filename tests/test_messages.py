"""Messages use the caller's terms, and results index as arrays do."""

import dataclasses
import json

import pytest
from builders import DOG, load, write, write_labels

import ssdcli
from ssdcli.core.parameter_names import rename_flags


def test_another_tools_flag_suggests_ours(ssd):
    assert "Did you mean --threshold?" in ssd("detect", "samples", "--conf", 0.3, code=2).err
    assert "Did you mean --dataset?" in ssd("train", "--data=x", code=2).err


def test_python_errors_name_parameters(ssd):
    with pytest.raises(ssdcli.SsdError, match="Pass `epochs` or `minutes`, not both"):
        ssdcli.train("data", epochs=1, minutes=1)
    assert "--epochs or --minutes" in ssd("train", "--dataset=data", "--epochs=1", "--minutes=1", code=2).err
    assert rename_flags("--class: pass --no-nms.") == "`classes`: pass `nms=False`."
    for message in "See `ssd priors --fit`.", "Cannot read a--b.jpg, --x-y.jpg or --y/z.jpg.":
        assert rename_flags(message) == message


def test_the_package_has_the_commands_version(ssd):
    assert ssd("--version").out == f"ssd {ssdcli.__version__}\n" and ssdcli.__version__[0].isdigit()


def test_detections_index_and_iterate():
    detections = ssdcli.Detections.of([[0, 0, 1, 1], [1, 1, 2, 2], [2, 2, 3, 3]], [0.9, 0.8, 0.7], [0, 1, 0])
    detections = dataclasses.replace(detections, classes=["person", "dog"])
    assert detections.names == ["person", "dog", "person"]
    assert detections[detections.names == "person"].scores.tolist() == [0.9, 0.7]
    assert detections[detections.names != "person"].names == ["dog"]
    assert len(detections[:0][detections[:0].names == "dog"]) == 0
    assert detections[-1].boxes.tolist() == [[2, 2, 3, 3]]
    assert [one.names for one in detections] == [["person"], ["dog"], ["person"]]
    with pytest.raises(IndexError):
        detections[3]
    with pytest.raises(TypeError, match="mask"):
        detections[detections.names == ["person"]]


def test_an_unattainable_recall_names_the_attainable_one(ssd):
    write_labels("coco", "data", {"a.jpg": [DOG], "b.jpg": [DOG]})
    write(
        "results.json",
        json.dumps([{"image_id": 0, "category_id": 1, "bbox": [10, 20, 40, 40], "score": 0.05}]),
    )
    output = ssd("eval", "--dataset=data", "--detections=results.json", "--split=all").out
    assert "highest recall at any threshold is 0.5000" in output and "highest precision" not in output


def test_a_drawing_inside_a_dataset_is_no_background_example(ssd):
    write_labels("yolo", "data", {"a.jpg": [DOG]})
    ssd("detect", "samples", "--weights=builtin", "--draw=data/drawn")
    dataset = load("data", unlabelled="background")
    assert [sample.path.name for sample in dataset.split("all")] == ["a.jpg"]
    assert sum("drawn by ssd" in problem.kind.text for problem in dataset.problems) == 3
